//! Brings the branches, tags and stashes that a command made to the user's repository, beneath
//! `refs/safe-cli/ID/`. No other ref of the user's moves.

mod host;
mod names;
mod objects;
mod reftable;
mod storage;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::host::{Edit, Host};
use self::names::EARLIER;
use self::objects::Objects;
use self::storage::{Refs, Storage};
use super::host_store::Sharing;
use super::record::{Change, Class, Ref, percent_encoded};
use super::store::Kept;
use super::{Error, at, lfs};
use crate::confined_git::Git;
use crate::host::Caller;
use crate::planner::GitDirectories;
use crate::text::quoted;

/// The file that a snapshot's directory has.
const SNAPSHOT: &str = "refs";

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
    let mut edits = Vec::new();
    for id in orphans {
        edits.push(Edit::Set { name: format!("{prefix}{EARLIER}/{id}"), id });
        recorded.insert(format!("{EARLIER}/{id}"), id.into());
    }
    // These are in the way of new names, which git cannot create in the same transaction.
    for name in replaced.keys().filter(|name| !wanted.contains_key(*name)) {
        let name = format!("{prefix}{name}");
        edits.extend(host.refs.values.get(name.as_bytes()).map(|id| Edit::Delete { name, id }));
    }
    host.update_refs(&edits, b"")?;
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
/// Returns those that it removed.
pub fn delete<'a>(caller: &Caller, git: &Git, kept: &'a Kept) -> Result<Vec<&'a Ref>, Error> {
    let mut deleted = Vec::new();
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
        let edits =
            unmoved.clone().map(|one| Edit::Delete { name: one.name.clone(), id: &one.object });
        host.update_refs(&edits.collect::<Vec<_>>(), b"")?;
        deleted.extend(unmoved);
    }
    Ok(deleted)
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
