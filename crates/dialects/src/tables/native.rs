//! Loadline's own keys. Their defaults also stand in wherever another dialect has none.

use loadline_model::{
    CaKind, Family, ForwardedFor, GuestListeners, Keep, MemberKind, NATIVE_CLASS, PassiveAction, ProxyProtocol,
    Scheduler, Scope, TlsVersion,
};

use super::scenarios;
use crate::build::filters::{REQUEST_HEADERS, RESPONSE_HEADERS};
use crate::build::request_guards as guards;
use crate::dialect::Dialect;
use crate::grammar::Grammar::{
    Address, Addresses, Domain, Domains, Expect, Headers, Host, Name, Names, Networks, Number, Path, Pattern, Pem,
    PortRange, Rules, Seconds, Selector, Several, Split, Statuses, Tags, Text, Words, Zones,
};
use crate::grammar::{COOKIE_NAME, FLAGS, Grammar, HTTP_VERSIONS, METHODS, Mode, ProbeKind, Sticky, Word};
use crate::row::Row;
use crate::setting::Setting;

pub(crate) const SPLITS_FROM: Setting = Setting::Own("allow-splits-from");

pub(crate) static NATIVE: Dialect =
    Dialect { rows: ROWS, ..Dialect::bare("native", &[NATIVE_CLASS], &["loadline.io/"]) };

const SCOPES: &[(&str, Word)] = &[("public", Word::Scope(Scope::Public)), ("private", Word::Scope(Scope::Private))];
const MODES: &[(&str, Word)] = &[("tcp", Word::Mode(Mode::Tcp)), ("http", Word::Mode(Mode::Http))];
const MEMBERS: &[(&str, Word)] =
    &[("pods", Word::Members(MemberKind::Pods)), ("node-ports", Word::Members(MemberKind::NodePorts))];
const SCHEDULERS: &[(&str, Word)] = &[
    ("flow-hash", Word::Scheduler(Scheduler::FlowHash)),
    ("source-hash", Word::Scheduler(Scheduler::SourceHash)),
    ("round-robin", Word::Scheduler(Scheduler::RoundRobin)),
    ("least-connections", Word::Scheduler(Scheduler::LeastConnections)),
];
const FORWARDING: &[(&str, Word)] = &[("auto", Word::Auto), ("proxy", Word::Flag(true))];
const CLIENT_ADDRESS: &[(&str, Word)] =
    &[("auto", Word::Auto), ("keep", Word::Flag(true)), ("hide", Word::Flag(false))];
const PROXY_VERSIONS: &[(&str, Word)] = &[
    ("none", Word::ProxyProtocol(None)),
    ("v1", Word::ProxyProtocol(Some(ProxyProtocol::V1))),
    ("v2", Word::ProxyProtocol(Some(ProxyProtocol::V2))),
];
const PROBES: &[(&str, Word)] = &[
    ("auto", Word::Probe(ProbeKind::Auto)),
    ("tcp", Word::Probe(ProbeKind::Tcp)),
    ("http", Word::Probe(ProbeKind::Http)),
    ("https", Word::Probe(ProbeKind::Https)),
    ("udp", Word::Probe(ProbeKind::Udp)),
    ("ping", Word::Probe(ProbeKind::Ping)),
    ("node", Word::Probe(ProbeKind::Node)),
    ("node-or-http", Word::Probe(ProbeKind::NodeOrHttp)),
    ("none", Word::Probe(ProbeKind::None)),
];
const STICKY: &[(&str, Word)] = &[
    ("off", Word::Sticky(Sticky::Off)),
    ("insert", Word::Sticky(Sticky::Insert)),
    ("mark", Word::Sticky(Sticky::Mark)),
];
const GATE_PREFIX: Grammar = Pattern("[a-z0-9][-a-z0-9.]{0,252}/", "a domain name and a slash");
const ACTIONS: &[(&str, Word)] = &[
    ("mark-down", Word::Passive(PassiveAction::MarkDown)),
    ("fail-probe", Word::Passive(PassiveAction::FailProbe)),
    ("sudden-death", Word::Passive(PassiveAction::SuddenDeath)),
    ("probe-sooner", Word::Passive(PassiveAction::ProbeSooner)),
];

const KEEP: &[(&str, Word)] = &[
    ("nothing", Word::Keep(Keep::Nothing)),
    ("public-addresses", Word::Keep(Keep::PublicAddresses)),
    ("addresses", Word::Keep(Keep::Addresses)),
    ("balancer", Word::Keep(Keep::Balancer)),
];
const TLS_VERSIONS: &[(&str, Word)] = &[
    ("1.0", Word::Tls(TlsVersion::V1_0)),
    ("1.1", Word::Tls(TlsVersion::V1_1)),
    ("1.2", Word::Tls(TlsVersion::V1_2)),
    ("1.3", Word::Tls(TlsVersion::V1_3)),
];
const FORWARDED_FOR: &[(&str, Word)] = &[
    ("append", Word::ForwardedFor(ForwardedFor::Append)),
    ("preserve", Word::ForwardedFor(ForwardedFor::Preserve)),
    ("remove", Word::ForwardedFor(ForwardedFor::Remove)),
];
const FAMILIES: &[(&str, Word)] =
    &[("auto", Word::Auto), ("ipv4", Word::Family(Family::IPv4)), ("ipv6", Word::Family(Family::IPv6))];
