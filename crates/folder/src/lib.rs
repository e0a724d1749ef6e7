//! A folder of manifests as a source. An object keeps its last good form, across restarts too, for as long as its
//! definition is broken or its file can't be trusted.
#![forbid(unsafe_code)]

mod files;
mod last_good;
mod notices;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

pub use files::{Listing, list};
use last_good::{Copies, LastGood, batch_time};
use loadline_model::{Diagnostic, Input, ObjectRef, ResourceId};
use loadline_objects::manifest::{Manifest, Origin, definitions, read_text, sole_definition};
use loadline_objects::{Kind, ObjectId};
use loadline_state::{StateDir, StateError};
use notices::Notices;

/// How long a missing object is kept. It may be moving to another file, or its file may be between a delete and a
/// write.
const GRACE: Duration = Duration::from_millis(400);

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Batch {
    pub inputs: Vec<Input>,
    /// All current problems, if they have changed.
    pub problems: Option<Vec<Problem>>,
    /// Where the owners and the objects of Gateway API in the files that were read again are written, with `None` for
    /// an object that is gone.
    pub origins: Vec<(ObjectId, Option<Origin>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// The objects that ask for a balancer, and whose present form can't be read because of this problem.
    pub balancers: Vec<ObjectId>,
    /// The objects that describe routes, and that keep their last good form because of this problem.
    pub resources: Vec<ResourceId>,
    pub diagnostic: Diagnostic,
}

struct ReadFile {
    /// The file's signature when it was read. With `None`, the file is read again.
    signature: Option<Signature>,
    /// The last text that had no fault.
    good_text: String,
    manifest: Manifest,
}

#[derive(PartialEq)]
struct Signature([i64; 6]);

impl Signature {
    /// Returns `None` while the file is so new that a further write might not change its times.
    fn of(file: &Metadata) -> Option<Self> {
        let age = file.modified().ok().and_then(|modified| modified.elapsed().ok());
        let signature =
            [file.ino() as i64, file.size() as i64, file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        age.is_none_or(|age| age > Duration::from_millis(20)).then_some(Self(signature))
    }
}

/// The Secrets that the ledger uses. If such a Secret's definition is deleted, it is kept until it is no longer used.
pub type InUse = Arc<Mutex<BTreeSet<ObjectRef>>>;

pub struct Folder {
    in_use: InUse,
    root: PathBuf,
    state: PathBuf,
    notices: Notices,
    files: BTreeMap<PathBuf, ReadFile>,
    last_good: BTreeMap<ObjectId, LastGood>,
    copies: Copies,
    missing_since: BTreeMap<ObjectId, Instant>,
    /// The names of the CertificatePolicies that can't be read. They still keep uncovered names from being ordered.
    invalid_policies: BTreeSet<String>,
    problems: Vec<Problem>,
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.restore_copies();
    }
}

impl Folder {
    /// Opens the folder. The returned batch holds every object.
    pub fn open(root: &Path, state: &StateDir, in_use: InUse) -> Result<(Self, Batch), StateError> {
        let (copies, stored) = Copies::open(state)?;
        let mut folder = Self {
            in_use,
            root: root.into(),
            state: state.path().into(),
            notices: Notices::new(),
            files: BTreeMap::new(),
            last_good: stored.into_iter().map(|object| (object.id.clone(), object)).collect(),
            copies,
            missing_since: BTreeMap::new(),
            invalid_policies: BTreeSet::new(),
            problems: Vec::new(),
        };
        let reread = folder.read_files().unwrap_or_default();
        let mut batch = folder.compare(&reread, Duration::ZERO);
        batch.inputs = folder.last_good.values().flat_map(LastGood::inputs).collect();
        Ok((folder, batch))
    }

    /// Blocks for up to half a second; `None` if nothing changed meanwhile.
    pub fn next_batch(&mut self) -> Option<Batch> {
        self.notices.wait();
        self.restore_copies();
        let reread = self.read_files().or_else(|| (!self.missing_since.is_empty()).then(Vec::new))?;
        Some(self.compare(&reread, GRACE))
    }

    /// Writes the last good objects again if their folder has been deleted.
    fn restore_copies(&self) {
        if self.copies.were_lost() {
            self.last_good.iter().for_each(|(id, good)| self.copies.put(id, Some(good)));
        }
    }

    /// The files that were read again; `None` if the folder is as it was.
    fn read_files(&mut self) -> Option<Vec<PathBuf>> {
        let listing = list(&self.root, Some(&self.state));
        self.notices.watch(listing.dirs);
        let mut former = std::mem::take(&mut self.files);
        let mut reread = Vec::new();
        for (path, metadata) in listing.files {
            let signature = Signature::of(&metadata);
            let file = match former.remove(&path) {
                Some(known) if signature.is_some() && known.signature == signature => known,
                known => {
                    reread.push(path.clone());
                    self.read_file(&path, signature, known.map(|known| known.good_text).unwrap_or_default())
                }
            };
            self.files.insert(path, file);
        }
        for (path, error) in listing.unreadable {
            let manifest = Manifest::unreadable(&path.to_string_lossy(), &error);
            former.remove(&path);
            reread.push(path.clone());
            self.files.insert(path, ReadFile { signature: None, good_text: String::new(), manifest });
        }
        (!reread.is_empty() || !former.is_empty()).then_some(reread)
    }

    fn read_file(&mut self, path: &Path, signature: Option<Signature>, good_text: String) -> ReadFile {
        let name = path.to_string_lossy();
        let text = match File::open(path).and_then(read_text) {
            Ok(text) => text,
            Err(error) => {
                return ReadFile { signature: None, good_text, manifest: Manifest::unreadable(&name, &error) };
            }
        };
        let unfinished = |why: &str| {
            let mut manifest = Manifest::faulty(&name, "unfinished_file", why);
            manifest.faults.iter_mut().for_each(|fault| fault.line = Some(text.lines().count().max(1) as u32));
            manifest
        };
        if self.notices.is_being_written(path) {
            return ReadFile {
                signature: None,
                good_text,
                manifest: unfinished("this file is still being written, and will be read once it is closed"),
            };
        }
        // A truncated manifest is often valid YAML with another meaning.
        let is_cut = !text.ends_with('\n') && good_text.strip_prefix(&text).is_some_and(|rest| !rest.trim().is_empty());
        let had_objects = || self.last_good.values().any(|object| self.root.join(&object.file) == path);
        let manifest = if text.trim().is_empty() && had_objects() {
            unfinished("this file is empty, which looks like a failed write; delete it to remove what it held")
        } else if is_cut && !text.is_empty() {
            unfinished("this file ends in the middle of a line that it had before; finish it, or end it with a newline")
        } else {
            Manifest::parse(&name, &text)
        };
        ReadFile { signature, good_text: if manifest.faults.is_empty() { text } else { good_text }, manifest }
    }

    fn compare(&mut self, reread: &[PathBuf], grace: Duration) -> Batch {
        let mut batch = Batch::default();
        let (mut problems, mut invalid_policies) = (Vec::new(), BTreeSet::new());
        let defined = definitions(self.files.values().map(|file| &file.manifest));
        let reread: BTreeSet<_> = reread.iter().map(|path| path.to_string_lossy()).collect();
        let time = batch_time(self.last_good.values());
        for (&id, objects) in &defined {
            match sole_definition(objects) {
                Ok((object, inputs)) => {
                    let path = Path::new(&object.origin.file);
                    let file = path.strip_prefix(&self.root).unwrap_or(path);
                    let is_new =
                        !self.last_good.get(id).is_some_and(|former| former.file == file && former.has(inputs));
                    if is_new {
                        let good = LastGood::new(id.clone(), file.into(), inputs, self.last_good.get(id), time);
                        batch.inputs.extend(good.inputs());
                        self.copies.put(id, Some(&good));
                        self.last_good.insert(id.clone(), good);
                    }
                    let is_reported_on = object.wants_balancer || id.resource().is_some();
                    if is_reported_on && (is_new || reread.contains(object.origin.file.as_str())) {
                        batch.origins.push((id.clone(), Some(object.origin.clone())));
                    }
                }
                Err(errors) => {
                    invalid_policies.extend((id.kind == Kind::CertificatePolicy).then(|| id.name.clone()));
                    let wants_balancer = objects.iter().any(|object| object.wants_balancer)
                        || self.last_good.get(id).is_some_and(LastGood::is_balancer);
                    // Only a valid name may go on into labels and links.
                    let is_named_well = errors.iter().all(|error| error.code != "invalid_name");
                    let balancers = Vec::from_iter((wants_balancer && is_named_well).then(|| id.clone()));
                    let resources = Vec::from_iter(id.resource().filter(|_| self.last_good.contains_key(id)));
                    let problem =
                        |diagnostic| Problem { balancers: balancers.clone(), resources: resources.clone(), diagnostic };
                    problems.extend(errors.into_iter().map(problem));
                }
            }
        }
        for name in invalid_policies.symmetric_difference(&self.invalid_policies) {
            batch
                .inputs
                .push(Input::InvalidCertificatePolicy(name.clone(), invalid_policies.contains(name).then(String::new)));
        }
        self.invalid_policies = invalid_policies;
        let mut absent: Vec<&LastGood> =
            self.last_good.values().filter(|object| !defined.contains_key(&object.id)).collect();
        for (path, file) in self.files.iter().filter(|(_, file)| !file.manifest.faults.is_empty()) {
            let kept: Vec<_> = absent.extract_if(.., |object| self.root.join(&object.file).starts_with(path)).collect();
            let mut balancers: Vec<ObjectId> =
                kept.iter().filter(|object| object.is_balancer()).map(|object| object.id.clone()).collect();
            let mut resources: Vec<ResourceId> = kept.iter().filter_map(|object| object.id.resource()).collect();
            // Every fault of a file affects the same objects, so only the first lists them.
            let problem = |fault: &Diagnostic| Problem {
                balancers: std::mem::take(&mut balancers),
                resources: std::mem::take(&mut resources),
                diagnostic: fault.clone(),
            };
            problems.extend(file.manifest.faults.iter().map(problem));
        }
        let now = Instant::now();
        self.missing_since = absent
            .iter()
            .map(|object| (object.id.clone(), self.missing_since.get(&object.id).copied().unwrap_or(now)))
            .collect();
        let in_use = self.in_use.lock().unwrap_or_else(PoisonError::into_inner);
        let is_held =
            |id: &ObjectId| id.kind == Kind::Secret && in_use.contains(&ObjectRef::new(&id.namespace, &id.name));
        for id in
            self.missing_since.iter().filter(|(id, since)| is_held(id) && now >= **since + grace).map(|(id, _)| id)
        {
            let message = format!(
                "{id} is no longer in the folder, and is kept because a Service uses it; restore it, or detach it"
            );
            problems.push(Problem {
                balancers: Vec::new(),
                resources: Vec::new(),
                diagnostic: Diagnostic::warning("certificate_in_use", "", message),
            });
        }
        for (id, _) in self.missing_since.extract_if(.., |id, since| now >= *since + grace && !is_held(id)) {
            batch
                .inputs
                .extend(self.last_good.remove(&id).iter().flat_map(LastGood::inputs).map(|input| input.removal()));
            self.copies.put(&id, None);
            batch.origins.push((id, None));
        }
        // Write the copies before they are served, so that a crash can't leave a balancer whose objects are only in a
        // broken file.
        if !batch.inputs.is_empty() {
            self.copies.flush();
        }
        if problems != self.problems {
            self.problems.clone_from(&problems);
            batch.problems = Some(problems);
        }
        batch
    }
}
