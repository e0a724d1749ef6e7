//! The Ingresses, and the requests that are sent to them.

use loadline_lab::gateway::Edit;
use loadline_lab::ingress::{EXACT, EditIngress, PREFIX, SPECIFIC, backend, ingress};
use serde_json::Value;

pub const SERVICES: [&str; 5] = ["root", "a", "b", "c", "d"];
pub const TLS_HOST: &str = "tls.test";
pub const SECRET: &str = "tls";

/// Loadline's outcomes where it differs on purpose.
pub const DIFFERENCES: [(&str, &str); 5] = [
    // Ingress v1 forbids nginx's 301 to the path with a slash for these two types.
    ("http://slash.test/prefix", "b /prefix"),
    ("http://slash.test/exact", "root /exact"),
    // A target that equals its path changes nothing. ingress-nginx means that too, but compares them again after it has
    // added a slash to the path.
    ("http://same.test/app/x", "a /app/x"),
    ("http://same.test/APP", "404"),
    ("http://same.test/apple", "404"),
];

/// The oldest comes first.
pub fn ingresses() -> Vec<Value> {
    let all = [plain_paths(), hosts(), patterns(), rewrites(), redirects()].concat();
    let name = |(index, ingress): (usize, Value)| {
        ingress.with("metadata.name", format!("ingress-{index}").into()).created_in(1980 + index)
    };
    all.into_iter().enumerate().map(name).collect()
}

fn on(host: &str, paths: &[(&str, &str, &str)]) -> Value {
    ingress("", host, paths)
}

fn whole(host: &str, service: &str) -> Value {
    on(host, &[(PREFIX, "/", service)])
}

fn plain_paths() -> Vec<Value> {
    vec![
        on("paths.test", &[(PREFIX, "/", "root"), (PREFIX, "/app", "a"), (PREFIX, "/app/admin", "b")]),
        on("paths.test", &[(EXACT, "/app", "c"), (EXACT, "/file.txt", "d"), (PREFIX, "/app/admin", "d")]),
        on("specific.test", &[(SPECIFIC, "/app", "a"), (SPECIFIC, "/app/v1.0", "b"), (SPECIFIC, "/any/*", "c")]),
        on("empty.test", &[(SPECIFIC, "", "a")]),
        on("slash.test", &[(SPECIFIC, "/app/", "a"), (PREFIX, "/prefix/", "b"), (EXACT, "/exact/", "c")]),
        whole("slash.test", "root"),
        on("fallback.test", &[(PREFIX, "/app", "a")]).with("spec.defaultBackend", backend("d")),
    ]
}

fn hosts() -> Vec<Value> {
    vec![
        whole("*.wild.test", "a"),
        on("named.wild.test", &[(PREFIX, "/only", "b")]),
        whole("aliased.test", "c").annotated(&[("server-alias", "alias.test,paths.test")]),
        on("", &[(PREFIX, "/anywhere", "d")]),
    ]
}

fn patterns() -> Vec<Value> {
    let use_regex = [("use-regex", "true")];
    vec![
        on("regex.test", &[(SPECIFIC, "/item/[0-9]+$", "a"), (SPECIFIC, r"/.*\.(png|css)$", "b")])
            .annotated(&use_regex),
        on("regex.test", &[(EXACT, "/exact", "c"), (PREFIX, "/plain", "d")]),
        on("order.test", &[(SPECIFIC, "/a/b", "a"), (SPECIFIC, "/a/.+", "b"), (SPECIFIC, "/[a-z]/b/long", "c")])
            .annotated(&use_regex),
        on("order.test", &[(SPECIFIC, "/x/.", "c"), (SPECIFIC, "/x/y", "d"), (PREFIX, "/", "root")])
            .annotated(&use_regex),
    ]
}

