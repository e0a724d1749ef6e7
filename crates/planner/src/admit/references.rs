//! Names that guard access must exist: there is never a fallback for them.

use loadline_model::{Diagnostic, Intent, ObjectRef, Stated, quoted};

use crate::inventory::find;
use crate::world::World;

pub(super) fn check(world: &World, service: &ObjectRef, intent: &Intent, diagnostics: &mut Vec<Diagnostic>) {
    let Some(Stated { key, value: names }) = &intent.access.security_groups else { return };
    let known = |name: &str| {
        world.options.assume_ids || find(&world.inputs.security_groups, name, &service.namespace).is_some()
    };
    for name in names.iter().filter(|name| !known(name)) {
        let message = format!(
            "{key} names {}, but namespace {} has no SecurityGroup with that name or ID; declare it, or remove it here",
            quoted(name),
            service.namespace
        );
        diagnostics.push(Diagnostic::error("unknown_security_group", key, message));
    }
}
