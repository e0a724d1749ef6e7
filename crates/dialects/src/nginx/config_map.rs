//! A row for each key of ingress-nginx's ConfigMap that is no annotation's default.

use super::annotations::{FIREWALL, METHODS, NO_CACHE, SNIPPET, TRACING};
use super::key::Support::{Close, Inert, Refused, Unserved};
use super::key::{Key, Support};
use super::value::Form::*;

const ACME_PATH: &str = "/.well-known/acme-challenge";
const TLS_VERSIONS: &[&str] = &["SSLv2", "SSLv3", "TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];

pub(super) fn rows() -> impl Iterator<Item = Key> {
    let of_group = |&(support, doc, names): &(Support, &'static str, &'static str)| {
        names.split_whitespace().map(move |name| Key::new(name, Any, doc).is(support))
    };
    ROWS.iter().copied().chain(GROUPS.iter().flat_map(of_group))
}

const ROWS: &[Key] = &[
    Key::new("use-forwarded-headers", Flag, "Believes the X-Forwarded headers of proxy-real-ip-cidr.").or("false"),
    Key::new("enable-real-ip", Flag, "Believes only the client's address in them.").or("false"),
    Key::new("forwarded-for-header", Token, "The header that names the client.").or("X-Forwarded-For").guard(),
    Key::new("proxy-real-ip-cidr", Networks, "The proxies to believe. Without it, that is everyone.").guard(),
    Key::new("compute-full-forwarded-for", Flag, "Appends to a believed X-Forwarded-For.").or("false"),
    Key::new("use-proxy-protocol", Flag, "Connections from proxy-real-ip-cidr begin with a PROXY header.").or("false"),
    Key::new("enable-underscores-in-headers", Flag, "Passes headers with an underscore in their name.").or("false"),
    Key::new("hsts", Flag, "Sends Strict-Transport-Security on HTTPS.").or("true"),
    Key::new("hsts-max-age", Number(0, u32::MAX), "That header's max-age.").or("31536000"),
    Key::new("hsts-include-subdomains", Flag, "Adds includeSubDomains to it.").or("true"),
    Key::new("hsts-preload", Flag, "Adds preload to it.").or("false"),
    Key::new("ssl-protocols", SomeOf(TLS_VERSIONS), "The TLS versions, of which only 1.2 and 1.3 are served.")
        .or("TLSv1.2 TLSv1.3"),
    Key::new("ssl-reject-handshake", Flag, "An unknown server name gets the default certificate.")
        .or("false")
        .is(Unserved),
    Key::new("use-http2", Flag, "Offers HTTP/2 on HTTPS.").or("true"),
    Key::new("http-redirect-code", OneOf(&["301", "302", "307", "308"]), "The status of HTTPS and www redirects.")
        .or("308"),
    Key::new("limit-req-status-code", Number(400, 599), "The status for a request beyond any limit.").or("503"),
    Key::new("limit-conn-status-code", Number(400, 599), "limit-req-status-code applies to every limit.")
        .or("503")
        .is(Close),
    Key::new("keep-alive", Number(1, u32::MAX), "The seconds that a client's connection may be idle.").or("75"),
    Key::new("proxy-set-headers", Reference, "A ConfigMap of headers for every request."),
    Key::new("add-headers", Reference, "A ConfigMap of headers for every response, without variables."),
    Key::new("hide-headers", List, "The headers to remove from every response."),
    Key::new("global-allowed-response-headers", List, "The headers that custom-headers may set."),
    Key::new("proxy-add-original-uri-header", Flag, "Sends X-Original-URI.").or("false"),
    Key::new("retry-non-idempotent", Flag, "Adds non_idempotent to every proxy-next-upstream.").or("false"),
    Key::new("allow-cross-namespace-resources", Flag, "An annotation may name another namespace's Secret.").or("false"),
    Key::new("no-auth-locations", List, "Rules whose path starts like this skip authentication.").or(ACME_PATH),
    Key::new("no-tls-redirect-locations", List, "Rules whose path starts like this skip the HTTPS redirect.")
        .or(ACME_PATH),
    Key::new("disable-access-log", Flag, "Turns the access log off.").or("false"),
    Key::new("disable-http-access-log", Flag, "The same as disable-access-log.").or("false"),
    Key::new("enable-access-log-for-default-backend", Flag, "Logs the requests that no Ingress takes.").or("false"),
    Key::new("block-cidrs", Networks, "These clients get 403 on every path.").guard(),
    Key::new("block-user-agents", Any, "Loadline can't block requests by their User-Agent.").is(Refused),
    Key::new("block-referers", Any, "Loadline can't block requests by their Referer.").is(Refused),
    Key::new("global-auth-url", Text, "The auth-url of every Ingress that has none.").guard(),
    Key::new("global-auth-method", METHODS, "Its auth-method.").guard(),
    Key::new("global-auth-signin", Text, "Its auth-signin.").guard(),
    Key::new("global-auth-signin-redirect-param", Token, "Its auth-signin-redirect-param.").guard(),
    Key::new("global-auth-response-headers", List, "Its auth-response-headers.").guard(),
    Key::new("global-auth-request-redirect", Text, "Its auth-request-redirect.").guard(),
    Key::new("global-auth-always-set-cookie", Flag, "Its auth-always-set-cookie.").or("false").guard(),
    Key::new("enable-owasp-modsecurity-crs", Flag, FIREWALL).or("false").is(Refused),
    Key::new("use-gzip", Flag, "Responses are not compressed.").or("false").is(Unserved),
    Key::new("enable-brotli", Flag, "Responses are not compressed.").or("false").is(Unserved),
    Key::new("enable-ocsp", Flag, "No OCSP response is stapled.").or("false").is(Unserved),
    Key::new("enable-syslog", Flag, "Logs are not sent to syslog.").or("false").is(Unserved),
    Key::new("use-geoip2", Flag, "Loadline has no GeoIP variables.").or("false").is(Unserved),
    Key::new("generate-request-id", Flag, "A request without X-Request-ID always gets one.").or("true").is(Close),
];

/// Keys that share a verdict and a reason, whatever their values.
const GROUPS: &[(Support, &str, &str)] = &[
    (Refused, SNIPPET, "main-snippet http-snippet location-snippet global-auth-snippet"),
    (Close, NO_CACHE, "global-auth-cache-key global-auth-cache-duration"),
    (
        Close,
        "Loadline has its own limits on a request's head, and on a client's pace.",
        "large-client-header-buffers client-header-buffer-size client-header-timeout client-body-timeout \
         http2-max-concurrent-streams http2-max-field-size http2-max-header-size http2-max-requests \
         keep-alive-requests ignore-invalid-headers proxy-protocol-header-timeout",
    ),
    (
        Close,
        "Loadline adds no Server or Content-Type header to a pod's response.",
        "server-tokens allow-backend-server-header default-type",
    ),
    (Close, "Each Ingress's proxy-ssl annotations apply only to its own paths.", "proxy-ssl-location-only"),
    (
        Unserved,
        "The access log has Loadline's own format and place.",
        "log-format-upstream access-log-params access-log-path http-access-log-path skip-access-log-urls",
    ),
    (Unserved, "Choose addresses by loadline.io/addresses on the IngressClass.", "bind-address"),
    (Unserved, "Limits count by the client's address.", "limit-conn-zone-variable"),
    (Unserved, "The usual X-Forwarded headers are used.", "forwarded-host-header forwarded-for-proxy-protocol-header"),
    (
        Inert,
        "Loadline runs no snippets, and never writes a value into a configuration file.",
        "allow-snippet-annotations annotations-risk-level annotation-value-word-blocklist strict-validate-path-type",
    ),
    (
        Inert,
        TRACING,
        "opentelemetry-config otel-max-export-batch-size otel-max-queuesize otel-sampler otel-sampler-parent-based \
         otel-sampler-ratio otel-schedule-delay-millis otel-service-name otlp-collector-host otlp-collector-port",
    ),
    (
        Inert,
        "It tunes a part of nginx that Loadline doesn't have.",
        "brotli-level brotli-min-length brotli-types gzip-disable gzip-level gzip-min-length gzip-types \
         debug-connections disable-ipv6 disable-ipv6-dns disable-stream-access-log enable-aio-write \
         enable-auth-access-log enable-multi-accept enable-serial-reloads error-log-level error-log-path \
         geoip2-autoreload-in-minutes grpc-buffer-size-kb log-format-escape-json log-format-escape-none \
         log-format-stream lua-shared-dicts map-hash-bucket-size max-worker-connections max-worker-open-files \
         nginx-status-ipv4-whitelist nginx-status-ipv6-whitelist proxy-headers-hash-bucket-size \
         proxy-headers-hash-max-size proxy-stream-next-upstream proxy-stream-next-upstream-timeout \
         proxy-stream-next-upstream-tries proxy-stream-responses proxy-stream-timeout reuse-port \
         server-name-hash-bucket-size server-name-hash-max-size ssl-buffer-size ssl-dh-param ssl-early-data \
         ssl-ecdh-curve ssl-session-cache ssl-session-cache-size ssl-session-ticket-key ssl-session-tickets \
         ssl-session-timeout stream-access-log-path syslog-host syslog-port upstream-keepalive-connections \
         upstream-keepalive-requests upstream-keepalive-time upstream-keepalive-timeout variables-hash-bucket-size \
         variables-hash-max-size worker-cpu-affinity worker-processes worker-shutdown-timeout",
    ),
];