fn rewrites() -> Vec<Value> {
    let rewriting = |host, path, target| on(host, &[(SPECIFIC, path, "a")]).annotated(&[("rewrite-target", target)]);
    vec![
        rewriting("strip.test", "/api(/|$)(.*)", "/$2"),
        on("strip.test", &[(PREFIX, "/static", "b")]),
        rewriting("swap.test", r"/(\w+)/(\d+)", "/$2/of/$1"),
        rewriting("flat.test", "/app", "/"),
        rewriting("same.test", "/app", "/app"),
        rewriting("query.test", "/find/(.*)", "/search?q=$1"),
        rewriting("drop.test", "/app/(.*)", "/$1?"),
        rewriting("away.test", "/docs/(.*)", "https://docs.test/v2/$1"),
    ]
}

fn redirects() -> Vec<Value> {
    let with = |host, keys| whole(host, "a").annotated(keys);
    vec![
        with("approot.test", &[("app-root", "/home")]),
        with("moved.test", &[("permanent-redirect", "https://new.test/start")]),
        with(
            "kept.test",
            &[("permanent-redirect", "https://new.test$request_uri"), ("permanent-redirect-code", "308")],
        ),
        with("both.test", &[("permanent-redirect", "https://new.test/"), ("temporal-redirect", "https://now.test/")]),
        with("www.twin.test", &[("from-to-www-redirect", "true")]),
        with("bare.test", &[("from-to-www-redirect", "true")]),
        with("forced.test", &[("force-ssl-redirect", "true")]),
        whole(TLS_HOST, "a").with_tls(SECRET),
        on(TLS_HOST, &[(PREFIX, "/open", "b")]).annotated(&[("ssl-redirect", "false")]),
        on(TLS_HOST, &[(PREFIX, "/keep", "c")]).annotated(&[("preserve-trailing-slash", "true")]),
        on(TLS_HOST, &[(SPECIFIC, "/.well-known/acme-challenge/token", "d")]),
    ]
}