const STACKS: &[(&str, Word)] = &[FAMILIES[0], FAMILIES[1], FAMILIES[2], ("dual-stack", Word::DualStack)];
const GUEST_LISTENERS: &[(&str, Word)] = &[
    ("add", Word::GuestListeners(GuestListeners::Add)),
    ("override", Word::GuestListeners(GuestListeners::Override)),
    ("none", Word::GuestListeners(GuestListeners::None)),
];
const CA_KINDS: &[(&str, Word)] =
    &[("any", Word::Auto), ("root", Word::CaKind(CaKind::Root)), ("subordinate", Word::CaKind(CaKind::Subordinate))];
pub(super) const ONE_LINE: Grammar = Pattern(r"[^\x00-\x1f\x7f-\x9f]{1,128}", "one line of up to 128 characters");
const LABEL: Grammar =
    Pattern("[a-zA-Z0-9]([-a-zA-Z0-9]{0,61}[a-zA-Z0-9])?", "a DNS label: up to 63 letters, digits and inner hyphens");

const SECRET_TYPES: &[(&str, Word)] = &[("auth-file", Word::Flag(false)), ("auth-map", Word::Flag(true))];
const SATISFY: &[(&str, Word)] = &[("all", Word::Flag(false)), ("any", Word::Flag(true))];
const URL: Grammar = Pattern("https?://[!-~]+", "a URL that starts with http:// or https://");
const HEADER_NAMES: Grammar = Pattern(r"[-\w]+(\s*,\s*[-\w]+)*", "header names, separated by commas");
const SIZE: Grammar = Pattern("[1-9][0-9]{0,9}[kKmMgG]?", "a number of bytes above 0, perhaps with k, m or g");

const PASSWORDS: &str = "a_password_is_asked_for_and_follows_its_secret";
const AUTH_SERVER: &str = "an_authentication_server_decides_and_names_the_user";
const RANGES: &str = "ranges_judge_the_client_that_a_trusted_proxy_names";
const RATES: &str = "each_client_has_its_own_rate_and_an_exempt_one_has_none";
const ZONES: &str = "each_zone_gets_an_address_from_its_preferred_pool";
const FORWARDED: &str = "the_forwarded_headers_follow_their_keys";
const PROBE_FORMS: &str = "a_probe_has_its_method_version_path_and_status";
const IN_A_GROUP: &str = "with a server group of a shared balancer";
const TO_HTTP: &str = "to http ports";
const WITH_TLS: &str = "to TCP ports that terminate TLS, which port 80 does only by a key of its own";
const TO_TCP: &str = "to TCP ports";
const WITH_A_PROBE: &str = "to ports that are probed";
const WITH_HTTP_PROBE: &str = "with an http probe";

const PLACEMENT: &str = "scope_pool_and_fixed_addresses_choose_the_address";
const HTTP_PROBE: &str = "an_http_probe_needs_its_thresholds_in_a_row";
const MATCHING: &str = "an_http_probe_can_ask_for_a_status_and_for_text";
const INLINE: &str = "an_inline_key_outlasts_a_rejected_edit_and_reaches_neither_ledger_nor_log";
const REENCRYPT: &str = "members_are_reached_over_tls_and_verified_if_a_ca_is_named";
const PASSIVE: &str = "with_no_probes_a_member_that_traffic_took_out_returns_on_trial";

