//! A folder of small JSON documents, written in the background. It holds copies of a source's data,
//! for a start while the source is unreachable or broken.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use loadline_model::{hash_bytes, shortened};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{StateDir, StateError, make_private_dir, replace};

/// The pause between two rounds of writes, so that a busy Service costs the disk little. It also follows a failure.
const WRITE_PAUSE: Duration = Duration::from_millis(200);
/// The longest wait in `flush`. Writing thousands of objects after the first read takes longer, and traffic shouldn't
/// wait for that.
const MAX_FLUSH: Duration = Duration::from_secs(2);

/// A cache of documents on the disk. Dropping it waits for the last writes.
#[derive(Debug)]
pub struct DiskCache<T> {
    dir: PathBuf,
    queue: Arc<(Mutex<Queue>, Condvar)>,
    writer: Option<JoinHandle<()>>,
    documents: PhantomData<fn(T)>,
}

/// Only the latest content of each file waits; `None` removes it.
type Writes = BTreeMap<PathBuf, Option<Content>>;

/// Gives a file's bytes, on the writer's thread.
struct Content(Box<dyn Fn() -> Option<Vec<u8>> + Send>);

impl std::fmt::Debug for Content {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Content")
    }
}

#[derive(Debug, Default)]
struct Queue {
    writes: Writes,
    /// True while a caller waits for the writes. The writer clears it once they are made.
    awaited: bool,
    closed: bool,
}

impl StateDir {
    /// Returns the cache with its documents. A damaged document is reported and set aside.
    pub fn open_cache<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<(DiskCache<T>, Vec<T>), StateError> {
        let dir = self.path.join(name);
        let unusable = |cause| StateError::Unusable { path: dir.clone(), cause };
        make_private_dir(&dir).map_err(unusable)?;
        let mut documents = Vec::new();
        for entry in fs::read_dir(&dir).map_err(unusable)? {
            let path = entry.map_err(unusable)?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                match serde_json::from_slice(&fs::read(&path).map_err(unusable)?) {
                    Ok(document) => documents.push(document),
                    Err(error) => {
                        let aside = path.with_extension("damaged");
                        // Leave out the error's text, which can quote a secret.
                        tracing::error!(
                            "{} is damaged at line {}; it is kept as {}",
                            path.display(),
                            error.line(),
                            aside.display()
                        );
                        fs::rename(&path, aside).map_err(unusable)?;
                    }
                }
            }
        }
        let queue = Arc::<(Mutex<Queue>, Condvar)>::default();
        let (writer_dir, writer_queue) = (dir.clone(), Arc::clone(&queue));
        let writer = std::thread::Builder::new()
            .name("disk-cache".into())
            .spawn(move || keep_writing(&writer_dir, &writer_queue));
        Ok((DiskCache { writer: Some(writer.map_err(unusable)?), dir, queue, documents: PhantomData }, documents))
    }

    pub fn remove_cache(&self, name: &str) -> io::Result<()> {
        let dir = self.path.join(name);
        if dir.exists() { fs::remove_dir_all(dir) } else { Ok(()) }
    }
}

impl<T: Serialize> DiskCache<T> {
    /// `None` removes the document.
    pub fn put(&self, name: &str, document: Option<&T>) {
        let bytes = document.and_then(|document| serde_json::to_vec(document).ok());
        self.enqueue(name, bytes.map(|bytes| Content(Box::new(move || Some(bytes.clone())))));
    }

    /// Leaves it to the writer's thread to make the document, which it does only if no newer one has come by then.
    pub fn put_lazily(&self, name: &str, document: impl Fn() -> T + Send + 'static) {
        self.enqueue(name, Some(Content(Box::new(move || serde_json::to_vec(&document()).ok()))));
    }

    fn enqueue(&self, name: &str, content: Option<Content>) {
        let readable: String = shortened(name, 100).replace(|character: char| !character.is_ascii_alphanumeric(), "-");
        let path = self.dir.join(format!("{readable}-{:016x}.json", hash_bytes(name.as_bytes())));
        locked(&self.queue.0).writes.insert(path, content);
        self.queue.1.notify_all();
    }
}

impl<T> DiskCache<T> {
    /// Whether the cache's folder had been deleted. It is then made again, and the caller must put every document
    /// again.
    pub fn was_lost(&self) -> bool {
        !self.dir.exists() && self.dir.parent().is_some_and(Path::exists) && make_private_dir(&self.dir).is_ok()
    }

    /// Waits, for a bounded time, until all that was put is on the disk.
    pub fn flush(&self) {
        let mut queue = locked(&self.queue.0);
        queue.awaited = true;
        self.queue.1.notify_all();
        drop(self.queue.1.wait_timeout_while(queue, MAX_FLUSH, |queue| queue.awaited));
    }
}

impl<T> Drop for DiskCache<T> {
    fn drop(&mut self) {
        locked(&self.queue.0).closed = true;
        self.queue.1.notify_all();
        self.writer.take().map(JoinHandle::join);
    }
}

fn keep_writing(dir: &Path, (queue, wake): &(Mutex<Queue>, Condvar)) {
    let mut failing = false;
    loop {
        let idle = |queue: &mut Queue| queue.writes.is_empty() && !queue.closed && !queue.awaited;
        let mut waiting = wake.wait_while(locked(queue), idle).unwrap_or_else(PoisonError::into_inner);
        let (writes, awaited, closed) = (std::mem::take(&mut waiting.writes), waiting.awaited, waiting.closed);
        drop(waiting);
        let result = write_all(dir, &writes);
        if let Err(error) = &result {
            if !failing {
                tracing::error!("cannot write to {}, and will go on trying: {error}", dir.display());
            }
            let newer = &mut locked(queue).writes;
            writes.into_iter().for_each(|(path, content)| _ = newer.entry(path).or_insert(content));
        }
        failing = result.is_err();
        if closed {
            return;
        }
        let mut resting = locked(queue);
        resting.awaited &= !awaited;
        wake.notify_all();
        drop(wake.wait_timeout_while(resting, WRITE_PAUSE, |queue| !queue.closed && !queue.awaited));
    }
}

fn write_all(dir: &Path, writes: &Writes) -> io::Result<()> {
    for (path, content) in writes {
        match content.as_ref().and_then(|Content(bytes)| bytes()) {
            Some(bytes) => replace(path, &bytes)?,
            None if path.exists() => fs::remove_file(path)?,
            None => {}
        }
    }
    File::open(dir)?.sync_all()
}

fn locked(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    queue.lock().unwrap_or_else(PoisonError::into_inner)
}
