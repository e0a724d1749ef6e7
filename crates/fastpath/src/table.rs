//! Access to eBPF maps. aya loads them, but can't read one in batches, or one whose values have another size.

use std::collections::HashMap;
use std::hash::Hash;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use aya::maps::{MapData, MapType};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const LOOKUP: u32 = 1;
const UPDATE: u32 = 2;
const DELETE: u32 = 3;
const LOOKUP_BATCH: u32 = 24;
const ONLY_IF_NEW: u64 = 1;
/// Entries to read with one call. It must exceed the longest chain of a hash bucket.
const BATCH: usize = 1024;

/// Calls bpf(2). `attributes` is the command's member of `union bpf_attr`, as 64-bit words.
#[expect(unsafe_code, reason = "the bpf system call")]
fn bpf(command: u32, attributes: &mut [u64]) -> io::Result<()> {
    // SAFETY: `attributes` is valid for its size. Every pointer in it comes from `RawTable`, which has checked that
    // the buffer has the size that the map reads or writes, and which keeps it borrowed over the call.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), size_of_val(attributes)) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn tolerate(result: io::Result<()>, errno: i32) -> io::Result<bool> {
    result.map(|()| true).or_else(|error| if error.raw_os_error() == Some(errno) { Ok(false) } else { Err(error) })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub key_size: usize,
    /// The size of one value. A per-CPU map has a value of this size for each core.
    pub value_size: usize,
    pub entries: u32,
}

#[derive(Debug)]
pub struct RawTable {
    fd: OwnedFd,
    pub shape: Shape,
    /// How many values an entry has.
    copies: usize,
}

impl RawTable {
    pub fn new(map: &MapData) -> io::Result<Self> {
        let info = map.info().map_err(io::Error::other)?;
        let shape =
            Shape { key_size: info.key_size() as _, value_size: info.value_size() as _, entries: info.max_entries() };
        let copies = match info.map_type().map_err(io::Error::other)? {
            MapType::PerCpuHash if shape.value_size.is_multiple_of(8) => {
                aya::util::nr_cpus().map_err(|(_, error)| error)?
            }
            MapType::Hash | MapType::LruHash | MapType::Array | MapType::LpmTrie | MapType::SockHash => 1,
            other => return Err(io::Error::other(format!("a map is of the kind {other:?}"))),
        };
        Ok(Self { fd: map.fd().as_fd().try_clone_to_owned()?, shape, copies })
    }

    fn entry_size(&self) -> usize {
        self.shape.value_size * self.copies
    }

    fn call(&self, command: u32, key: &[u8], value: &mut [u8], flags: u64) -> io::Result<()> {
        let value_size = if command == DELETE { 0 } else { self.entry_size() };
        if (key.len(), value.len()) != (self.shape.key_size, value_size) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let value = if command == DELETE { 0 } else { value.as_mut_ptr().expose_provenance() };
        bpf(command, &mut [self.fd.as_raw_fd() as u64, key.as_ptr().expose_provenance() as u64, value as u64, flags])
    }

    /// Calls `visit` with the keys and the values of each batch. An entry that is there throughout is seen once.
    fn scan(&self, mut visit: impl FnMut(&[u8], &[u8])) -> io::Result<()> {
        let (mut keys, mut values) = (vec![0; BATCH * self.shape.key_size], vec![0; BATCH * self.entry_size()]);
        // A hash map's position is the number of a bucket. Other kinds would use a key.
        let mut position = vec![0u8; self.shape.key_size.max(8)];
        let address = |buffer: &mut [u8]| buffer.as_mut_ptr().expose_provenance() as u64;
        let mut is_first = true;
        loop {
            let (next, count_and_fd) = (address(&mut position), (self.fd.as_raw_fd() as u64) << 32 | BATCH as u64);
            let from = if std::mem::take(&mut is_first) { 0 } else { next };
            let mut attributes = [from, next, address(&mut keys), address(&mut values), count_and_fd, 0, 0];
            let has_more = tolerate(bpf(LOOKUP_BATCH, &mut attributes), libc::ENOENT)?;
            let count = attributes[4] as u32 as usize;
            visit(&keys[..count * self.shape.key_size], &values[..count * self.entry_size()]);
            if !has_more {
                return Ok(());
            }
        }
    }

