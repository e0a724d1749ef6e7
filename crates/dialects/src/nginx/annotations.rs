//! A row for each annotation of ingress-nginx 1.15.1.

use super::key::Key;
use super::key::Support::{Close, Differs, Inert, Refused, Unserved};
use super::value::Form::{self, *};

const COUNT: Form = Number(0, u32::MAX);
const SECONDS: Form = Number(1, u32::MAX);
const ON_OFF: Form = OneOf(&["on", "off"]);
pub(super) const METHODS: Form =
    OneOf(&["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"]);
const FAILURES: Form = SomeOf(&[
    "error",
    "timeout",
    "invalid_header",
    "http_500",
    "http_502",
    "http_503",
    "http_504",
    "http_403",
    "http_404",
    "http_429",
    "non_idempotent",
    "off",
]);
const CORS_HEADERS: &str =
    "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization";

const BUFFERS: &str = "Loadline streams bodies, and sizes its own buffers.";
pub(super) const NO_CACHE: &str = "The authentication server is asked about every request.";
const POOLED: &str = "Loadline pools its connections to the authentication server by itself.";
pub(super) const SNIPPET: &str = "Loadline can't run nginx's directives, and they may deny or authenticate requests.";
pub(super) const FIREWALL: &str = "Loadline has no ModSecurity, whose rules may block requests.";
pub(super) const TRACING: &str = "Loadline makes no spans. Tracing headers pass unchanged.";
const MIRROR: &str = "Requests are not copied. An HTTPRoute's RequestMirror filter can do that.";
const ORIGINS: &str = "The origins to admit, or `*` or `null`. `*.` before a host stands for one label. Any other \
    entry matches nothing, and gets a warning. For some, such as one with a path, ingress-nginx admits every origin.";
const SUBSET: &str = "The hash chooses one pod, and not a subset.";

pub(super) fn rows() -> impl Iterator<Item = Key> {
    [ROUTING, BACKEND, BALANCING, ACCESS, CORS, OTHERS].into_iter().flatten().copied()
}

const ROUTING: &[Key] = &[
    Key::new("use-regex", Flag, "Makes a pattern of every path of the host, in all Ingresses.").or("false"),
    Key::new("rewrite-target", Template, "Replaces the path, and makes patterns as use-regex does. A URL redirects.")
        .guard(),
    Key::new("x-forwarded-prefix", Template, "Sends X-Forwarded-Prefix with a rewritten request."),
    Key::new("app-root", Path, "Redirects the host's root here, with 302.").global(),
    Key::new("ssl-redirect", Flag, "Redirects to HTTPS if an Ingress of the host has spec.tls.").or("true").global(),
    Key::new("force-ssl-redirect", Flag, "Redirects to HTTPS even without spec.tls.").or("false").global(),
    Key::new("preserve-trailing-slash", Flag, "The redirect to HTTPS keeps a final slash.").or("false").global(),
    Key::new("permanent-redirect", Template, "Redirects every request to this URL, and appends no path.").guard(),
    Key::new("permanent-redirect-code", Number(300, 308), "The status of permanent-redirect.").or("301"),
    Key::new("temporal-redirect", Template, "Like permanent-redirect, over which it takes precedence.").guard(),
    Key::new("temporal-redirect-code", Number(300, 307), "The status of temporal-redirect.").or("302"),
    Key::new("from-to-www-redirect", Flag, "Redirects here from the same name with or without `www.`.").or("false"),
    Key::new("server-alias", Hosts, "Further names of the host. A name that a rule has stays with that rule."),
    Key::new("default-backend", Service, "A Service that serves error pages, and paths that have no endpoints."),
    Key::new("custom-http-errors", Statuses, "The default backend answers in place of these statuses.").global(),
    Key::new("disable-proxy-intercept-errors", Flag, "Turns custom-http-errors off, for Loadline's own errors too.")
        .or("false")
        .global()
        .is(Close),
    Key::new("ssl-passthrough", Flag, "Forwards the host's TLS to the backend of `/`, if the class allows it.")
        .or("false"),
    Key::new("use-port-in-redirects", Flag, "The redirect to HTTPS names no port.").or("false").global().is(Unserved),
    Key::new("relative-redirects", Flag, "Loadline's own redirects have a scheme and a host.")
        .or("false")
        .global()
        .is(Close),
];

