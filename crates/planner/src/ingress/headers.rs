//! The headers that ConfigMaps set.

use loadline_dialects::nginx::{PathNames, is_settable_header};
use loadline_model::{Diagnostic, HeaderEdits, ObjectRef, Template, quoted};

use super::Class;
use super::references::{config_map, object_name};
use crate::world::View;

/// The headers that the class's ConfigMap asks for on every route.
#[derive(Default)]
pub(crate) struct ClassHeaders<'a> {
    /// Each name is in lower case, and each value is the text of a template.
    pub request: Vec<(String, &'a str)>,
    pub response: HeaderEdits,
    pub diagnostics: Vec<Diagnostic>,
}

impl<'a> ClassHeaders<'a> {
    pub fn of(view: &View<'a>, class: &Class<'a>) -> Self {
        let (mut headers, settings) = (Self::default(), class.global_settings());
        if settings.flag("proxy-add-original-uri-header") {
            headers.request.push(("x-original-uri".into(), "$request_uri"));
        }
        for (name, value) in headers.entries(view, class, "proxy-set-headers") {
            // The header is removed, so that a client can't send what the operator meant to replace.
            let unknown = Template::parse(value, &PathNames::default().constants()).err();
            unknown
                .iter()
                .for_each(|unknown| headers.warn("proxy-set-headers", format!("removes {name}, since {unknown}")));
            headers.request.push((name, if unknown.is_some() { "" } else { value }));
        }
        headers.response.extend(
            settings
                .list("hide-headers")
                .iter()
                .filter(|name| is_settable_header(name, ""))
                .map(|name| (name.to_ascii_lowercase(), None)),
        );
        for (name, value) in headers.entries(view, class, "add-headers") {
            if value.contains('$') {
                headers
                    .warn("add-headers", format!("doesn't set {name}, since a response's header can't have variables"));
            } else {
                headers.response.insert(name, (!value.is_empty()).then(|| value.into()));
            }
        }
        headers
    }

    fn entries(&mut self, view: &View<'a>, class: &Class<'a>, key: &str) -> Vec<(String, &'a str)> {
        let Some((text, home)) = class.global_settings().text(key).zip(class.config_name.as_ref()) else {
            return Vec::new();
        };
        let found = config_map(view, &object_name(text, &home.namespace));
        let entries = found.map_err(|problem| self.warn(key, format!("{problem}, so its headers are not set")));
        let mut headers = Vec::new();
        for (name, value) in entries.ok().flatten().into_iter().flatten() {
            match settable(name, value.as_deref()) {
                Some(value) => headers.push((name.to_ascii_lowercase(), value)),
                None => self.warn(key, format!("doesn't set {}, whose name or value no route may set", quoted(name))),
            }
        }
        headers
    }

    fn warn(&mut self, key: &str, problem: String) {
        self.diagnostics.push(Diagnostic::warning("header_not_set", key, format!("{key} {problem}")));
    }
}

fn settable<'v>(name: &str, value: Option<&'v str>) -> Option<&'v str> {
    value.map(str::trim).filter(|value| is_settable_header(name, value))
}

/// All headers of a ConfigMap that an annotation names, each by its name in lower case. The error names no entry, since
/// the ConfigMap may be another namespace's.
pub(super) fn all_of<'a>(view: &View<'a>, name: &ObjectRef) -> Result<Vec<(String, &'a str)>, String> {
    let entries = config_map(view, name)?.into_iter().flatten();
    let headers =
        entries.map(|(header, value)| Some((header.to_ascii_lowercase(), settable(header, value.as_deref())?)));
    headers
        .collect::<Option<_>>()
        .ok_or_else(|| format!("names the ConfigMap {name}, which has a header that no route may set"))
}
