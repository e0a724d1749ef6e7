//! Compiles a rule's matches, and ranks them as Gateway API does.

use std::fmt::Display;

use loadline_model::gateway::{GrpcMethod, MethodCondition, NamedCondition, PathCondition, RuleMatch};
use loadline_model::{Match, PathMatch, Pattern, ResourceKind, ValueMatch};

use super::Fault;

/// Of two matches for a request, the higher rank wins. The fields are in order of importance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    path: PathRank,
    /// The length of a prefix, or of a gRPC service as a prefix.
    prefix: usize,
    /// This is 1 for an HTTP method, and the length of a gRPC method.
    method: usize,
    headers: usize,
    query: usize,
}

/// Gateway API leaves the place of a pattern open. One that came after prefixes would lose to every route for `/`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum PathRank {
    #[default]
    Prefix,
    Pattern,
    Exact,
}

pub(super) fn compile(kind: ResourceKind, written: &RuleMatch, field: impl Display) -> Result<(Match, Rank), Fault> {
    let (mut conditions, mut rank) = (Match::default(), Rank::default());
    conditions.headers = named(&written.headers, str::to_ascii_lowercase, format_args!("{field}.headers"))?;
    conditions.query = named(&written.query_params, str::to_owned, format_args!("{field}.queryParams"))?;
    if let Some(condition) = &written.path {
        conditions.path = path(condition, &mut rank, format_args!("{field}.path"))?;
    }
    match &written.method {
        Some(MethodCondition::Http(method)) => (conditions.method, rank.method) = (Some(method.clone()), 1),
        Some(MethodCondition::Grpc(method)) => {
            conditions.path = grpc(method, &mut rank, format_args!("{field}.method"))?
        }
        _ => {}
    }
    // Without this, a GRPCRoute for every service would take the requests that are meant for an HTTPRoute beside it.
    if kind == ResourceKind::GrpcRoute && rank.prefix == 0 {
        conditions.headers.push(("content-type".into(), ValueMatch::Pattern(grpc_content_type())));
    }
    (rank.headers, rank.query) = (conditions.headers.len(), conditions.query.len());
    Ok((conditions, rank))
}

fn grpc_content_type() -> Pattern {
    static SHARED: std::sync::LazyLock<Pattern> = std::sync::LazyLock::new(|| "application/grpc.*".to_owned().into());
    SHARED.clone()
}

/// The prefix `/` is no condition at all.
fn path(condition: &PathCondition, rank: &mut Rank, field: impl Display) -> Result<Option<PathMatch>, Fault> {
    let value = condition.value.clone().unwrap_or_else(|| "/".to_owned().into());
    let (path, path_rank) = match condition.kind.as_deref().unwrap_or("PathPrefix") {
        "PathPrefix" => {
            rank.prefix = value.as_str().trim_end_matches('/').len();
            return Ok((rank.prefix > 0).then(|| PathMatch::SegmentPrefix(value.into())));
        }
        "Exact" => (PathMatch::Exact(value.into()), PathRank::Exact),
        "RegularExpression" => (PathMatch::Pattern(checked(value, format_args!("{field}.value"))?), PathRank::Pattern),
        _ => {
            return Err(Fault::unsupported(
                format_args!("{field}.type"),
                "must be Exact, PathPrefix or RegularExpression",
            ));
        }
    };
    rank.path = path_rank;
    Ok(Some(path))
}

/// A gRPC request's path is `/SERVICE/METHOD`.
fn grpc(condition: &GrpcMethod, rank: &mut Rank, field: impl Display) -> Result<Option<PathMatch>, Fault> {
    let [service, method] =
        [&condition.service, &condition.method].map(|part| part.as_ref().filter(|part| !part.is_empty()));
    (rank.prefix, rank.method) = (service.map_or(0, |name| name.len() + 1), method.map_or(0, String::len));
    let is_pattern = is_pattern(condition.kind.as_deref(), &field)?;
    let part = |name: &str, text: Option<&String>| match text {
        Some(text) if is_pattern => checked(text.clone().into(), format_args!("{field}.{name}")).map(String::from),
        // An exact method has only letters, digits and underscores, so it is a pattern for itself.
        Some(text) => Ok(text.clone()),
        None => Ok("[^/]+".into()),
    };
    Ok(match (service, method) {
        (None, None) => None,
        (Some(service), Some(method)) if !is_pattern => Some(PathMatch::Exact(format!("/{service}/{method}"))),
        (Some(service), None) if !is_pattern => Some(PathMatch::SegmentPrefix(format!("/{service}"))),
        _ => {
            let whole = format!("/(?:{})/(?:{})", part("service", service)?, part("method", method)?);
            Some(PathMatch::Pattern(checked(whole.into(), &field)?))
        }
    })
}

/// Only the first condition on each name counts.
fn named(
    written: &[NamedCondition],
    normal_name: fn(&str) -> String,
    field: impl Display,
) -> Result<Vec<(String, ValueMatch)>, Fault> {
    let mut conditions: Vec<(String, ValueMatch)> = Vec::new();
    for (number, NamedCondition { kind, name, value, .. }) in written.iter().enumerate() {
        let value = match is_pattern(kind.as_deref(), format_args!("{field}[{number}]"))? {
            true => ValueMatch::Pattern(checked(value.clone(), format_args!("{field}[{number}].value"))?),
            false => ValueMatch::Exact(value.as_str().into()),
        };
        let name = normal_name(name);
        if conditions.iter().all(|(earlier, _)| *earlier != name) {
            conditions.push((name, value));
        }
    }
    Ok(conditions)
}

fn is_pattern(kind: Option<&str>, field: impl Display) -> Result<bool, Fault> {
    match kind {
        None | Some("Exact") => Ok(false),
        Some("RegularExpression") => Ok(true),
        Some(_) => Err(Fault::unsupported(format_args!("{field}.type"), "must be Exact or RegularExpression")),
    }
}

fn checked(pattern: Pattern, field: impl Display) -> Result<Pattern, Fault> {
    pattern.check().map_err(|why| Fault::unsupported(field, format_args!("is no usable regular expression: {why}")))?;
    Ok(pattern)
}
