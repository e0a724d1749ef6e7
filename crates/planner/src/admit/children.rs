//! Checks the Services among which an intent splits its traffic.

use loadline_model::{Child, Diagnostic, Intent, MemberKind, Stated};

use super::Review;
use crate::children::{child_name, look_up};
use crate::need::Need;

impl Review<'_> {
    pub fn check_children(&mut self, intent: &mut Intent) {
        let members = intent.listeners.first().map_or(MemberKind::Pods, |listener| listener.members);
        for rule in intent.listeners.iter().flat_map(|listener| &listener.rules) {
            self.count_usable(&rule.key, &rule.split, members);
        }
        // A typo in a split must not take a site down.
        if let Some(Stated { key, .. }) =
            intent.split.take_if(|split| self.count_usable(&split.key, &split.value, members) == 0)
        {
            intent.split = self.stored.and_then(|stored| stored.intent.split.clone());
            let outcome =
                if intent.split.is_some() { "the last split stays" } else { "the Service's own endpoints serve" };
            self.diagnostics.push(Diagnostic::warning(
                "unresolved_service",
                &key,
                format!("{key} lists no usable Service, so {outcome}"),
            ));
        }
    }

    fn count_usable(&mut self, key: &str, children: &[Child], members: MemberKind) -> usize {
        let mut usable = 0;
        for child in children {
            let name = child_name(self.service, child);
            if name.namespace != self.service.namespace && !self.world.options.cross_namespace_splits {
                let message = format!(
                    "{key} lists {name}, of another namespace; the operator can allow that with --cross-namespace-splits"
                );
                self.diagnostics.push(Diagnostic::error("cross_namespace_split", key, message));
            } else if let Err(why) = look_up(self.world, &name, members) {
                self.diagnostics.push(Diagnostic::warning(
                    "unresolved_service",
                    key,
                    format!("{key} lists {name}, which is skipped: {why}"),
                ));
            } else {
                usable += 1;
            }
            self.needs.push(Need::Service(name));
        }
        usable
    }
}