const BACKEND: &[Key] = &[
    Key::new(
        "backend-protocol",
        OneOf(&["HTTP", "HTTPS", "GRPC", "GRPCS", "AUTO_HTTP", "FCGI"]),
        "What the pods speak. Loadline doesn't speak FCGI.",
    )
    .or("HTTP")
    .except("FCGI", Refused),
    Key::new("secure-backends", Any, "ingress-nginx doesn't read it either. backend-protocol has replaced it.")
        .is(Inert),
    Key::new("upstream-vhost", Template, "Replaces the Host header."),
    Key::new("service-upstream", Flag, "Requests go to the Service's pods, and not to its cluster IP.")
        .or("false")
        .global()
        .is(Close),
    Key::new("proxy-ssl-secret", Reference, "The CA and the client certificate for this Ingress's pods.").guard(),
    Key::new("proxy-ssl-verify", ON_OFF, "Verifies the pods by the CA of proxy-ssl-secret.").or("off").guard(),
    Key::new("proxy-ssl-name", Host, "The name that the pods' certificates must have.").guard(),
    Key::new("proxy-ssl-server-name", ON_OFF, "Sends proxy-ssl-name as SNI.").or("off"),
    Key::new("proxy-ssl-verify-depth", COUNT, "A pod's chain may have any depth that leads to the CA.").is(Close),
    Key::new("proxy-ssl-protocols", Any, "Pods are reached by TLS 1.2 or 1.3.").is(Close),
    Key::new("proxy-ssl-ciphers", Any, "Pods are offered Loadline's own cipher suites.").is(Close),
    Key::new("proxy-body-size", Size, "A larger body gets 413. With 0 there is no limit.").or("1m").global(),
    Key::new("proxy-connect-timeout", SECONDS, "The seconds to wait for a connection to a pod.").or("5").global(),
    Key::new("proxy-read-timeout", SECONDS, "The seconds that a pod or a WebSocket may be silent.").or("60").global(),
    Key::new("proxy-send-timeout", SECONDS, "proxy-read-timeout limits the silence in both directions.")
        .or("60")
        .global()
        .is(Close),
    Key::new("proxy-next-upstream", FAILURES, "The failures after which another pod is tried.")
        .or("error timeout")
        .global(),
    Key::new("proxy-next-upstream-tries", COUNT, "The tries in all. 0 means the most, which is 11.").or("3").global(),
    Key::new("proxy-next-upstream-timeout", COUNT, "Only their number limits the tries.").or("0").global().is(Unserved),
    Key::new("proxy-http-version", OneOf(&["1.0", "1.1"]), "Pods get HTTP/1.1.").or("1.1").global().is(Unserved),
    Key::new("proxy-redirect-from", Template, "The start of a Location or Refresh to replace.").or("off").global(),
    Key::new("proxy-redirect-to", Template, "What replaces proxy-redirect-from.").or("off").global(),
    Key::new("proxy-cookie-domain", Any, "The Domain of a pod's cookies stays as it is.")
        .or("off")
        .global()
        .is(Unserved),
    Key::new("proxy-cookie-path", Any, "The Path of a pod's cookies stays as it is.").or("off").global().is(Unserved),
    Key::new("custom-headers", Reference, "A ConfigMap of response headers, from global-allowed-response-headers.")
        .guard(),
    Key::new("connection-proxy-header", Any, "Loadline sets the Connection header, and reuses connections.")
        .or("keep-alive")
        .is(Unserved),
    Key::new("proxy-buffering", Any, BUFFERS).global().is(Inert),
    Key::new("proxy-request-buffering", Any, BUFFERS).global().is(Inert),
    Key::new("proxy-buffer-size", Any, BUFFERS).global().is(Inert),
    Key::new("proxy-buffers-number", Any, BUFFERS).global().is(Inert),
    Key::new("proxy-busy-buffers-size", Any, BUFFERS).global().is(Inert),
    Key::new("proxy-max-temp-file-size", Any, BUFFERS).global().is(Inert),
    Key::new("client-body-buffer-size", Any, BUFFERS).global().is(Inert),
];

