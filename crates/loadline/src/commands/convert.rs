//! Rewrites Services' keys as native ones, Ingresses as Gateway API, and MetalLB's objects as inventory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use loadline_dialects::{Conversion, Options, serves_class};
use loadline_model::{Diagnostic, printable};
use loadline_objects::Kind;
use loadline_objects::manifest::metallb::Converted;
use loadline_objects::manifest::{Manifest, Rewrite, replace_objects, rewrite};
use loadline_planner::Site;

use super::files::{Files, STDIN};
use super::ingress_conversion;
use crate::cli::ReadingArgs;
use crate::output::print;

/// With --write, the converted MetalLB objects go into this file, beside the file that holds the first of them.
const INVENTORY_FILE: &str = "loadline-inventory.yaml";

#[derive(Debug, Args)]
pub struct ConvertArgs {
    /// Files, folders, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Change the files, instead of printing them
    #[arg(long, short)]
    write: bool,
    #[command(flatten)]
    reading: ReadingArgs,
}

/// Exits as `check` does. What can't be converted stays as it is.
pub fn run(args: &ConvertArgs) -> Result<ExitCode> {
    let (files, options) = (Files::read(&args.paths), args.reading.options(Site::Folder).dialects);
    let ingresses = ingress_conversion::convert(&files.manifests, &args.reading);
    let (mut code, mut printed) = (0, String::new());
    for (manifest, path) in files.manifests.iter().zip(&files.paths) {
        let (name, mut diagnostics) = (path.to_string_lossy(), manifest.faults.clone());
        if let Some(text) = files.texts.get(&*name) {
            let new = manifest.faults.is_empty().then(|| convert(manifest, text, &options, &mut diagnostics)).flatten();
            let has_ingress = manifest.objects.iter().any(|object| ingresses.replacements.contains_key(&object.id));
            let replaced = has_ingress.then(|| replace_objects(new.as_ref().unwrap_or(text), &ingresses.replacements));
            let new = replaced.or(new);
            if !args.write || name == STDIN {
                add_document(&mut printed, new.as_ref().unwrap_or(text));
            } else if let Some(new) = new.filter(|new| new != text) {
                replace(path, &new).with_context(|| format!("cannot write {name}, which is as it was"))?;
                eprintln!("Converted {}", printable(&name));
            }
        }
        diagnostics.iter().for_each(|diagnostic| eprint!("{}", files.render(diagnostic)));
        code =
            code.max(if manifest.faults.is_empty() { diagnostics.iter().any(Diagnostic::is_error).into() } else { 2 });
    }
    let (inventory, mut diagnostics) = files.metallb_inventory();
    diagnostics.extend(ingresses.diagnostics);
    diagnostics.iter().for_each(|diagnostic| eprint!("{}", files.render(diagnostic)));
    match inventory.first().map(|first| &first.origin.file).filter(|file| args.write && *file != STDIN) {
        Some(file) => write_inventory(&Path::new(file).with_file_name(INVENTORY_FILE), &inventory)?,
        None => inventory.iter().for_each(|object| add_document(&mut printed, &object.yaml)),
    }
    print(&printed)?;
    Ok(ExitCode::from(code.max(diagnostics.iter().any(Diagnostic::is_error).into())))
}

fn add_document(text: &mut String, document: &str) {
    let separator = if text.ends_with('\n') { "---\n" } else { "\n---\n" };
    text.extend([if text.is_empty() { "" } else { separator }, document]);
}

/// Writes the inventory to a separate file. MetalLB's files stay unchanged, so that a rollback is possible.
fn write_inventory(path: &Path, inventory: &[Converted]) -> Result<()> {
    let mut text = String::new();
    inventory.iter().for_each(|object| add_document(&mut text, &object.yaml));
    let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}; if it exists, move it away", path.display()))?;
    eprintln!("Wrote {}", printable(&path.to_string_lossy()));
    Ok(())
}

fn convert(manifest: &Manifest, text: &str, options: &Options, diagnostics: &mut Vec<Diagnostic>) -> Option<String> {
    let (mut rewrites, mut first) = (BTreeMap::new(), None);
    // Gateway API's objects have no provider's keys to convert.
    for object in manifest.objects.iter().filter(|object| object.wants_balancer && object.id.resource().is_none()) {
        let found = match (&object.content, object.service()) {
            (Err(errors), _) => {
                diagnostics.extend(errors.iter().cloned());
                continue;
            }
            _ if object.id.kind == Kind::LoadBalancer => {
                let message = "a LoadBalancer is left as it is: only the keys that its namespace admits count there";
                vec![Diagnostic::note("not_converted", "kind", message)]
            }
            (_, Some((name, service))) if service.class.as_deref().is_none_or(serves_class) => {
                match loadline_dialects::convert(name, service, options) {
                    Ok(Conversion { removed, added, class, diagnostics }) => {
                        let added = added.into_iter().map(|entry| (entry.key, entry.text, entry.source)).collect();
                        rewrites.insert(object.id.clone(), Rewrite { removed, added, class: class.map(String::from) });
                        first = first.or(Some(&object.origin));
                        diagnostics
                    }
                    Err(errors) => errors,
                }
            }
            _ => continue,
        };
        diagnostics.extend(found.into_iter().map(|diagnostic| object.origin.locate(diagnostic)));
    }
    let (origin, new) = (first?, rewrite(text, &rewrites));
    let message =
        "this file is left as it is: write each Service once, and its annotations out, with no anchor or alias";
    diagnostics.extend(new.is_none().then(|| origin.locate(Diagnostic::error("not_convertible", "metadata", message))));
    new
}

/// Replaces the file atomically, following a symbolic link and keeping the old file's permissions.
fn replace(path: &Path, text: &str) -> Result<()> {
    let path = path.canonicalize()?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().context("it is in no folder")?)?;
    draft.as_file().set_permissions(path.metadata()?.permissions())?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}
