//! Judges manifests with the reader and the planner that `run` uses.

mod cluster;
mod gateway;
pub(super) mod ingress;
mod skeleton;
mod summary;

use std::fs::File;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
pub use cluster::admit;
use loadline_model::{BalancerId, Diagnostic, KUBELB_NAME, Owner, ResourceKind, Severity, Verdict, printable};
use loadline_objects::manifest::metallb::Converted;
use loadline_objects::manifest::{Manifest, Object, definitions, sole_definition};
use loadline_planner::{Acme, Options, Planner, Site};
use serde::Serialize;
use summary::Summary;

use super::files::Files;
use crate::admin::view::IngressState;
use crate::cli::{CheckArgs, Format};
use crate::output::{print, print_json, table};

#[derive(Default, Serialize)]
struct Report {
    objects: Vec<Judged>,
    /// Diagnostics about files, and about objects that get no verdict.
    problems: Vec<Diagnostic>,
    summary: Summary,
}

#[derive(Serialize)]
struct Judged {
    kind: &'static str,
    namespace: String,
    name: String,
    /// `None` for an object that is another controller's.
    dialect: Option<&'static str>,
    verdict: Verdict,
    /// Only an Ingress of Loadline's has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<IngressState>,
    diagnostics: Vec<Diagnostic>,
}