const ROWS: &[Row] = &[
    Row::new("scope", Words(SCOPES), Setting::Scope).default("public").example("private").doc(
        "Which pools the address comes from. A private balancer turns public only when a key says so, \
         never because one was removed.",
    ).scenario(PLACEMENT),
    Row::new("pool", Name, Setting::Pool)
        .example("office")
        .doc("The AddressPool to take the address from, even one with `autoAssign: false`.").scenario(PLACEMENT),
    Row::new("addresses", Addresses, Setting::Addresses)
        .example("192.0.2.10, 2001:db8::10")
        .doc("The exact addresses to serve, each from some pool. It is `spec.loadBalancerIP` for both families.")
        .scenario(PLACEMENT),
    Row::new("preferred-pool", Name, Setting::PreferredPool)
        .only("with no pool")
        .example("edge")
        .doc("The same as `pool` if there is such a pool of the balancer's scope, and else only a note.")
        .scenario(scenarios::SUBNET),
    Row::new("reserved-address", Address, Setting::ReservedAddress)
        .only("with no addresses")
        .example("192.0.2.10")
        .doc("Serves this address, which must be in a pool with `autoAssign: false`.")
        .scenario(scenarios::CONVERTED),
    Row::new("sharing-key", ONE_LINE, Setting::SharingKey)
        .example("dns")
        .doc("Services with the same text here, of any namespace, share their addresses while their ports differ.")
        .scenario(scenarios::SHARED_ADDRESS),
    Row::new("zones", Zones, Setting::Zones)
        .default("one")
        .example("all")
        .doc(
            "Gives an address in each zone that has a fitting pool, or in each listed one. Only that zone's machines \
             hold it.",
        )
        .scenario(ZONES),
    Row::new("zone-pools", Names, Setting::Subnets)
        .only("with zones: all")
        .example("edge-a, edge-b")
        .doc("The pools to prefer for new addresses. The first of each zone counts.")
        .scenario(ZONES),
    Row::new("cross-zone", Words(FLAGS), Setting::CrossZone)
        .default("true")
        .only("with zones")
        .example("false")
        .doc("Whether a zone's address reaches the members of other zones.")
        .scenario("with_cross_zone_off_a_zone_without_members_leaves_dns_and_returns"),
    Row::new("dns-name", LABEL, Setting::DnsName)
        .example("shop")
        .doc("Its name in the operator's DNS zone, instead of `SERVICE.NAMESPACE`. No two balancers have the same.")
        .scenario("dig_gets_a_balancers_addresses_by_its_name"),
    Row::new("keep", Words(KEEP), Setting::Keep)
        .default("nothing")
        .example("addresses")
        .doc(
            "What stays when the Service goes. Addresses stay reserved for a Service of the same name, until \
             `loadline release`. A `balancer` also goes on serving its last members.",
        )
        .scenario("a_kept_address_is_listed_returns_to_its_name_and_can_be_released"),
    Row::new("frozen-keys", Names, Setting::FrozenKeys)
        .example("scope, proxy-protocol")
        .doc("Native keys that no edit may change while they are listed.")
        .scenario("frozen_keys_stay_as_they_were_across_a_restart"),
    Row::new("node-selector", Selector, Setting::NodeSelector)
        .example("edge, tier=front")
        .doc("Uses only members on nodes that have all these labels.")
        .scenario("only_nodes_with_every_label_are_members"),
    Row::new("ip-families", Words(STACKS), Setting::Families)
        .default("auto")
        .example("dual-stack")
        .doc("The families of the addresses. `auto` follows the Service's own.")
        .scenario(scenarios::DUAL_STACK),
    Row::new("ipv6-scope", Words(SCOPES), Setting::Ipv6Scope)
        .only("with an IPv6 address")
        .example("private")
        .doc("The scope of the IPv6 addresses, if not the balancer's.")
        .scenario(scenarios::DUAL_STACK),
    Row::new("name", ONE_LINE, Setting::DisplayName)
        .example("Shop front")
        .doc("What listings and metrics call the balancer.")
        .scenario(scenarios::LABELS),
    Row::new("tags", Tags, Setting::Tags)
        .example("team=shop, canary")
        .doc("Labels that listings can be filtered by.")
        .scenario(scenarios::LABELS),
    Row::new("project", Name, Setting::Project)
        .example("shop")
        .doc("The Project whose quota the balancer counts against, instead of `default`.")
        .scenario(scenarios::PROJECTS),
    Row::new("shared-bandwidth", Name, Setting::Bandwidth)
        .example("uplink")
        .doc("A Plan whose rate the public addresses share with every other balancer that names it here.")
        .scenario(scenarios::BANDWIDTH),
    Row::new("shared-balancer", Name, Setting::SharedBalancer)
        .example("edge")
        .doc(
            "Uses a SharedBalancer, or one that a Service of this namespace has left, instead of addresses of its \
             own.",
        )
        .scenario(scenarios::GUESTS),
    Row::new("shared-listeners", Words(GUEST_LISTENERS), Setting::GuestListeners)
        .default("add")
        .only("with shared-balancer")
        .example("none")
        .doc("Opens the Service's ports there if they are free, also in place of the balancer's own, or not at all.")
        .scenario(scenarios::GUESTS),
    Row::new("server-group", Name, Setting::ServerGroup)
        .per_port()
        .only("with shared-balancer")
        .example("web")
        .doc("Adds the Service's members to this group of the shared balancer.")
        .scenario(scenarios::SHARES),
    Row::new("group-weight", Number(0..=100), Setting::Weight)
        .only(IN_A_GROUP)
        .example("10")
        .doc("The weight there of all its members together.")
        .scenario(scenarios::SHARES),
    Row::new("group-member-weight", Number(0..=100), Setting::MemberWeight)
        .default("100")
        .only("with a server group and no group-weight")
        .example("10")
        .doc("The weight there of each of its members.")
        .scenario(scenarios::SHARES),
    Row::new("keep-set-weights", Words(FLAGS), Setting::KeepsSetWeights)
        .default("false")
        .only(IN_A_GROUP)
        .example("true")
        .doc("Lets the group's `weights` count, and keeps the Service's own weight from changing.")
        .scenario(scenarios::SET_WEIGHTS),
    Row::new("plan", Name, Setting::Plan)
        .example("std-1g")
        .doc("The Plan whose limits on bandwidth and connections apply. Without it there are none.")
        .scenario("a_plan_caps_bandwidth_and_connections"),
    Row::new("source-ranges", Networks, Setting::SourceRanges)
        .example("198.51.100.0/24")
        .doc(
            "Admits only these clients, and those that `security-groups` admits. `spec.loadBalancerSourceRanges` \
             applies as well.",
        )
        .scenario("native_source_ranges_add_to_the_groups_and_yield_to_the_services_own"),
    Row::new("security-groups", Names, Setting::SecurityGroups)
        .example("office, partners")
        .doc("Admits only clients that one of these SecurityGroups allows, and those in `source-ranges`.")
        .scenario("a_security_group_admits_by_port_and_closes_the_balancer_when_it_goes"),
    Row::new("blocked-groups", Names, Setting::BlockedGroups)
        .example("abusers")
        .doc("Keeps out the clients that these SecurityGroups list. If one goes missing, nobody is admitted.")
        .scenario(scenarios::ACL),
    Row::new("access-log", Words(FLAGS), Setting::AccessLog)
        .default("false")
        .per_port()
        .example("true")
        .doc("Writes a line of JSON to standard output for each request, connection or UDP flow. It takes the proxy.")
        .scenario("an_access_log_is_switched_on_live_and_keeps_a_clients_text_text"),
    Row::new("protocol", Words(MODES), Setting::Mode)
        .default("tcp")
        .per_port()
        .only(TO_TCP)
        .example("http")
        .doc("`tcp` forwards bytes. `http` balances each request of HTTP/1.1 and HTTP/2, gRPC and WebSockets included.")
        .scenario("a_request_reaches_its_member_with_forwarded_headers_and_no_hop_by_hop_ones"),
    Row::new("certificates", Names, Setting::Certificates)
        .per_port()
        .only(WITH_TLS)
        .example("shop-tls, blog-tls")
        .doc("TLS Secrets by name or ID, served by SNI; the first is the default. Handshakes fail until one exists.")
        .scenario("sni_chooses_among_certificates_and_the_first_is_the_default"),
    Row::new("certificate-ids", Names, Setting::CertificateIds)
        .per_port()
        .only(WITH_TLS)
        .example("shop-2027")
        .doc("The same, but one that is missing or expired rejects the edit.")
        .scenario(scenarios::CONVERTED),
    Row::new("certificate-id-suffixes", Names, Setting::IdSuffixes)
        .only(WITH_TLS)
        .example("-eu-1")
        .doc("A certificate's ID is also tried with and without each of these.")
        .scenario(scenarios::CONVERTED),
    Row::new("tls-fails-alone", Words(FLAGS), Setting::TlsFailsAlone)
        .default("false")
        .only(WITH_TLS)
        .example("true")
        .doc("A certificate or CA that can't be used closes only its port, and doesn't reject the edit.")
        .scenario(scenarios::CONVERTED),
    Row::new("acme-domains", Domains, Setting::AcmeDomains)
        .per_port()
        .only(WITH_TLS)
        .example("shop.example.com")
        .doc("Orders and renews certificates for these names, from the operator's ACME directory.")
        .scenario("a_folder_orders_by_tls_alpn_backs_off_renews_and_keeps_its_account"),
    Row::new("certificate-pem", Pem, Setting::InlineChain)
        .per_port()
        .only(WITH_TLS)
        .example("LS0tLS1CRUdJTiAuLi4=")
        .doc("A certificate with its chain, held in the Service itself.")
        .scenario(INLINE),
    Row::new("key-pem", Pem, Setting::InlineKey)
        .per_port()
        .only(WITH_TLS)
        .example("LS0tLS1CRUdJTiAuLi4=")
        .doc("Its private key, which anyone who may read the Service can read.")
        .scenario(INLINE),
    Row::new("tls", Words(FLAGS), Setting::Tls)
        .per_port()
        .only(TO_TCP)
        .example("false")
        .doc("Whether a port terminates TLS. By default each does that has a certificate, except port 80.")
        .scenario("plain_ports_redirect_to_the_one_that_has_tls"),
    Row::new("tls-minimum", Words(TLS_VERSIONS), Setting::OldestTls)
        .per_port()
        .only(WITH_TLS)
        .example("1.3")
        .doc("The oldest TLS version to accept; by default 1.2. Older ones need the operator's `--allow-legacy-tls`.")
        .scenario("openssl_is_accepted_or_refused_as_each_minimum_version_demands"),
    Row::new("tls-policy", Name, Setting::TlsPolicy)
        .per_port()
        .only(WITH_TLS)
        .example("tls_cipher_policy_1_2_strict_with_1_3")
        .doc("The versions and suites to accept: a TlsPolicy, or one of the five that are built in.")
        .scenario(scenarios::POLICIES),
    Row::new("client-ca", Name, Setting::ClientCa)
        .per_port()
        .only(WITH_TLS)
        .example("partners-ca")
        .doc("A TLS Secret whose `ca.crt`, or else `tls.crt`, must vouch for every client.")
        .scenario(scenarios::MUTUAL),
    Row::new("client-ca-kind", Words(CA_KINDS), Setting::ClientCaKind)
        .default("any")
        .per_port()
        .only("with client-ca")
        .example("subordinate")
        .doc("Trusts only that Secret's CAs of this kind.")
        .scenario(scenarios::MUTUAL),
    Row::new("alpn", Names, Setting::Alpn)
        .per_port()
        .only("to tcp ports that terminate TLS")
        .example("h2, http/1.1")
        .doc("The protocols to agree on, best first. The members must speak them in plain.")
        .scenario(scenarios::ALPN),
    Row::new("certificate-store", Name, Setting::CertificateStore)
        .per_port()
        .only(WITH_TLS)
        .example("internal")
        .doc("Passes over Secrets whose label `loadline.io/store` has another value.")
        .scenario(scenarios::STORES),
    Row::new("forwarded-for", Words(FORWARDED_FOR), Setting::ForwardedFor)
        .default("append")
        .per_port()
        .only(TO_HTTP)
        .example("remove")
        .doc("Adds the client to X-Forwarded-For, leaves that header as it came, or removes it.")
        .scenario(FORWARDED),
    Row::new("forwarded-port", Words(FLAGS), Setting::ForwardedPort)
        .default("false")
        .per_port()
        .only(TO_HTTP)
        .example("true")
        .doc("Sets X-Forwarded-Port to the listener's port.")
        .scenario(FORWARDED),
    Row::new("forwarded-proto", Words(FLAGS), Setting::ForwardedProto)
        .default("true")
        .per_port()
        .only(TO_HTTP)
        .example("false")
        .doc("Sets X-Forwarded-Proto to http or https.")
        .scenario(FORWARDED),
    Row::new("request-headers", Headers, REQUEST_HEADERS)
        .per_port()
        .only(TO_HTTP)
        .example(r#"{"X-Team": "shop", "X-Debug": null}"#)
        .doc("Sets or removes headers of each request, before a member gets it.")
        .scenario("keys_set_and_remove_headers_of_requests_and_responses"),
    Row::new("response-headers", Headers, RESPONSE_HEADERS)
        .per_port()
        .only(TO_HTTP)
        .example(r#"{"Strict-Transport-Security": "max-age=31536000", "Server": null}"#)
        .doc("Sets or removes headers of each response, including Loadline's own redirects and gateway errors.")
        .scenario("keys_set_and_remove_headers_of_requests_and_responses"),
    Row::new("trusted-proxies", Networks, guards::TRUSTED_PROXIES)
        .per_port()
        .only(TO_HTTP)
        .example("10.0.0.0/8")
        .doc(
            "Proxies whose X-Forwarded-For, -Proto and -Port are believed. Ranges and limits then judge the client \
             that they name.",
        )
        .scenario(RANGES),
    Row::new("request-source-ranges", Networks, guards::SOURCE_RANGES)
        .per_port()
        .only(TO_HTTP)
        .example("192.0.2.0/24")
        .doc("Answers 403 to other clients. Unlike a Service's source ranges, it follows `trusted-proxies`.")
        .scenario(RANGES),
    Row::new("auth-secret", Name, guards::AUTH_SECRET)
        .per_port()
        .only(TO_HTTP)
        .example("users")
        .doc(
            "Asks for a password, which this Opaque Secret must have. While the Secret is unusable, the port answers \
             503.",
        )
        .scenario(PASSWORDS),
    Row::new("auth-secret-type", Words(SECRET_TYPES), guards::KEY_FOR_EACH_USER)
        .default("auth-file")
        .per_port()
        .only("with auth-secret")
        .example("auth-map")
        .doc("Whether the Secret has an htpasswd file under the key `auth`, or a key with a hash for each user.")
        .scenario(PASSWORDS),
    Row::new("auth-realm", ONE_LINE, guards::AUTH_REALM)
        .per_port()
        .only("with auth-secret")
        .example("Staff only")
        .doc("The text that a browser shows when it asks for the password.")
        .scenario(PASSWORDS),
    Row::new("auth-url", URL, guards::AUTH_URL)
        .per_port()
        .only(TO_HTTP)
        .example("http://login.auth.svc/check")
        .doc(
            "Asks this URL about each request. 2xx lets it pass, 401 and 403 reach the client, and anything else \
             gives 500.",
        )
        .scenario(AUTH_SERVER),
    Row::new("auth-signin", URL, guards::AUTH_SIGNIN)
        .per_port()
        .only("with auth-url")
        .example("https://login.example.com/start")
        .doc("Turns a 401 into a redirect to this URL, with the client's URL in the parameter `rd`.")
        .scenario(AUTH_SERVER),
    Row::new("auth-response-headers", HEADER_NAMES, guards::AUTH_HEADERS)
        .per_port()
        .only("with auth-url")
        .example("X-User, X-Email")
        .doc("The headers to copy from that URL's answer to the request. A client's own never pass.")
        .scenario(AUTH_SERVER),
    Row::new("satisfy", Words(SATISFY), guards::SATISFY_ANY)
        .default("all")
        .per_port()
        .only("with auth-secret or auth-url")
        .example("any")
        .doc("Whether a request must pass all of `request-source-ranges`, `auth-secret` and `auth-url`, or any one.")
        .scenario(RANGES),
    Row::new("requests-per-second", Number(1..=1_000_000), guards::PER_SECOND)
        .per_port()
        .only(TO_HTTP)
        .example("10")
        .doc("Each client address's rate on each machine. A request beyond it and its burst gets 429.")
        .scenario(RATES),
    Row::new("requests-per-minute", Number(1..=1_000_000), guards::PER_MINUTE)
        .per_port()
        .only(TO_HTTP)
        .example("300")
        .doc("The same for a minute. A request must pass both rates.")
        .scenario(RATES),
    Row::new("request-burst-multiplier", Number(0..=1000), guards::BURST_MULTIPLIER)
        .default("5")
        .per_port()
        .only("with requests-per-second or requests-per-minute")
        .example("2")
        .doc("A client may be ahead of a rate by this many times the rate's requests.")
        .scenario(RATES),
    Row::new("requests-at-once", Number(1..=1_000_000), guards::AT_ONCE)
        .per_port()
        .only(TO_HTTP)
        .example("20")
        .doc("The most requests that a client address may have under way on each machine. A further one gets 429.")
        .scenario("a_client_has_only_so_many_requests_under_way"),
    Row::new("rate-limit-exempt", Networks, guards::EXEMPT)
        .per_port()
        .only("with a limit on requests")
        .example("10.0.0.0/8")
        .doc("Clients to which the three limits on requests don't apply.")
        .scenario(RATES),
    Row::new("body-limit", SIZE, guards::BODY_LIMIT)
        .per_port()
        .only(TO_HTTP)
        .example("8m")
        .doc("Answers 413 to a request with a larger body. The suffixes are powers of 1024.")
        .scenario("a_body_beyond_the_limit_gets_413"),
    Row::new("redirect", Words(FLAGS), Setting::Redirect)
        .default("false")
        .per_port()
        .only("to http ports with no TLS")
        .example("true")
        .doc("Answers 301 with the same URL on HTTPS, except on the path of ACME challenges.")
        .scenario("plain_ports_redirect_to_the_one_that_has_tls"),
    Row::new("redirect-port", Number(1..=65_535), Setting::RedirectPort)
        .per_port()
        .only("with redirect")
        .example("8443")
        .doc("The port to redirect to. By default 443 if that terminates TLS, and else the first that does.")
        .scenario(scenarios::CLASSIC_HTTP),
    Row::new("sticky-cookie", Words(STICKY), Setting::Sticky)
        .default("off")
        .per_port()
        .only(TO_HTTP)
        .example("insert")
        .doc(
            "Keeps a client with its member by a cookie: one that the balancer inserts, or one of the members' own \
             that it marks.",
        )
        .scenario(scenarios::COOKIES),
    Row::new("cookie-name", COOKIE_NAME, Setting::CookieName)
        .per_port()
        .only("with sticky-cookie")
        .example("session")
        .doc("That cookie's name. `mark` requires it, and `insert` uses `loadline` without it.")
        .scenario(scenarios::COOKIES),
    Row::new("cookie-lifetime", Seconds(1..=31_536_000), Setting::CookieLifetime)
        .per_port()
        .only("with sticky-cookie insert")
        .example("1800")
        .doc("How long the cookie lasts after the last response. Without it, until the browser closes.")
        .scenario(scenarios::COOKIES),
    Row::new("rules", Rules, Setting::Rules).example(r#"[{"port": 80, "match": "path", "value": "/api", "backends": [{"service": "api", "weight": 1}]}]"#).doc("Routes by SNI, host, path, or host and path together. The first rule that matches wins.").scenario("rules_route_by_host_and_path_in_their_order"),
    Row::new("split", Split, Setting::Split).example(r#"[{"service": "stable", "weight": 9}, {"service": "canary", "weight": 1}]"#).doc("Shares what no rule takes among Services. The Service's own pods serve only if it lists itself.").scenario("on_tcp_a_split_is_by_connection_and_weight_zero_drains"),
    Row::new("allow-splits-from", ONE_LINE, SPLITS_FROM)
        .example("shop, blog")
        .doc("On a Service of any type: the other namespaces whose rules and splits may send it traffic, or `*`.")
        .scenario("a_split_into_another_namespace_needs_the_consent_of_its_target"),
    Row::new("members", Words(MEMBERS), Setting::Members)
        .default("pods")
        .example("node-ports")
        .doc("Forwards straight to the pods, or to each node's NodePort where this machine can't reach pods.")
        .scenario("node_ports_are_members_and_a_node_with_no_address_is_skipped_and_named"),
    Row::new("member-family", Words(FAMILIES), Setting::MemberFamily)
        .default("auto")
        .example("ipv4")
        .doc("Uses only endpoints of this family. `auto` prefers the client's.")
        .scenario(scenarios::DUAL_STACK),
    Row::new("known-members-only", Words(FLAGS), Setting::OnlyKnownMembers)
        .default("false")
        .example("true")
        .doc("Leaves out endpoints that neither name a node nor are one.")
        .scenario(scenarios::KNOWN),
    Row::new("skip-cordoned-nodes", Words(FLAGS), Setting::SkipsCordoned)
        .default("false")
        .example("true")
        .doc("Leaves out the members on nodes that are unschedulable.")
        .scenario(scenarios::NODES),
    Row::new("equal-weights", Words(FLAGS), Setting::EqualWeights)
        .default("false")
        .example("true")
        .doc("Takes every weight but 0 for 1.")
        .scenario(scenarios::SCHEDULERS),
    Row::new("node-security-groups", Words(FLAGS), Setting::ObeysNodeGroups)
        .default("false")
        .example("true")
        .doc("Gives a member only the clients that its node's security groups admit to its port.")
        .scenario(scenarios::NODE_GROUPS),
    Row::new("readiness-gate", Words(FLAGS), Setting::ReadinessGate)
        .default("false")
        .example("true")
        .doc(
            "Sets the condition `readiness.loadline.io/SERVICE` of pods that have it as a readiness gate, once their \
             containers are ready and every machine's probe has passed.",
        )
        .scenario(scenarios::GATE),
    Row::new("readiness-gate-prefix", GATE_PREFIX, Setting::GatePrefix)
        .default("readiness.loadline.io/")
        .only("with readiness-gate")
        .example("gates.example.com/")
        .doc("What stands before the Service's name in that condition.")
        .scenario(scenarios::CONVERTED),
    Row::new("member-tls", Words(FLAGS), Setting::MemberTls)
        .per_port()
        .only("to ports that speak HTTP or terminate TLS")
        .example("true")
        .doc("Speaks TLS to the members. By default it does if `member-ca` is set.")
        .scenario(REENCRYPT),
    Row::new("member-ca", Name, Setting::MemberCa)
        .per_port()
        .only("to ports that speak HTTP or terminate TLS, with TLS to their members")
        .example("internal-ca")
        .doc(
            "A TLS Secret whose `ca.crt`, or else `tls.crt`, must vouch for the members. Without it they are not \
             verified.",
        )
        .scenario(REENCRYPT),
    Row::new("member-name", Domain, Setting::MemberName)
        .per_port()
        .only("to ports that speak HTTP or terminate TLS, with TLS to their members")
        .example("web.internal")
        .doc("The name to send to members as SNI, and to find in their certificates. Without it, the member's address.")
        .scenario(REENCRYPT),
    Row::new("scheduler", Words(SCHEDULERS), Setting::Scheduler)
        .default("flow-hash")
        .per_port()
        .example("least-connections")
        .doc(
            "How a new connection finds its member: by a consistent hash of its addresses and ports, \
             by one of the client's address alone, in turn, or by the fewest open connections. All follow weights. \
             On an http port it chooses for each request, and the default is round-robin.",
        ).scenario("round_robin_follows_the_weights_of_slices"),
    Row::new("affinity", Seconds(0..=86_400), Setting::Affinity)
        .default("0")
        .per_port()
        .example("1800")
        .doc(
            "How long a client's address stays with its member after its last connection. 0 leaves that to \
             `spec.sessionAffinity`.",
        )
        .scenario(scenarios::PERSISTENCE),
    Row::new("forwarding", Words(FORWARDING), Setting::Forwarding)
        .default("auto")
        .per_port()
        .example("proxy")
        .doc(
            "`auto` forwards in the kernel unless the port needs the proxy. `proxy` always takes that, which can \
             retry a failed connect.",
        )
        .scenario("a_listener_changes_path_and_drops_no_connection"),
    Row::new("client-address", Words(CLIENT_ADDRESS), Setting::KeepsClient)
        .default("auto")
        .per_port()
        .example("keep")
        .doc(
            "Pods see the client's address where the kernel path reaches them directly. `keep` warns where it \
             doesn't, and `hide` shows them the balancer's.",
        )
        .scenario("pods_see_the_clients_address_and_get_even_shares"),
    Row::new("range", PortRange, Setting::PortRange)
        .per_port()
        .example("10000-19999")
        .doc(
            "Serves these ports instead of the Service's, each to the same port of a pod. Probes go to the target \
             port.",
        )
        .scenario("every_port_of_a_range_goes_to_the_same_port"),
    Row::new("connections-per-second", Number(0..=1_000_000), Setting::Rate)
        .default("0")
        .per_port()
        .example("100")
        .doc(
            "The most new connections or UDP flows that each address takes on the port, with a burst of a tenth. 0 is \
             no limit.",
        )
        .scenario("new_connections_are_limited"),
    Row::new("idle-timeout", Seconds(1..=86_400), Setting::IdleTimeout)
        .default("3600")
        .per_port()
        .only(TO_TCP)
        .example("600")
        .doc(
            "How long a TCP connection stays open with no byte in either direction. On http ports it replaces \
             `http-idle-timeout`.",
        )
        .scenario("bytes_either_way_put_off_the_idle_timeout_and_a_ports_own_value_governs"),
    Row::new("http-idle-timeout", Seconds(1..=86_400), Setting::HttpIdleTimeout)
        .default("60")
        .per_port()
        .only("to http ports with no idle-timeout")
        .example("600")
        .doc("How long an HTTP connection may wait for its next request, and a client or a WebSocket be silent.")
        .scenario("an_idle_or_trickling_http_client_is_closed"),
    Row::new("server-timeout", Seconds(1..=86_400), Setting::ServerTimeout)
        .per_port()
        .only(TO_HTTP)
        .example("300")
        .doc("How long a member may be silent during a request. The default is the port's idle timeout.")
        .scenario("a_silent_member_gets_504_but_a_slow_and_steady_exchange_goes_on"),
    Row::new("udp-idle-timeout", Seconds(1..=86_400), Setting::UdpIdleTimeout)
        .default("30")
        .per_port()
        .only("to UDP ports")
        .example("300")
        .doc("How long a UDP flow is remembered with no datagram in either direction.")
        .scenario("an_idle_flow_is_forgotten"),
    Row::new("connect-timeout", Seconds(1..=75), Setting::ConnectTimeout)
        .default("5")
        .per_port()
        .only(TO_TCP)
        .example("2")
        .doc("How long to wait for one member to accept a connection. Setting it takes the proxy.")
        .scenario("a_member_that_never_accepts_is_given_up_after_the_connect_timeout"),
    Row::new("connect-retries", Number(0..=10), Setting::ConnectRetries)
        .default("3")
        .per_port()
        .only(TO_TCP)
        .example("0")
        .doc("How many other members to try after a failed connect. Setting it above 0 takes the proxy.")
        .scenario("a_failed_connect_is_retried_on_another_member_unless_retries_are_off"),
    Row::new("drain-timeout", Seconds(0..=86_400), Setting::DrainTimeout)
        .default("300")
        .per_port()
        .only(TO_TCP)
        .example("30")
        .doc("How long TCP connections go on after their member or listener is removed. UDP flows move at once.")
        .scenario("a_removed_members_connections_drain_for_the_stated_time"),
    Row::new("proxy-protocol", Words(PROXY_VERSIONS), Setting::ProxyProtocol)
        .default("none")
        .per_port()
        .only(TO_TCP)
        .example("v2")
        .doc("Starts each connection to a member with a PROXY header that holds the client's address.")
        .scenario("each_connection_starts_with_its_own_clients_proxy_header"),
    Row::new("private-link-fields", Several(&["vpc", "endpoint", "service"]), Setting::LinkFields)
        .per_port()
        .only("with proxy-protocol v2")
        .example("vpc, endpoint")
        .doc("Adds these IDs to the PROXY header of a client that a PrivateLink lists.")
        .scenario(scenarios::TLVS),
    Row::new("private-link-service", Name, Setting::LinkService)
        .only("with service among private-link-fields")
        .example("shop-link")
        .doc("The ID to send as the service's, instead of the balancer's own.")
        .scenario(scenarios::TLVS),
    Row::new("probe", Words(PROBES), Setting::Probe).default("auto").per_port().example("http").doc(
        "How members are checked. `auto` connects to TCP ports and leaves UDP ports alone. `https` checks no \
         certificate, and `node` asks kube-proxy on a NodePort's node. Where there is no node, `node` connects and `node-or-http` asks the member. A probe of the other \
             protocol than a port's applies to it only with `probe-port`.",
    ).scenario(HTTP_PROBE),
    Row::new("probe-each-protocol", Words(FLAGS), Setting::ProbesEachProtocol)
        .default("false")
        .only("where a probe meets a port of the other protocol")
        .example("true")
        .doc("Gives such a port its own protocol's plain probe.")
        .scenario(scenarios::CONVERTED),
    Row::new("probe-port", Number(0..=65_535), Setting::ProbePort)
        .per_port()
        .only(WITH_A_PROBE)
        .example("8081")
        .doc(
            "Probes this port of the member instead of the one that takes traffic, and with no PROXY header. 0 is the \
             one that takes traffic, even under the Local policy.",
        )
        .scenario("probes_carry_a_proxy_header_on_the_traffic_port_only"),
    Row::new("probe-interval", Seconds(1..=86_400), Setting::ProbeInterval)
        .default("5")
        .per_port()
        .only(WITH_A_PROBE)
        .example("2")
        .doc("The time between two probes of a member.")
        .scenario("health_and_counters_survive_edits_and_one_probe_serves_two_listeners"),
    Row::new("probe-timeout", Seconds(1..=86_400), Setting::ProbeTimeout)
        .default("3")
        .per_port()
        .only(WITH_A_PROBE)
        .example("1")
        .doc("How long one probe may take.").scenario("a_probe_that_gets_no_answer_fails_at_its_timeout"),
    Row::new("probe-healthy-threshold", Number(1..=1000), Setting::ProbeHealthyThreshold)
        .default("2")
        .per_port()
        .only(WITH_A_PROBE)
        .example("3")
        .doc("Passes in a row that bring a member back. A new member needs only its first.").scenario(HTTP_PROBE),
    Row::new("probe-unhealthy-threshold", Number(1..=1000), Setting::ProbeUnhealthyThreshold)
        .default("3")
        .per_port()
        .only(WITH_A_PROBE)
        .example("2")
        .doc("Failures in a row that take a member out. Its TCP connections go on.").scenario(HTTP_PROBE),
    Row::new("probe-path", Path, Setting::ProbePath)
        .default("/")
        .per_port()
        .only(WITH_HTTP_PROBE)
        .example("/healthz")
        .doc("The path that an http probe gets.").scenario(HTTP_PROBE),
    Row::new("probe-host", Host, Setting::ProbeHost)
        .per_port()
        .only(WITH_HTTP_PROBE)
        .example("shop.example.com")
        .doc("The Host header of an http probe. Without it, the member's address.").scenario(HTTP_PROBE),
    Row::new("probe-method", Words(METHODS), Setting::ProbeMethod)
        .default("GET")
        .per_port()
        .only(WITH_HTTP_PROBE)
        .example("HEAD")
        .doc("The method of an http probe.")
        .scenario(PROBE_FORMS),
    Row::new("probe-version", Words(HTTP_VERSIONS), Setting::ProbeVersion)
        .per_port()
        .only(WITH_HTTP_PROBE)
        .example("1.0")
        .doc("The HTTP version of a probe. Without it, that of the traffic.")
        .scenario(PROBE_FORMS),
    Row::new("probe-status", Statuses, Setting::ProbeStatuses)
        .default("200-399")
        .per_port()
        .only(WITH_HTTP_PROBE)
        .example("200, 204")
        .doc("The statuses that pass an http probe.").scenario(MATCHING),
    Row::new("probe-send", Text, Setting::ProbeSend)
        .per_port()
        .only("with a udp probe")
        .example("ping")
        .doc("The datagram that a udp probe sends. Without it, an empty one.")
        .scenario("a_udp_probe_needs_the_expected_reply_or_else_only_no_icmp_error"),
    Row::new("probe-expect", Text, Setting::ProbeExpect)
        .per_port()
        .only("with an http or udp probe")
        .example("pong")
        .doc(
            "Text that the reply must contain, within the first 16 KiB of a body. Without it, a udp probe passes \
             on silence and fails only on an ICMP error.",
        ).scenario(MATCHING),
    Row::new("probe-udp-expect", Text, Setting::UdpProbeExpect)
        .per_port()
        .only("with a udp probe and no probe-expect")
        .example("pong")
        .doc("The same for udp probes alone.")
        .scenario(scenarios::CONVERTED),
    Row::new("probe-match", Expect, Setting::ProbeMatch)
        .per_port()
        .only(WITH_HTTP_PROBE)
        .example("! rstring drain(ing)?")
        .doc("What passes, instead of `probe-status` and `probe-expect`. A test of the body ignores the status.")
        .scenario(MATCHING),
    Row::new("passive", Words(FLAGS), Setting::Passive)
        .default("false")
        .per_port()
        .only(TO_TCP)
        .example("true")
        .doc(
            "Also judges members by real traffic: failed connects, and on http ports broken replies, timeouts and 5xx \
             other than 501 and 505.",
        )
        .scenario(PASSIVE),
    Row::new("passive-error-limit", Number(1..=1_000_000), Setting::PassiveErrorLimit)
        .default("10")
        .per_port()
        .only("with passive")
        .example("3")
        .doc("The errors in a row at which the action is taken.")
        .scenario(PASSIVE),
    Row::new("passive-action", Words(ACTIONS), Setting::PassiveAction)
        .default("mark-down")
        .per_port()
        .only("with passive")
        .example("sudden-death")
        .doc("Takes the member out, counts one failed probe, leaves it one failure from out, or only probes it sooner.")
        .scenario(PASSIVE),
];