const BALANCING: &[Key] = &[
    Key::new("load-balance", OneOf(&["round_robin", "ewma"]), "The scheduler. ewma is served as least connections.")
        .global()
        .except("ewma", Close),
    Key::new("upstream-hash-by", Template, "Chooses the pod by a consistent hash of this text.").global(),
    Key::new("upstream-hash-by-subset", Flag, SUBSET).or("false").global().is(Unserved),
    Key::new("upstream-hash-by-subset-size", Any, SUBSET).global().is(Inert),
    Key::new("affinity", OneOf(&["cookie"]), "Keeps each client with one pod, by a cookie."),
    Key::new(
        "affinity-mode",
        OneOf(&["balanced", "persistent"]),
        "A client stays with its pod when others are added, in both modes.",
    )
    .except("balanced", Close),
    Key::new(
        "affinity-canary-behavior",
        OneOf(&["sticky", "legacy"]),
        "An affinity cookie always overrides a canary's rules.",
    )
    .or("sticky")
    .is(Unserved),
    Key::new("session-cookie-name", Token, "The cookie's name.").or("INGRESSCOOKIE"),
    Key::new("session-cookie-path", Word, "The cookie's Path. Without it, that is the rule's path up to any pattern."),
    Key::new("session-cookie-domain", Word, "The cookie's Domain."),
    Key::new("session-cookie-max-age", COUNT, "The cookie's Max-Age, in seconds."),
    Key::new("session-cookie-expires", COUNT, "The seconds until the cookie's Expires."),
    Key::new("session-cookie-samesite", OneOf(&["None", "Lax", "Strict"]), "The cookie's SameSite."),
    Key::new("session-cookie-secure", Flag, "Marks the cookie Secure without HTTPS too.").or("false"),
    Key::new("session-cookie-change-on-failure", Flag, "A client whose pod fails always moves to another.").is(Close),
    Key::new("session-cookie-conditional-samesite-none", Flag, "Browsers from before 2020 get SameSite=None too.")
        .or("false")
        .is(Close),
    Key::new("canary", Flag, "Makes each path a second backend for the same path of another Ingress.").or("false"),
    Key::new("canary-by-header", Token, "A header that decides first, by `always` or `never`."),
    Key::new("canary-by-header-value", Text, "The value that chooses the canary, in place of those two."),
    Key::new("canary-by-header-pattern", Pattern, "The same as a pattern. canary-by-header-value overrides it."),
    Key::new("canary-by-cookie", Token, "A cookie that decides second, by `always` or `never`."),
    Key::new("canary-weight", COUNT, "The canary's share of the other requests.").or("0"),
    Key::new("canary-weight-total", COUNT, "What canary-weight is a share of. Less than 100 counts as 100.").or("100"),
];

const ACCESS: &[Key] = &[
    Key::new("allowlist-source-range", Networks, "Other clients get 403.").guard(),
    Key::new("whitelist-source-range", Networks, "The older name of allowlist-source-range.").global().guard(),
    Key::new("denylist-source-range", Networks, "These clients get 403.").global().guard(),
    Key::new("satisfy", OneOf(&["all", "any"]), "With any, an allowed address or a login is enough.").or("all"),
    Key::new("auth-type", OneOf(&["basic", "digest"]), "Asks for a password. Loadline has no digest authentication.")
        .guard()
        .except("digest", Refused),
    Key::new("auth-realm", Text, "The text of the password prompt.").guard(),
    Key::new("auth-secret", Reference, "The Secret that has the users.").guard(),
    Key::new(
        "auth-secret-type",
        OneOf(&["auth-file", "auth-map"]),
        "An htpasswd file under `auth`, or a key for each user.",
    )
    .or("auth-file")
    .guard(),
    Key::new("auth-url", Text, "A server to ask about each request. A 2xx admits it.").guard(),
    Key::new("auth-method", METHODS, "The method to ask with.").guard(),
    Key::new("auth-signin", Text, "Where a client goes after a 401.").guard(),
    Key::new("auth-signin-redirect-param", Token, "The parameter of auth-signin for the original URL.").guard(),
    Key::new("auth-response-headers", List, "The headers to copy from the answer to the request.").guard(),
    Key::new("auth-proxy-set-headers", Reference, "A ConfigMap of further headers to ask with.").guard(),
    Key::new("auth-request-redirect", Text, "The X-Auth-Request-Redirect to ask with.").guard(),
    Key::new("auth-always-set-cookie", Flag, "The answer's Set-Cookie comes with errors too.").or("false").guard(),
    Key::new("enable-global-auth", Flag, "With false, the ConfigMap's global-auth-url doesn't apply.").or("true"),
    Key::new("auth-cache-key", Any, NO_CACHE).is(Close),
    Key::new("auth-cache-duration", Any, NO_CACHE).is(Close),
    Key::new("auth-keepalive", Any, POOLED).is(Inert),
    Key::new("auth-keepalive-requests", Any, POOLED).is(Inert),
    Key::new("auth-keepalive-share-vars", Any, POOLED).is(Inert),
    Key::new("auth-keepalive-timeout", Any, POOLED).is(Inert),
    Key::new("auth-tls-secret", Reference, "The host's clients need a certificate from this ca.crt, or get 400.")
        .guard(),
    Key::new(
        "auth-tls-verify-client",
        OneOf(&["on", "off", "optional", "optional_no_ca"]),
        "Whether a client needs a certificate, and a valid one.",
    )
    .or("on")
    .guard(),
    Key::new("auth-tls-verify-depth", Number(0, 255), "The most intermediate CAs in a client's chain.").or("1").guard(),
    Key::new("auth-tls-pass-certificate-to-upstream", Flag, "Pods get the certificate in ssl-client-cert.")
        .or("false")
        .guard(),
    Key::new("auth-tls-error-page", Any, "A client without a valid certificate gets 400, and no redirect.").is(Differs),
    Key::new("auth-tls-match-cn", Any, "Loadline can't restrict clients by their certificate's subject.").is(Refused),
    Key::new("limit-rps", COUNT, "The requests a second for each client, on each machine.").guard(),
    Key::new("limit-rpm", COUNT, "The requests a minute for each client, on each machine.").guard(),
    Key::new("limit-burst-multiplier", Number(1, u32::MAX), "A client may send this many times its limit at once.")
        .or("5"),
    Key::new("limit-connections", COUNT, "The requests that a client may have under way, on each machine.").guard(),
    Key::new("limit-allowlist", Networks, "The clients that have no limits."),
    Key::new("limit-whitelist", Networks, "The older name of limit-allowlist."),
    Key::new("limit-rate", Any, "A response's speed is not limited.").or("0").global().is(Unserved),
    Key::new("limit-rate-after", Any, "A response's speed is not limited.").or("0").global().is(Unserved),
];

