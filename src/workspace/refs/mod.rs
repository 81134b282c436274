//! Brings the branches, tags and stashes that a command made to the user's repository, beneath
//! `refs/safe-cli/ID/`. No other ref of the user's moves.

mod names;
mod objects;
mod reftable;
mod storage;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::names::{EARLIER, Wanted};
use self::objects::Objects;
use self::storage::{Refs, Storage};
use super::host_store::{self, Sharing};
use super::record::{Change, Class, Ref, percent_encoded};
use super::store::Kept;
use super::{Error, at, lfs};
use crate::confined_git::Git;
use crate::host::Caller;
use crate::resolve::{self, GitDirectories, GitSettings};
use crate::text::quoted;

/// The file that a snapshot's directory has.
const SNAPSHOT: &str = "refs";
/// Each message for a reflog takes a run of git. A stash's commit has its message too.
const MAX_MESSAGES: usize = 100;
const MAX_MESSAGE_BYTES: usize = 4096;

/// The repository, a submodule or a nested repository, as it was before a run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Repository {
    /// From the repository's top.
    #[serde(with = "percent_encoded")]
    pub work_tree: PathBuf,
    /// The user's git directory.
    #[serde(with = "percent_encoded")]
    pub own: PathBuf,
    /// The directory that it shares with linked worktrees.
    #[serde(with = "percent_encoded")]
    pub common: PathBuf,
    pub is_sha256: bool,
    /// The [`snapshot`] of `own`.
    #[serde(with = "percent_encoded")]
    pub own_before: PathBuf,
    #[serde(with = "percent_encoded")]
    pub common_before: PathBuf,
}

/// Saves the files that hold refs in the directory `to`.
pub fn snapshot(git_directory_copy: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    Storage::read(git_directory_copy)?.save(&to.join(SNAPSHOT))
}

/// Brings back what differs between the snapshot and the pending changes, and notes it in the record.
/// It can be done again at any point. Returns a sentence if the user must be told something.
pub fn import(
    git: &Git,
    kept: &mut Kept,
    repository: &Repository,
) -> Result<Option<String>, Error> {
    if repository.ref_changes(kept).next().is_none() {
        return Ok(None);
    }
    let top: PathBuf = kept.record.repository.iter().chain(&repository.work_tree).collect();
    let stay = format!("the commits made in {} stay in the workspace {}", quoted(&top), kept.id);
    match try_import(&Caller::current(), git, kept, repository) {
        Ok(true) => Ok(None),
        Ok(false) => Ok(Some(format!("{stay}, since the repository is not yours to write"))),
        Err(error) => Err(Error(format!("{stay}, since bringing them back failed: {error}"))),
    }
}

/// False if there is something to import, and we may not write the repository.
fn try_import(
    caller: &Caller,
    git: &Git,
    kept: &mut Kept,
    repository: &Repository,
) -> Result<bool, Error> {
    // A linked worktree inside its own repository comes back with that.
    let is_nested = !repository.work_tree.as_os_str().is_empty();
    let top = GitDirectories::at(caller, &kept.record.repository);
    if is_nested && top.is_some_and(|top| top.common == repository.common) {
        return Ok(true);
    }
    let prefix = format!("refs/safe-cli/{}/", kept.id);
    let is_here = |one: &Ref| one.work_tree == repository.work_tree;
    let short = |one: &Ref| Some((one.name.strip_prefix(&prefix)?.into(), one.object.clone()));
    let mut recorded: BTreeMap<String, String> =
        kept.record.refs.iter().filter(|one| is_here(one)).filter_map(short).collect();
    let (before, after) = repository.refs(kept).map_err(at(&repository.common))?;
    let wanted = names::changed(repository, &before, &after, &recorded)?;
    if wanted.is_empty() {
        return Ok(true);
    }
    let Some(host) = Host::open(caller, git, &repository.directories())? else { return Ok(false) };

    let objects = Objects::new(caller, git, kept, repository);
    let tips = wanted.values().map(|wanted| &*wanted.id).collect();
    let known = host.refs.values.values().map(String::as_str).filter(|id| repository.is_id(id));
    let pack = objects.check(kept, &tips, &known.collect())?;
    lfs::Store::new(caller, &host.settings, &repository.common).import(kept)?;
    if let Some(pack) = pack {
        objects.install(&pack, Sharing::of(&host.settings))?;
    }

    // What a ref had before stays reachable, under a second name if need be.
    let (replaced, stay): (BTreeMap<_, _>, _) = recorded
        .into_iter()
        .partition(|(name, _)| wanted.contains_key(name) || names::collides(name, &wanted));
    recorded = stay;
    let tips = recorded.values().map(String::as_str).chain(tips).collect();
    let orphans = objects.unreachable(&replaced.values().map(String::as_str).collect(), &tips)?;
    let mut first = String::new();
    for id in orphans {
        first += &format!("update {prefix}{EARLIER}/{id} {id}\n");
        recorded.insert(format!("{EARLIER}/{id}"), id.into());
    }
    for name in replaced.keys().filter(|name| !wanted.contains_key(*name)) {
        if host.refs.values.contains_key(format!("{prefix}{name}").as_bytes()) {
            first += &format!("delete {prefix}{name}\n");
        }
    }
    host.update_refs(&first, b"")?;
    host.create(&prefix, &wanted)?;

    recorded.extend(wanted.into_iter().map(|(name, wanted)| (name, wanted.id)));
    kept.record.refs.retain(|one| !is_here(one));
    kept.record.refs.extend(recorded.into_iter().map(|(name, object)| Ref {
        work_tree: repository.work_tree.clone(),
        name: format!("{prefix}{name}"),
        object,
    }));
    Ok(true)
}

