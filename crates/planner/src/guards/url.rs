//! Reads the URLs of external authentication. No message quotes a whole URL, since it may hold a token.

use std::net::{IpAddr, Ipv6Addr};

use loadline_model::{Host, Piece, Template, host_name, quoted};

const DEFAULT_PARAMETER: &str = "rd";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct AuthUrl {
    pub has_tls: bool,
    /// `None` stands for the host of the client's request.
    pub host: Option<Host>,
    pub port: u16,
    /// As in ingress-nginx, this leaves out the URL's port.
    pub host_header: Template,
    pub target: Template,
}

impl AuthUrl {
    /// The error follows the name of the key or field.
    pub fn parse(text: &str, constants: &[(&str, &str)]) -> Result<Self, String> {
        let (has_tls, rest) = match text.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            _ => return Err("must start with http:// or https://".into()),
        };
        let (authority, target) = split_authority(&template(rest.split('#').next().unwrap_or(rest), constants)?);
        let (host, host_header, port) = match authority.pieces() {
            [Piece::Text(text)] => {
                let (host, header, port) = literal_host(text)?;
                (Some(host), Template::text(header), port)
            }
            [host] if is_request_host(host) => (None, [host.clone()].into_iter().collect(), ""),
            [Piece::Host, Piece::Text(port)] if port.starts_with(':') => {
                (None, [Piece::Host].into_iter().collect(), port.as_str())
            }
            [] => return Err("has no host; write it as http://HOST/PATH".into()),
            _ => return Err("has a variable in its host, by which a client could choose the server; remove it".into()),
        };
        let port = match port {
            "" => Some(if has_tls { 443 } else { 80 }),
            _ => port.strip_prefix(':').and_then(|digits| digits.parse().ok()).filter(|port| *port > 0),
        };
        Ok(Self { has_tls, host, port: port.ok_or("has a port that is not 1 to 65535")?, host_header, target })
    }
}

/// The URL to sign in at, with the URL to return to as ingress-nginx adds it.
pub(super) fn signin(url: &str, parameter: Option<&str>, constants: &[(&str, &str)]) -> Result<Template, String> {
    let (url, parameter) = (url.trim(), parameter.filter(|name| !name.is_empty()).unwrap_or(DEFAULT_PARAMETER));
    if url.is_empty() {
        return Err("is empty; give it a URL, or remove it".into());
    }
    if !parameter.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)) {
        return Err(format!("has the parameter {}, which must be letters, digits and -._~", quoted(parameter)));
    }
    let query = url.split('#').next().and_then(|url| url.split_once('?')).map_or("", |(_, query)| query);
    let mut pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    if pairs.find(|(name, _)| *name == parameter).is_some_and(|(_, value)| !value.is_empty()) {
        return template(url, constants);
    }
    let separator = if query.is_empty() { '?' } else { '&' };
    let url = url.strip_suffix('?').unwrap_or(url);
    template(&format!("{url}{separator}{parameter}=$scheme://$http_host$escaped_request_uri"), constants)
}

fn template(text: &str, constants: &[(&str, &str)]) -> Result<Template, String> {
    if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("has a space or another character that a URL can't have; percent-encode it".into());
    }
    Template::parse(text, constants).map_err(|unknown| format!("can't be used, since {unknown}; remove that variable"))
}

fn is_request_host(piece: &Piece) -> bool {
    matches!(piece, Piece::Host) || matches!(piece, Piece::Header(name) if name == "host")
}

/// Divides what follows the scheme into the authority, and a target that starts with a slash.
fn split_authority(url: &Template) -> (Template, Template) {
    let (mut authority, mut target) = (Vec::new(), Vec::new());
    for piece in url.pieces() {
        match piece {
            _ if !target.is_empty() => target.push(piece.clone()),
            Piece::RequestUri | Piece::Uri => target.push(piece.clone()),
            Piece::Text(text) if text.contains(['/', '?']) => {
                let (before, after) = text.split_at(text.find(['/', '?']).unwrap_or_default());
                authority.push(Piece::Text(before.into()));
                target.push(Piece::Text(format!("/{}", after.strip_prefix('/').unwrap_or(after))));
            }
            _ => authority.push(piece.clone()),
        }
    }
    target.extend(target.is_empty().then(|| Piece::Text("/".into())));
    (authority.into_iter().collect(), target.into_iter().collect())
}

/// Returns the host, its text, and the port with its colon.
fn literal_host(authority: &str) -> Result<(Host, &str, &str), String> {
    if authority.contains('@') {
        return Err("has a user's name or password, which Loadline doesn't send; remove it".into());
    }
    let end = authority.find(']').map(|bracket| bracket + 1).or_else(|| authority.find(':'));
    let (text, port) = authority.split_at(end.unwrap_or(authority.len()));
    let host = match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => inner.parse::<Ipv6Addr>().ok().map(|ip| Host::Ip(ip.into())),
        None => text.parse::<IpAddr>().ok().map(Host::Ip).or_else(|| host_name(text).map(Host::Name)),
    };
    let host = host.ok_or_else(|| format!("has the host {}, which is no IP address or DNS name", quoted(text)))?;
    Ok((host, text, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_a_port_a_host_header_and_a_target() {
        for (text, expected) in [
            ("http://login.test", "80 login.test /"),
            ("HTTPS://login.$namespace.svc:8443/a?b=$host#c", "8443 login.shop.svc /a?b=$host"),
            ("https://login.test?a=/b", "443 login.test /?a=/b"),
            ("http://login.test$request_uri", "80 login.test $request_uri"),
            ("http://[2001:db8::1]:81/a", "81 [2001:db8::1] /a"),
            ("https://$host:8443/a", "8443 $host /a"),
            ("https://$http_host/a", "443 $http_host /a"),
        ] {
            let url = AuthUrl::parse(text, &[("namespace", "shop")]).unwrap();
            assert_eq!(format!("{} {} {}", url.port, url.host_header, url.target), expected);
            assert_eq!(url.host.is_none(), expected.contains("host /"), "{text}");
        }
    }

    #[test]
    fn a_url_whose_server_is_unclear_or_up_to_the_client_is_refused() {
        let unclear =
            ["", "login.test", "ftp://a.test", "http:///a", "http://a.test:0", "http://a.test:", "http://1.2"];
        let chosen = ["http://$arg_to/", "http://a.$host/", "http://$host.test/", "http://a.test:$server_port/"];
        for text in unclear.into_iter().chain(chosen).chain(["http://a:hunter2@a.test", "http://a.test/a b"]) {
            assert!(AuthUrl::parse(text, &[]).is_err_and(|problem| !problem.contains("hunter2")), "{text}");
        }
    }

    #[test]
    fn the_url_to_return_to_is_added_unless_the_parameter_has_a_value() {
        const BACK: &str = "$scheme://$http_host$escaped_request_uri";
        for (url, parameter, expected) in [
            ("https://a.test/in", None, format!("https://a.test/in?rd={BACK}")),
            ("https://a.test/in?x=1", Some("to"), format!("https://a.test/in?x=1&to={BACK}")),
            ("https://a.test/in?rd=", None, format!("https://a.test/in?rd=&rd={BACK}")),
            ("https://$host/in?rd=$request_uri", None, "https://$host/in?rd=$request_uri".into()),
        ] {
            assert_eq!(signin(url, parameter, &[]).unwrap().to_string(), expected);
        }
    }
}
