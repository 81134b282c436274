//! Reads and changes the refs of one of the user's repositories.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::names::Wanted;
use super::storage::{Refs, Storage};
use crate::confined_git::Git;
use crate::host::Caller;
use crate::planner::{self, GitDirectories, GitSettings};
use crate::workspace::host_store::{self, Sharing};
use crate::workspace::{Error, at};

/// Each message for a reflog takes a run of git. A stash's commit has its message too.
const MAX_MESSAGES: usize = 100;
const MAX_MESSAGE_BYTES: usize = 4096;

pub struct Host<'a> {
    git: &'a Git,
    common: PathBuf,
    stores: Vec<PathBuf>,
    is_reftable: bool,
    pub settings: GitSettings,
    /// As they were when the repository was opened.
    pub refs: Refs,
}

pub enum Edit<'a> {
    Set {
        name: String,
        id: &'a str,
    },
    /// It fails unless the ref has that value.
    Delete {
        name: String,
        id: &'a str,
    },
}

impl<'a> Host<'a> {
    /// `None` if we may not write it.
    pub fn open(
        caller: &Caller,
        git: &'a Git,
        directories: &GitDirectories,
    ) -> Result<Option<Self>, Error> {
        let common = directories.common.clone();
        let written =
            ["", "objects", "objects/pack", "refs", "reftable"].map(|name| common.join(name));
        if written.iter().any(|directory| directory.is_dir() && !host_store::is_ours(directory)) {
            return Ok(None);
        }
        let storage = Storage::read(&common).map_err(at(&common))?;
        let is_reftable = storage.is_reftable();
        let refs = storage.refs(is_reftable).map_err(at(&common))?;
        let stores = planner::object_stores(caller, &common);
        let settings = GitSettings::read(caller, Some(directories));
        Ok(Some(Self { git, common, stores, is_reftable, settings, refs }))
    }

    pub fn create(&self, prefix: &str, wanted: &BTreeMap<String, Wanted>) -> Result<(), Error> {
        let mut by_message: BTreeMap<&[u8], Vec<Edit>> = BTreeMap::new();
        for (name, Wanted { id, message }) in wanted {
            let message = message.as_deref().filter(|message| {
                by_message.len() < MAX_MESSAGES
                    && message.len() <= MAX_MESSAGE_BYTES
                    && !message.contains(&0)
            });
            let edit = Edit::Set { name: format!("{prefix}{name}"), id };
            by_message.entry(message.unwrap_or_default()).or_default().push(edit);
        }
        by_message.iter().try_for_each(|(message, edits)| self.update_refs(edits, message))
    }

    /// Makes all of `edits` or none.
    pub fn update_refs(&self, edits: &[Edit], message: &[u8]) -> Result<(), Error> {
        if edits.is_empty() {
            return Ok(());
        }
        let mut lines = String::new();
        for edit in edits {
            let (verb, name, id) = match edit {
                Edit::Set { name, id } => ("update", name, id),
                Edit::Delete { name, id } => ("delete", name, id),
            };
            self.create_directories(name)?;
            lines += &format!("{verb} {name} {id}\n");
        }
        let message = if message.is_empty() { b"safe-cli: made in a workspace" } else { message };
        let args = ["update-ref", "--stdin", "--no-deref", "--create-reflog", "-m"].map(OsStr::new);
        let mut command = self.git.command(args.into_iter().chain([OsStr::from_bytes(message)]));
        // A submodule's config names its work tree, which this git cannot enter.
        command.env("GIT_DIR", &self.common).env("GIT_WORK_TREE", &self.common);
        command.env("GIT_COMMITTER_NAME", "safe-cli");
        command.env("GIT_COMMITTER_EMAIL", "safe-cli@localhost");
        command.write(&self.common).current_dir(&self.common);
        for store in self.stores.iter().filter(|store| !store.starts_with(&self.common)) {
            command.read(store);
        }
        if let Some(sharing) = self.settings.value("core.sharedrepository") {
            command.setting("core.sharedRepository", sharing);
        }
        command.run(lines.as_bytes())?;
        Ok(())
    }

    /// The directories of a shared repository are setgid, and a confined git cannot make such a one.
    fn create_directories(&self, name: &str) -> Result<(), Error> {
        let sharing = Sharing::of(&self.settings);
        if self.is_reftable || matches!(sharing, Sharing::Umask) {
            return Ok(());
        }
        for mut directory in [self.common.join(name), self.common.join("logs").join(name)] {
            directory.pop();
            sharing.create_directory(&directory).map_err(at(&directory))?;
        }
        Ok(())
    }
}