/// Removes the refs that the record names, but for those that the user has moved since.
pub fn delete(caller: &Caller, git: &Git, kept: &Kept) -> Result<(), Error> {
    let work_trees: BTreeSet<_> = kept.record.refs.iter().map(|one| &one.work_tree).collect();
    for work_tree in work_trees {
        let top = kept.record.repository.join(work_tree);
        let Some(directories) = GitDirectories::at(caller, &top) else { continue };
        let host = Host::open(caller, git, &directories)?.ok_or_else(|| {
            let top = quoted(&top);
            Error(format!("cannot remove the workspace's refs: {top} is not yours to write"))
        })?;
        let refs = kept.record.refs.iter().filter(|one| one.work_tree == *work_tree);
        let unmoved =
            refs.filter(|one| host.refs.values.get(one.name.as_bytes()) == Some(&one.object));
        let lines: String =
            unmoved.map(|one| format!("delete {} {}\n", one.name, one.object)).collect();
        host.update_refs(&lines, b"")?;
    }
    Ok(())
}

impl Repository {
    fn directories(&self) -> GitDirectories {
        let (own, common) = (self.own.clone(), self.common.clone());
        GitDirectories { own, common, is_sha256: self.is_sha256, excludes: None }
    }

    fn id_digits(&self) -> usize {
        if self.is_sha256 { 64 } else { 40 }
    }

    /// Git reads an id of zeros as the order to delete a ref.
    fn is_id(&self, text: &str) -> bool {
        text.len() == self.id_digits()
            && text.bytes().all(|digit| digit.is_ascii_hexdigit())
            && text.bytes().any(|digit| digit != b'0')
    }

    /// Git's name for the work tree, if it is a linked one.
    fn linked_name(&self) -> Option<&OsStr> {
        self.own.file_name().filter(|_| self.own != self.common)
    }

    /// The pending changes to files that hold refs, each with its path in the common directory.
    fn ref_changes<'a>(&'a self, kept: &'a Kept) -> impl Iterator<Item = (PathBuf, &'a Change)> {
        let changes = kept.record.pending.iter().filter(|change| change.class == Class::Git);
        changes.filter_map(|change| {
            let path = kept.record.repository.join(&change.path);
            let name = match (self.linked_name(), path.strip_prefix(&self.own)) {
                (Some(linked), Ok(rest)) => Path::new("worktrees").join(linked).join(rest),
                _ => path.strip_prefix(&self.common).ok()?.into(),
            };
            storage::holds_refs(&name).then_some((name, change))
        })
    }

    /// The refs of the copy before and after the run.
    fn refs(&self, kept: &Kept) -> io::Result<(Refs, Refs)> {
        let mut storage = Storage::load(&self.common_before.join(SNAPSHOT))?;
        if let Some(linked) = self.linked_name() {
            let own = Storage::load(&self.own_before.join(SNAPSHOT))?;
            storage.mount(&Path::new("worktrees").join(linked), own);
        }
        let before = storage.refs(storage.is_reftable())?;
        let was_reftable = storage.is_reftable();
        for (name, change) in self.ref_changes(kept) {
            match change.new.filter(|new| !new.is_link()).and_then(|new| new.file) {
                Some(number) => storage.insert(name, &kept.file(number))?,
                None => storage.remove(&name),
            }
        }
        Ok((before, storage.refs(was_reftable)?))
    }
}

/// One of the user's repositories, as it is now.
struct Host<'a> {
    git: &'a Git,
    common: PathBuf,
    stores: Vec<PathBuf>,
    settings: GitSettings,
    refs: Refs,
}

impl<'a> Host<'a> {
    /// `None` if we may not write it.
    fn open(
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
        let refs = storage.refs(storage.is_reftable()).map_err(at(&common))?;
        let (stores, settings) =
            (resolve::object_stores(caller, &common), GitSettings::read(caller, Some(directories)));
        Ok(Some(Self { git, common, stores, settings, refs }))
    }

    fn create(&self, prefix: &str, wanted: &BTreeMap<String, Wanted>) -> Result<(), Error> {
        let mut by_message: BTreeMap<&[u8], String> = BTreeMap::new();
        for (name, Wanted { id, message }) in wanted {
            let message = message.as_deref().filter(|message| {
                by_message.len() < MAX_MESSAGES
                    && message.len() <= MAX_MESSAGE_BYTES
                    && !message.contains(&0)
            });
            *by_message.entry(message.unwrap_or_default()).or_default() +=
                &format!("update {prefix}{name} {id}\n");
        }
        by_message.iter().try_for_each(|(message, lines)| self.update_refs(lines, message))
    }

    /// Runs the `lines` of `git update-ref --stdin` as one transaction.
    fn update_refs(&self, lines: &str, message: &[u8]) -> Result<(), Error> {
        if lines.is_empty() {
            return Ok(());
        }
        let message = if message.is_empty() { b"safe-cli: made in a workspace" } else { message };
        let args = ["update-ref", "--stdin", "--no-deref", "--create-reflog", "-m"].map(OsStr::new);
        let mut command = self.git.command(args.into_iter().chain([OsStr::from_bytes(message)]));
        // A submodule's config names its work tree, which this git cannot enter.
        command.env("GIT_DIR", &self.common).env("GIT_WORK_TREE", &self.common);
        command
            .env("GIT_COMMITTER_NAME", "safe-cli")
            .env("GIT_COMMITTER_EMAIL", "safe-cli@localhost");
        command.write(&self.common).current_dir(&self.common);
        for store in &self.stores {
            command.read(store);
        }
        if let Some(sharing) = self.settings.value("core.sharedrepository") {
            command.setting("core.sharedRepository", sharing);
        }
        command.run(lines.as_bytes())?;
        Ok(())
    }
}
