//! A folder's vault: a file for each entry, which only its owner can read.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use loadline_model::{Change, Input, OrderDetails, VaultEntry};

use super::{StateDir, StateError, make_private_dir, replace};
use crate::vault_entry::{self, Whole};

#[derive(Clone, Debug)]
pub struct VaultDir(PathBuf);

impl StateDir {
    /// Returns the vault with what is in it, without the details of its orders.
    pub fn vault(&self) -> Result<(VaultDir, Vec<Change>), StateError> {
        let (vault, inputs) = self.whole_vault()?;
        Ok((vault, inputs.iter().filter_map(Input::change).cloned().collect()))
    }

    /// Returns the vault with what is in it.
    pub fn whole_vault(&self) -> Result<(VaultDir, Vec<Input>), StateError> {
        let vault = VaultDir(self.path.join("vault"));
        let unusable = |cause| StateError::Unusable { path: vault.0.clone(), cause };
        make_private_dir(&vault.0).map_err(unusable)?;
        let mut inputs = Vec::new();
        for entry in fs::read_dir(&vault.0).map_err(unusable)? {
            if let Some(name) =
                entry.map_err(unusable)?.file_name().to_str().and_then(|name| name.strip_suffix(".json"))
            {
                inputs.extend(vault_entry::inputs(name, vault.get(name)?));
            }
        }
        Ok((vault, inputs))
    }
}

impl VaultDir {
    /// If its folder has been deleted, this makes it anew with `entries`.
    pub fn restore(
        &self,
        entries: &BTreeMap<String, VaultEntry>,
        details: &BTreeMap<String, OrderDetails>,
    ) -> io::Result<()> {
        if self.0.exists() {
            return Ok(());
        }
        make_private_dir(&self.0)?;
        let whole = |name, kept: &VaultEntry| (kept.clone(), details.get(name).cloned().unwrap_or_default());
        entries.iter().try_for_each(|(name, kept)| self.put_whole(name, Some(&whole(name, kept))))
    }

    pub fn get(&self, name: &str) -> Result<Option<Whole>, StateError> {
        let path = self.0.join(format!("{name}.json"));
        match fs::read(&path).map(|bytes| vault_entry::decode(&bytes)) {
            Ok(Ok(whole)) => Ok(Some(whole)),
            Ok(Err(error)) => Err(StateError::DamagedEntry { path, cause: error.to_string() }),
            // A folder that has been deleted is about to be restored, and must not pass for an empty one.
            Err(error) if error.kind() == ErrorKind::NotFound && self.0.exists() => Ok(None),
            Err(cause) => Err(StateError::Unusable { path: self.0.clone(), cause }),
        }
    }

    /// `None` removes the entry.
    pub fn put(&self, name: &str, kept: Option<&VaultEntry>) -> io::Result<()> {
        self.put_whole(name, kept.map(|kept| (kept.clone(), OrderDetails::default())).as_ref())
    }

    pub fn put_whole(&self, name: &str, whole: Option<&Whole>) -> io::Result<()> {
        let path = self.0.join(format!("{name}.json"));
        match whole {
            Some((kept, details)) => replace(&path, &vault_entry::encode(kept, details))?,
            None => fs::remove_file(path)
                .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?,
        }
        File::open(&self.0)?.sync_all()
    }
}
