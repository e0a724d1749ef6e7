//! Finds a balancer's project, and checks the project's limits.

use std::collections::BTreeSet;

use loadline_model::{DEFAULT_PROJECT, Diagnostic, Intent, Project, Record, Stated, quoted};

use super::Review;
use crate::inventory::{find, find_for_operator};
use crate::world::IndexKey;

const PROJECT_KEY: &str = "loadline.io/project";

type NamedProject<'a> = (&'a String, &'a Project);

impl<'a> Review<'a> {
    /// Finds the intent's project. `None` means that no limits apply.
    pub fn project(&mut self, intent: &Intent) -> Option<NamedProject<'a>> {
        let (projects, namespace) = (self.view.projects(), &self.name.namespace);
        let usual = projects.get_key_value(DEFAULT_PROJECT).filter(|(_, project)| project.grant.allows(namespace));
        let Some(Stated { key, value: id }) = intent.project.as_ref().filter(|id| id.value != DEFAULT_PROJECT) else {
            return usual;
        };
        let (found, names) = (find(projects, id, namespace), format!("{key} names {}", quoted(id)));
        if found.is_none() && find_for_operator(projects, id).is_some() {
            let message =
                format!("{names}, which namespace {namespace} may not use; add it to that Project's namespaces");
            self.diagnostics.push(Diagnostic::error("project_not_granted", key, message));
        } else if found.is_none() && !self.view.options().assume_ids {
            let message = format!("{names}, but no Project has that name or ID, so the default one counts; declare it");
            self.diagnostics.push(Diagnostic::warning("unknown_project", key, message));
        }
        found.or(usual)
    }

    pub fn check_project(&mut self, (name, project): NamedProject<'_>, record: &Record) {
        if let Some(Stated { key, value: ids }) =
            record.intent.access.security_groups.as_ref().filter(|_| !project.security_groups.is_empty())
        {
            let groups = ids.iter().filter_map(|id| find(self.view.security_groups(), id, &self.name.namespace));
            for (group, _) in groups.filter(|(group, _)| !project.security_groups.contains(group)) {
                let message = format!(
                    "{key} names {group}, which the project {name} may not use; add it to that Project's securityGroups"
                );
                self.diagnostics.push(Diagnostic::error("not_in_project", key, message));
            }
        }
        self.check_quota((name, project), record);
    }

    /// Only growth is refused, so a lowered quota takes nothing away.
    fn check_quota(&mut self, (name, project): NamedProject<'_>, record: &Record) {
        let former = self.stored.filter(|stored| stored.project == record.project && stored.host.is_none());
        let most_balancers = project.most_balancers.filter(|_| former.is_none());
        let count = |record: &Record| record.all_addresses().count();
        let most_addresses =
            project.most_addresses.filter(|_| former.is_none_or(|former| count(former) < count(record)));
        if most_balancers.is_none() && most_addresses.is_none() {
            return;
        }
        let index_key = IndexKey::Project(name.clone());
        let all = || self.view.rivals_with(&index_key, self.name).chain([record]);
        let balancers: BTreeSet<_> = all().filter(|record| record.is_served()).map(|record| &record.service).collect();
        let addresses: BTreeSet<_> = all().flat_map(Record::all_addresses).map(|assigned| assigned.ip).collect();
        for (what, most, wanted) in
            [("balancers", most_balancers, balancers.len()), ("addresses", most_addresses, addresses.len())]
        {
            if let Some(most) = most.filter(|most| wanted > *most as usize) {
                let key = record.intent.project.as_ref().map_or(PROJECT_KEY, |project| &project.key);
                let message = format!(
                    "the project {name} may have {most} {what}, and has no room for this {}'s; raise its quota, \
                     or delete another",
                    self.owner.noun()
                );
                self.diagnostics.push(Diagnostic::error("quota_exceeded", key, message));
            }
        }
    }
}