const CORS: &[Key] = &[
    Key::new("enable-cors", Flag, "Adds the CORS headers, and answers OPTIONS with 204.").or("false"),
    Key::new("cors-allow-origin", Origins, ORIGINS).or("*").guard(),
    Key::new("cors-allow-methods", Text, "Sent as Access-Control-Allow-Methods.")
        .or("GET, PUT, POST, DELETE, PATCH, OPTIONS"),
    Key::new("cors-allow-headers", Text, "Sent as Access-Control-Allow-Headers.").or(CORS_HEADERS),
    Key::new("cors-expose-headers", Text, "Sent as Access-Control-Expose-Headers."),
    Key::new("cors-allow-credentials", Flag, "Sends Access-Control-Allow-Credentials.").or("true"),
    Key::new("cors-max-age", COUNT, "Sent as Access-Control-Max-Age.").or("1728000"),
];

const OTHERS: &[Key] = &[
    Key::new("enable-access-log", Flag, "Each request gets a line in the access log.").or("true"),
    Key::new("configuration-snippet", Any, SNIPPET).is(Refused),
    Key::new("server-snippet", Any, SNIPPET).global().is(Refused),
    Key::new("auth-snippet", Any, SNIPPET).is(Refused),
    Key::new("stream-snippet", Any, "Its ports are not opened. Use a Service of the type LoadBalancer.")
        .global()
        .is(Unserved),
    Key::new("enable-modsecurity", Flag, FIREWALL).or("false").global().is(Refused),
    Key::new("enable-owasp-core-rules", Flag, FIREWALL).or("false").is(Refused),
    Key::new("modsecurity-snippet", Any, FIREWALL).global().is(Refused),
    Key::new("modsecurity-transaction-id", Any, "Loadline has no ModSecurity.").is(Inert),
    Key::new("mirror-target", Any, MIRROR).is(Unserved),
    Key::new("mirror-host", Any, MIRROR).is(Unserved),
    Key::new("mirror-request-body", Any, MIRROR).is(Unserved),
    Key::new("enable-opentelemetry", Flag, TRACING).or("false").global().is(Unserved),
    Key::new("opentelemetry-operation-name", Any, TRACING).global().is(Inert),
    Key::new("opentelemetry-trust-incoming-span", Any, TRACING).global().is(Inert),
    Key::new("enable-rewrite-log", Any, "`loadline trace` shows how a request is routed.").is(Inert),
    Key::new("http2-push-preload", Any, "Loadline pushes nothing, and browsers no longer accept it.").is(Inert),
    Key::new("fastcgi-index", Any, "Loadline doesn't speak FCGI.").is(Inert),
    Key::new("fastcgi-params-configmap", Any, "Loadline doesn't speak FCGI.").is(Inert),
    Key::new("ssl-ciphers", Any, "Cipher suites are set for a whole class, by loadline.io/tls-policy.")
        .global()
        .is(Unserved),
    Key::new("ssl-prefer-server-ciphers", Any, "The order of cipher suites is Loadline's own.").is(Inert),
];