pub fn run(args: &CheckArgs) -> Result<ExitCode> {
    let files = Files::read(&args.paths);
    let (inventory, diagnostics) = files.metallb_inventory();
    let mut classes = args.reading.ingress_class.clone();
    let options = Options { assume_ids: args.assume_ids, acme: Acme::Public, ..args.reading.options(Site::Folder) };
    let assumes_class = ingress::assume_nginx_class(&files.manifests, &mut classes);
    let mut report = judge(&files.manifests, &inventory, options, classes);
    report.problems.extend(assumes_class.then(|| Diagnostic::note("assumed_class", "", ingress::NGINX_CLASS_NOTE)));
    report.problems.extend(diagnostics.into_iter().chain(inventory.iter().map(not_read)));
    match args.output {
        Format::Json => print_json(&report)?,
        Format::Text => print(&as_text(&report, &files))?,
    }
    if let Some(path) = &args.write_inventory {
        let text = skeleton::of(&report.summary, inventory.into_iter().map(|object| object.yaml).collect());
        let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| {
            format!("cannot write {}; --write-inventory needs the name of a new file", path.display())
        })?;
        let next = if text.contains("TODO") { "Fill in what is marked TODO, and check" } else { "Check" };
        eprintln!("Wrote {}. {next} it with the manifests.", printable(&path.to_string_lossy()));
    }
    Ok(if files.manifests.iter().any(|manifest| !manifest.faults.is_empty()) {
        ExitCode::from(2)
    } else if report.problems.iter().any(Diagnostic::is_error)
        || report.objects.iter().any(|object| object.verdict == Verdict::Reject)
    {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn not_read(Converted { id, origin, .. }: &Converted) -> Diagnostic {
    let message =
        format!("Loadline doesn't read MetalLB's objects; --write-inventory or `convert` makes the {id} of this");
    origin.locate(Diagnostic::warning("metallb_object", "kind", message))
}

/// Bases the verdicts on what the files declare. The missing inventory and the address changes also take `inventory`
/// into account.
fn judge(files: &[Manifest], inventory: &[Converted], options: Options, classes: Vec<String>) -> Report {
    let (strict, dialects) = (options.strict, options.dialects.clone());
    let secrets = (!options.assume_ids).then(|| ingress::secrets(files));
    let takeover = cluster::Takeover::of(files, inventory, options.clone());
    let planner = cluster::admit(files.iter(), options, classes.clone());
    let with_inventory = takeover.as_ref().map_or(&planner, |takeover| &takeover.planner);
    let mut defined = definitions(files);

    let mut report = Report::default();
    for manifest in files {
        report.problems.extend(manifest.faults.iter().cloned());
        for objects in manifest.objects.iter().filter_map(|object| defined.remove(&object.id)) {
            let Some(object) = objects.iter().find(|object| gets_a_verdict(object)) else {
                report.problems.extend(problems(&planner, &objects));
                continue;
            };
            let (dialect, mut diagnostics) = match (sole_definition(&objects), object.id.resource()) {
                (Ok(_), Some(id)) if ingress::is_ingress_or_class(&id) => ingress::judge(&planner, &id, object),
                (Err(errors), Some(id)) if ingress::is_ingress_or_class(&id) => (Some(ingress::DIALECT), errors),
                (Ok(_), Some(id)) => gateway::judge(&planner, &id, object),
                (Ok(_), None) => judge_service(&planner, files, object),
                (Err(errors), Some(_)) => (Some(gateway::DIALECT), errors),
                (Err(errors), None) => (Some(dialect_of_invalid(object, &dialects)), errors),
            };
            let changes =
                takeover.iter().filter(|_| dialect.is_some()).flat_map(|takeover| takeover.address_changes(object));
            for (change, diagnostic) in changes {
                report.summary.address_changes.push(change);
                diagnostics.push(diagnostic);
            }
            for diagnostic in
                diagnostics.iter_mut().filter(|diagnostic| strict && diagnostic.severity == Severity::Warning)
            {
                diagnostic.severity = Severity::Error;
            }
            let is_our_ingress = dialect.is_some() && object.id.kind.resource() == Some(ResourceKind::Ingress);
            let state = is_our_ingress.then(|| {
                sole_definition(&objects).map_or(IngressState::Unreadable, |_| IngressState::of(&diagnostics))
            });
            state.into_iter().for_each(|state| report.summary.ingresses.add(state, object, secrets.as_ref()));
            report.summary.add(with_inventory, object, dialect.is_some(), Verdict::of(&diagnostics));
            let (kind, namespace, name) = (object.id.kind.name(), object.id.namespace.clone(), object.id.name.clone());
            report.objects.push(Judged {
                kind,
                namespace,
                name,
                dialect,
                verdict: Verdict::of(&diagnostics),
                state,
                diagnostics,
            });
        }
    }
    report.problems.extend(ingress::config_map_problems(&planner, files, &classes));
    for class in ingress::undeclared_classes(&planner, files) {
        let Some(diagnostics) = ingress::class_diagnostics(&planner, &class) else { continue };
        report.problems.extend(diagnostics);
        report.summary.add_needs(with_inventory, &class.stored_name());
    }
    report.summary.add_gates(files.iter().flat_map(|manifest| &manifest.gates));
    report
}

fn gets_a_verdict(object: &Object) -> bool {
    object.wants_balancer || object.id.resource().is_some()
}

/// The diagnostics of an object that gets no verdict.
fn problems(planner: &Planner, definitions: &[&Object]) -> Vec<Diagnostic> {
    let object = match sole_definition(definitions) {
        Ok((object, _)) => object,
        Err(errors) => return errors,
    };
    let shared = object.id.owner().filter(|owner| matches!(owner, Owner::Shared(_)));
    let judged = shared.and_then(|owner| planner.judge(&owner.stored_name()));
    let found = judged.into_iter().flat_map(|judged| judged.diagnostics);
    found.filter(|found| found.severity != Severity::Note).map(|found| object.origin.locate(found)).collect()
}

fn judge_service(planner: &Planner, files: &[Manifest], object: &Object) -> (Option<&'static str>, Vec<Diagnostic>) {
    let name = object.id.owner().map_or_else(|| object.id.to_ref(), |owner| owner.stored_name());
    let (dialect, mut diagnostics) = match planner.judge(&name) {
        Some(judgement) => (Some(judgement.dialect), judgement.diagnostics),
        None => (None, vec![cluster::foreign_class(object)]),
    };
    diagnostics.extend(planner.plan(&BalancerId::of(&name)).into_iter().flat_map(|plan| plan.diagnostics));
    diagnostics.extend(cluster::children_without_node_ports(planner, files, &name));
    (dialect, diagnostics.into_iter().map(|diagnostic| object.origin.locate(diagnostic)).collect())
}

fn dialect_of_invalid(object: &Object, options: &loadline_dialects::Options) -> &'static str {
    let service = object.service().map(|(_, service)| service).or(object.outline.as_deref());
    service.map_or(KUBELB_NAME, |service| loadline_dialects::Dialect::of(service, options).name)
}

fn as_text(report: &Report, files: &Files) -> String {
    let diagnostics = report.problems.iter().chain(report.objects.iter().flat_map(|object| &object.diagnostics));
    let mut text: String = diagnostics.map(|diagnostic| files.render(diagnostic)).collect();
    let row = |object: &Judged| {
        let slash = if object.namespace.is_empty() { "" } else { "/" };
        let name = format!("{}{slash}{}", object.namespace.escape_debug(), object.name.escape_debug());
        vec![
            object.verdict.to_string(),
            format!("{} {name}", object.kind),
            object.dialect.unwrap_or("not Loadline's").into(),
            object.state.map(IngressState::in_words).unwrap_or_default().into(),
        ]
    };
    text += &table("", &report.objects.iter().map(row).collect::<Vec<_>>());
    if report.objects.is_empty() && report.problems.is_empty() {
        text += "There is no Service of type LoadBalancer here, no Ingress, and no object of Gateway API.\n";
    }
    text.extend((!report.objects.is_empty()).then(|| format!("\n{}", report.summary.as_text())));
    text
}