/// Each origin with its targets, which are separated by spaces.
const REQUESTS: &[(&str, &str)] = &[
    // These have whole segments, case and queries.
    ("http://paths.test", "/ /app /app/ /app/x /apple /APP /App/x /app/admin /app/admin/ /app/admin/x /app/admins"),
    ("http://paths.test", "/app/ADMIN /file.txt /file.txt/ /fileXtxt /file.txt.bak /app;x=1 /app/admin;x=1"),
    ("http://paths.test", "/app?x=1 /app? /app/?x=1 /?/app /app/admin?a=%2F&b=+ /x?y=/../app/admin"),
    // These have escapes.
    ("http://paths.test", "/%61pp /app/%61dmin /app%2Fadmin /app%2fadmin/x /file%2Etxt /app/%2561dmin /app%3Fx"),
    ("http://paths.test", "/app%20 /app/a%20b /app/caf%C3%A9 /app/%FF /app/admin%0A /app%5Cadmin /app/admin%23x"),
    ("http://paths.test", "/app/%00 /app/%zz /app/%2 /app/%"),
    // These have dots and slashes.
    ("http://paths.test", "/./app /app/. /app/.. /app/./admin /x/../app/admin /app/admin/.. /app/admin/../x /app/..."),
    ("http://paths.test", "/x/%2e%2e/app/admin /x/.%2E/app /x%2F..%2Fapp/admin /app/..;/admin /app/.admin /../app"),
    ("http://paths.test", "/app/../.. //app /app//admin ///app///admin/// /app// /app/%2Fadmin /x//../app"),
    ("http://specific.test", "/app /app/ /app/x /apple /APP /app/v1.0 /app/v1x0 /app/v1.0/x /any/x /any/* /"),
    ("http://empty.test", "/ /any/thing"),
    ("http://slash.test", "/app /app?x=1 /app/ /app/x /apple /%61pp //app /x/../app /APP"),
    ("http://slash.test", "/prefix /prefix/ /prefix/x /prefixes /exact /exact/ /exact/x"),
    ("http://slash.test:81", "/app"),
    ("http://fallback.test", "/ /app /other"),
    // These differ in their hosts.
    ("http://paths.test:81", "/app"),
    ("http://PATHS.Test", "/app"),
    ("http://paths.test.", "/app"),
    ("http://xpaths.test", "/app"),
    ("http://one.wild.test", "/ /only /anywhere"),
    ("http://ONE-1.Wild.test:81", "/"),
    ("http://two.one.wild.test", "/ /anywhere"),
    ("http://wild.test", "/"),
    ("http://named.wild.test", "/ /only /anywhere"),
    ("http://alias.test", "/ /app"),
    ("http://unknown.test", "/ /anywhere /anywhere/x"),
    ("http://192.0.2.1", "/anywhere"),
    ("http://[2001:db8::1]:81", "/anywhere"),
    // These meet patterns.
    ("http://regex.test", "/item/12 /ITEM/12 /item/12/ /item/x /x/item/12 /item/%31 /item/12?x=y /item//12"),
    ("http://regex.test", "/a.png /deep/a.CSS /apng /a.png/x /x?a.png /plain/a.png /a%2Epng"),
    ("http://regex.test", "/exact /EXACT /exactly /exact/x /plain /plain/x /plainly /PLAIN /"),
    ("http://order.test", "/a/b /a/c /a/ /a/b/long /z/b/longer /x/y /x/z /other"),
    // These are rewritten.
    ("http://strip.test", "/api /api/ /api/users /api/users/ /API/Users /apis /api/users?page=2&q=a%20b /api?x=1"),
    ("http://strip.test", "/api//users /api/a/../b /api/../static /api/a%20b /api/a%2Fb /api/a%3Fb /api/a%25b"),
    ("http://strip.test", "/api/a%23b /api/caf%C3%A9 /api/%41 /api/a+b /api/a:b@c,d=e /api/%252e%252e/x /api/a%0Db"),
    ("http://strip.test", "/static/a%20b /STATIC /staticky /"),
    ("http://swap.test", "/user/7 /user/7/more /user/7x?y=1 /user/x"),
    ("http://flat.test", "/app /app/deep/page /apple /app/x?y=1 /other"),
    ("http://same.test", "/app /app/x /APP /apple"),
    ("http://query.test", "/find/shoes /find/shoes?page=2 /find/a%20b /find/a%26b /find/"),
    ("http://drop.test", "/app/x /app/x?y=1"),
    ("http://away.test", "/docs/ /docs/intro /docs/intro?lang=en /DOCS/a%20b"),
    // These are redirected.
    ("http://approot.test", "/ /?x=1 // /x/.. /home /other"),
    ("http://approot.test:81", "/"),
    ("http://moved.test", "/ /deep/page?x=1"),
    ("http://kept.test", "/ /a%20b/?x=1"),
    ("http://both.test", "/x"),
    ("http://twin.test", "/ /page /page/ /page?x=1"),
    ("http://www.twin.test", "/page"),
    ("http://www.bare.test", "/page"),
    ("http://forced.test", "/ /page"),
    ("http://tls.test", "/ /page /page/ /page// /page/?x=1 /page?x=/ /a%20b/../c /open /open/ /keep/ /keep"),
    ("http://tls.test", "/.well-known/acme-challenge/token /.well-known/acme-challenge/other"),
    ("http://TLS.test:81", "/page"),
    // These come over TLS, all with the same server name.
    ("https://tls.test", "/ /page/ /open /keep/"),
    ("https://forced.test", "/page"),
    ("https://approot.test", "/"),
    ("https://slash.test", "/app"),
    ("https://twin.test", "/page"),
    ("https://unknown.test", "/ /anywhere"),
];

pub fn urls() -> Vec<String> {
    let urls = |(origin, targets): &(&'static str, &'static str)| {
        targets.split(' ').map(|target| format!("{origin}{target}")).collect::<Vec<_>>()
    };
    REQUESTS.iter().flat_map(urls).collect()
}
