//! The rows as a reference page.

use std::fmt::Write;

use loadline_model::ingress::NGINX_PREFIX;

use super::{NAME, Place, keys};

const HEAD: &str = "| Key | Verdict | Values | Default | Behaviour |\n|---|---|---|---|---|\n";
const VERDICTS: &str = "\
| Verdict | Meaning | Diagnostic |
|---|---|---|
| served | It works as in ingress-nginx 1.15.1 | None |
| differs | It works as its row says | A note or a warning, `differs` |
| no effect | It tunes something that Loadline doesn't have | A note, `inert_key` |
| unserved | It is ignored | A warning, `unserved_key` |
| refused | The paths that it covers answer 503 | An error, `refused_key` |

A key that has its default value gets at most a note. Unless its row says otherwise, a bad value warns and the default
is used. A misspelt key gets a warning. If it looks like a guard, such as a source range, an `auth-` key, a limit or a
snippet, it is refused instead.
";

/// The tables of keys, in Markdown.
pub fn reference_page() -> String {
    let mut page =
        format!("# Keys: {NAME}\n\n<!-- Generated from the dialect's rows; see CONTRIBUTING.md. -->\n\n{VERDICTS}");
    let of_ingress =
        format!("Each key follows the prefix `{NGINX_PREFIX}`. A key marked † takes its default from the ConfigMap.");
    for (place, title, introduction) in [
        (Place::Ingress, "Annotations of an Ingress", of_ingress.as_str()),
        (Place::ConfigMap, "The ConfigMap", "A refused key here makes every path of the class answer 503."),
        (
            Place::IngressClass,
            "Annotations of an IngressClass",
            "Each key follows the prefix `loadline.io/`. A bad value is an error.",
        ),
    ] {
        let _ = write!(page, "\n## {title}\n\n{introduction}\n\n{HEAD}");
        for key in keys().filter(|key| key.place == place) {
            let default = key.default.map(|default| format!("`{default}`")).unwrap_or_default();
            let (name, mark, verdict) = (key.name, if key.is_in_config_map { " †" } else { "" }, key.support.name());
            let _ =
                writeln!(page, "| `{name}`{mark} | {verdict} | {} | {default} | {} |", key.values(), key.behaviour());
        }
    }
    page
}
