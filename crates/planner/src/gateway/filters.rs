//! Compiles the filters that only change a request or answer it.

use std::fmt::Display;
use std::sync::Arc;

use loadline_http::header_fault;
use loadline_model::gateway::{PathModifier, RequestRedirect, RuleFilter, UrlRewrite};
use loadline_model::{Filter, HeaderModifier, PathChange, Redirect, Rewrite};

use super::Fault;

/// `prefix` is the path prefix of the rule's only match, if the rule has exactly one.
pub(super) fn compile(written: &RuleFilter, prefix: Option<&str>, field: impl Display) -> Result<Filter, Fault> {
    let filter = match written.kind.as_str() {
        "RequestHeaderModifier" => (written.request_header_modifier.as_ref()).map(|edits| {
            headers(edits, format_args!("{field}.requestHeaderModifier")).map(Filter::ModifyRequestHeaders)
        }),
        "ResponseHeaderModifier" => (written.response_header_modifier.as_ref()).map(|edits| {
            headers(edits, format_args!("{field}.responseHeaderModifier")).map(Filter::ModifyResponseHeaders)
        }),
        "RequestRedirect" => (written.request_redirect.as_ref())
            .map(|written| redirect(written, prefix, format_args!("{field}.requestRedirect"))),
        "URLRewrite" => {
            (written.url_rewrite.as_ref()).map(|written| rewrite(written, prefix, format_args!("{field}.urlRewrite")))
        }
        "CORS" => written.cors.clone().map(|cors| Ok(Filter::Cors(cors))),
        _ => return Err(Fault::unsupported(format_args!("{field}.type"), "is no filter of the standard channel")),
    };
    filter.unwrap_or_else(|| Err(Fault::unsupported(field, "lacks the settings for its type")))
}

fn headers(edits: &Arc<HeaderModifier>, field: impl Display) -> Result<Arc<HeaderModifier>, Fault> {
    let written = edits.set.iter().chain(&edits.add).map(|header| (&header.name, Some(header.value.as_str())));
    let mut all = written.chain(edits.remove.iter().map(|name| (name, None)));
    match all.find_map(|(name, value)| Some((name, header_fault(name, value)?))) {
        Some((name, why)) => Err(Fault::unsupported(field, format_args!("can't edit the header {name}: {why}"))),
        None => Ok(Arc::clone(edits)),
    }
}

fn redirect(written: &RequestRedirect, prefix: Option<&str>, field: impl Display) -> Result<Filter, Fault> {
    let mut redirect = Redirect::default();
    redirect.status = written.status_code.unwrap_or(302);
    if ![301, 302, 303, 307, 308].contains(&redirect.status) {
        return Err(Fault::unsupported(format_args!("{field}.statusCode"), "must be 301, 302, 303, 307 or 308"));
    }
    if !matches!(written.scheme.as_deref(), None | Some("http" | "https")) {
        return Err(Fault::unsupported(format_args!("{field}.scheme"), "must be http or https"));
    }
    (redirect.scheme, redirect.host, redirect.port) = (written.scheme.clone(), written.hostname.clone(), written.port);
    redirect.path = written.path.as_ref().map(|path| path_change(path, prefix, &field)).transpose()?;
    Ok(Filter::Redirect(Arc::new(redirect)))
}

fn rewrite(written: &UrlRewrite, prefix: Option<&str>, field: impl Display) -> Result<Filter, Fault> {
    let mut rewrite = Rewrite::default();
    rewrite.host.clone_from(&written.hostname);
    rewrite.path = written.path.as_ref().map(|path| path_change(path, prefix, &field)).transpose()?;
    Ok(Filter::Rewrite(Arc::new(rewrite)))
}

fn path_change(written: &PathModifier, prefix: Option<&str>, field: impl Display) -> Result<PathChange, Fault> {
    let refuse = |problem| Err(Fault::unsupported(format_args!("{field}.path"), problem));
    // The text goes into a request line or a Location header as it is.
    let is_path = |path: &str| path.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#".contains(&byte));
    match (written.kind.as_str(), &written.replace_full_path, &written.replace_prefix_match, prefix) {
        ("ReplaceFullPath", Some(to), ..) | ("ReplacePrefixMatch", _, Some(to), _) if !is_path(to) => {
            refuse("must be a path with no query; percent-encode spaces and other characters")
        }
        ("ReplaceFullPath", Some(to), ..) => Ok(PathChange::Whole(to.clone())),
        ("ReplacePrefixMatch", _, Some(to), Some(from)) => Ok(PathChange::Prefix { from: from.into(), to: to.clone() }),
        ("ReplacePrefixMatch", _, Some(_), None) => {
            refuse("replaces a prefix, so its rule needs exactly one PathPrefix match")
        }
        _ => refuse("must be of the type ReplaceFullPath or ReplacePrefixMatch, with that field"),
    }
}
