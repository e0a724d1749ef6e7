//! Traces a request through the plans that a folder with these files would serve.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use loadline_members::Health;
use loadline_model::{BalancerSpec, ListenerKey, Owner};
use loadline_objects::manifest::{Object, Origin, definitions, sole_definition};
use loadline_planner::{Acme, Options, Planner, Site};

use super::TraceArgs;
use crate::commands::check::{admit, ingress};
use crate::commands::files::Files;
use crate::trace::view::TraceView;
use crate::trace::{Subject, TracedRequest, trace};

struct Planned<'a> {
    planner: Planner,
    specs: Vec<BalancerSpec>,
    origins: BTreeMap<Owner, &'a Origin>,
    assumes_certificates: bool,
}

pub(super) fn trace_files(args: &TraceArgs, request: &TracedRequest) -> Result<TraceView> {
    let files = Files::read(&args.file);
    report_faults(&files)?;
    let mut classes = args.reading.ingress_class.clone();
    let options = Options { assume_ids: args.assume_ids, acme: Acme::Public, ..args.reading.options(Site::Folder) };
    let assumes_class = ingress::assume_nginx_class(&files.manifests, &mut classes);
    let planner = admit(files.manifests.iter(), options, classes);
    let objects = files.manifests.iter().flat_map(|manifest| &manifest.objects);
    let planned = Planned {
        specs: planner.inputs().ledger.balancers.keys().filter_map(|id| planner.spec(id)).collect(),
        origins: objects.filter_map(|object| Some((owner(object)?, &object.origin))).collect(),
        assumes_certificates: args.assume_ids,
        planner,
    };
    let mut view = trace(&planned, request);
    for balancer in view.balancers.iter_mut().filter(|_| assumes_class) {
        let is_assumed = balancer.object.kind == "IngressClass" && balancer.object.name == ingress::NGINX_CLASS;
        balancer.notes.extend(is_assumed.then(|| ingress::NGINX_CLASS_NOTE.into()));
    }
    Ok(view)
}

/// Prints what can't be read. An invalid object is left out of the trace, but a broken file may hide any object.
fn report_faults(files: &Files) -> Result<()> {
    let faults = || files.manifests.iter().flat_map(|manifest| &manifest.faults);
    let invalid = definitions(&files.manifests).into_values().filter_map(|objects| sole_definition(&objects).err());
    faults().cloned().chain(invalid.flatten()).for_each(|fault| eprint!("{}", files.render(&fault)));
    ensure!(faults().next().is_none(), "a file can't be read as Kubernetes objects; correct it, or leave it out");
    Ok(())
}

fn owner(object: &Object) -> Option<Owner> {
    object.id.owner().or_else(|| object.id.resource().map(Owner::Attached))
}

impl Subject for Planned<'_> {
    fn specs(&self) -> impl Iterator<Item = &BalancerSpec> {
        self.specs.iter()
    }

    fn planner(&self) -> Option<&Planner> {
        Some(&self.planner)
    }

    fn origin(&self, owner: &Owner) -> Option<&Origin> {
        self.origins.get(owner).copied()
    }

    fn health(&self, _: &Owner, _: ListenerKey, _: usize) -> BTreeMap<SocketAddr, Health> {
        BTreeMap::new()
    }

    fn assumes_certificates(&self) -> bool {
        self.assumes_certificates
    }
}
