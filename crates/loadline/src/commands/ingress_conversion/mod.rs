//! Writes Gateway API for Ingresses.
//!
//! The Ingresses of a host are converted together or not at all. Otherwise the requests for a guarded path that stays
//! behind would go to a shorter, open one.

mod backends;
mod class;
mod filters;
mod gateway;
mod hosts;
mod known;
mod paths;
mod policy;
mod routes;
mod source;

use std::collections::{BTreeMap, BTreeSet};

use class::Class;
use gateway::Gateway;
use hosts::Hosts;
use known::{Known, Names};
use loadline_model::Diagnostic;
use loadline_objects::ObjectId;
use loadline_objects::manifest::Manifest;
use serde_json::Value;
use source::Source;

use super::check::ingress::assume_nginx_class;
use crate::cli::ReadingArgs;

/// The error says why an Ingress must stay as it is.
type Converted<T> = Result<T, Box<Diagnostic>>;

#[derive(Default)]
pub struct Conversion {
    /// The objects that take the place of each converted Ingress.
    pub replacements: BTreeMap<ObjectId, Vec<Value>>,
    pub diagnostics: Vec<Diagnostic>,
}

pub fn convert(manifests: &[Manifest], reading: &ReadingArgs) -> Conversion {
    let known = match Known::of(manifests) {
        Ok(known) => known,
        Err(diagnostics) => return Conversion { diagnostics, ..Conversion::default() },
    };
    let (mut conversion, mut names) = (Conversion::default(), Names::of(manifests));
    let mut taken_over = reading.ingress_class.clone();
    assume_nginx_class(manifests, &mut taken_over);
    let mut classes: BTreeMap<&str, Vec<Source<'_>>> = BTreeMap::new();
    for source in known.ingresses() {
        match class::name_of(&source, &known, &taken_over) {
            Ok(class) => classes.entry(class).or_default().push(source),
            Err(note) => conversion.diagnostics.push(source.locate(*note)),
        }
    }
    for (name, sources) in &classes {
        match Class::read(name, &known, &reading.namespace, &taken_over) {
            Ok(class) => conversion.add_class(&class, sources.iter().collect(), &mut names),
            Err(error) => conversion.diagnostics.extend(sources.iter().map(|source| source.locate((*error).clone()))),
        }
    }
    conversion
}

impl Conversion {
    /// The Gateway's listeners and namespace depend on which Ingresses stay, so each attempt starts afresh.
    fn add_class<'s>(&mut self, class: &Class<'_>, mut sources: Vec<&'s Source<'s>>, names: &mut Names) {
        while let Some(first) = sources.first() {
            let (hosts, mut taken) = (Hosts::of(class, &sources), names.clone());
            let gateway = Gateway::new(class, &sources, &hosts, &mut taken);
            let (mut done, mut left) = (Self::default(), Vec::new());
            for &source in &sources {
                match routes::convert(class, &gateway, &hosts, source, &mut taken) {
                    Ok((objects, warnings)) => {
                        done.replacements.insert(source.id().clone(), objects);
                        done.diagnostics.extend(warnings.into_iter().map(|warning| source.locate(warning)));
                    }
                    Err(error) => {
                        self.diagnostics.push(source.locate(*error));
                        left.push(source);
                    }
                }
            }
            if left.is_empty() {
                done.replacements.entry(first.id().clone()).or_default().splice(..0, gateway.objects);
                self.replacements.extend(done.replacements);
                self.diagnostics.extend(done.diagnostics);
                self.diagnostics.extend(class.diagnostics(&gateway.name, first));
                *names = taken;
                return;
            }
            self.leave_with_their_hosts(left, &mut sources);
        }
    }

    fn leave_with_their_hosts<'s>(&mut self, mut left: Vec<&'s Source<'s>>, sources: &mut Vec<&'s Source<'s>>) {
        let ids: BTreeSet<_> = left.iter().map(|source| source.id()).collect();
        sources.retain(|source| !ids.contains(source.id()));
        while let Some(cause) = left.pop() {
            for source in sources.extract_if(.., |source| !source.hosts.is_disjoint(&cause.hosts)) {
                let problem = format!("shares a host with {}, which can't be converted; settle that first", cause.id());
                self.diagnostics.push(source.locate(*refusal("spec.rules", problem)));
                left.push(source);
            }
        }
    }
}

/// `problem` follows the name of the key or field.
fn refusal(key: &str, problem: impl AsRef<str>) -> Box<Diagnostic> {
    let message = format!("{key} {}. The Ingress is left as it is", problem.as_ref());
    Box::new(Diagnostic::error("not_convertible", key, message))
}

fn difference(key: &str, problem: impl AsRef<str>) -> Diagnostic {
    Diagnostic::warning("not_converted", key, format!("{key} {}", problem.as_ref()))
}