    /// Copies the entries of a map of another shape, and returns how many were lost. Values are truncated or padded
    /// with zeroes.
    pub fn copy_from(&self, old: &Self, overwrite: bool) -> io::Result<usize> {
        let (mut lost, mut entry) = (0, vec![0; self.entry_size()]);
        let common = self.shape.value_size.min(old.shape.value_size);
        old.scan(|keys, values| {
            for (key, value) in keys.chunks(old.shape.key_size).zip(values.chunks(old.entry_size())) {
                for (new, old) in entry.chunks_mut(self.shape.value_size).zip(value.chunks(old.shape.value_size)) {
                    new[..common].copy_from_slice(&old[..common]);
                }
                let written = self.call(UPDATE, key, &mut entry, if overwrite { 0 } else { ONLY_IF_NEW });
                lost += usize::from(tolerate(written, libc::EEXIST).is_err());
            }
        })?;
        Ok(lost)
    }

    pub fn count(&self) -> io::Result<usize> {
        let mut count = 0;
        self.scan(|keys, _| count += keys.len() / self.shape.key_size).map(|()| count)
    }

    pub fn clear(&self) -> io::Result<()> {
        self.scan(|keys, _| keys.chunks(self.shape.key_size).for_each(|key| _ = self.call(DELETE, key, &mut [], 0)))
    }
}

pub trait Plain: FromBytes + IntoBytes + Immutable + Copy + Eq + Hash {}
impl<T: FromBytes + IntoBytes + Immutable + Copy + Eq + Hash> Plain for T {}

#[derive(Debug)]
pub struct Table<K, V> {
    raw: RawTable,
    entries: PhantomData<fn(K, V)>,
}

impl<K: Plain, V: Plain> Table<K, V> {
    pub fn new(map: &MapData) -> io::Result<Self> {
        let raw = RawTable::new(map)?;
        if (raw.shape.key_size, raw.shape.value_size) != (size_of::<K>(), size_of::<V>()) {
            return Err(io::Error::other(format!("the map of {} has other sizes", std::any::type_name::<V>())));
        }
        Ok(Self { raw, entries: PhantomData })
    }

    /// The entry's value, or one for each core; none if there is no entry.
    pub fn get(&self, key: &K) -> Vec<V> {
        let mut values = vec![V::new_zeroed(); self.raw.copies];
        self.raw.call(LOOKUP, key.as_bytes(), values.as_mut_bytes(), 0).map_or_else(|_| Vec::new(), |()| values)
    }

    pub fn put(&self, key: &K, mut value: V) -> io::Result<()> {
        self.raw.call(UPDATE, key.as_bytes(), value.as_mut_bytes(), 0)
    }

    /// Adds an entry of zeroes, unless there is one.
    pub fn ensure(&self, key: &K) -> io::Result<()> {
        let written = self.raw.call(UPDATE, key.as_bytes(), &mut vec![0; self.raw.entry_size()], ONLY_IF_NEW);
        tolerate(written, libc::EEXIST).map(drop)
    }

    /// Removes an entry. The error is ignored, since removal fails only if the entry isn't there.
    pub fn remove(&self, key: &K) {
        let _ = self.raw.call(DELETE, key.as_bytes(), &mut [], 0);
    }

    /// Calls `visit` with each batch of entries, and with the first core's values.
    pub fn scan(&self, mut visit: impl FnMut(&mut dyn Iterator<Item = (K, V)>)) -> io::Result<()> {
        self.raw.scan(|keys, values| {
            let entry = |(key, value)| Some((K::read_from_bytes(key).ok()?, V::read_from_prefix(value).ok()?.0));
            visit(&mut keys.chunks(size_of::<K>()).zip(values.chunks(self.raw.entry_size())).filter_map(entry));
        })
    }

    /// Writes the entries of `wanted` that differ from `written`, and records them in `written`.
    pub fn put_changed(&self, written: &mut HashMap<K, V>, wanted: &HashMap<K, V>) -> io::Result<()> {
        for (key, value) in wanted {
            if written.get(key) != Some(value) {
                self.put(key, *value)?;
                written.insert(*key, *value);
            }
        }
        Ok(())
    }

    /// Removes the entries that are in `written` but not in `wanted`, and returns them.
    pub fn remove_others<W>(&self, written: &mut HashMap<K, W>, wanted: &HashMap<K, V>) -> Vec<(K, W)> {
        written.extract_if(|key, _| !wanted.contains_key(key)).inspect(|(key, _)| self.remove(key)).collect()
    }
}
