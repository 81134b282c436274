//! Refuses a deny that git defeats: `git show` prints any file that the object store has.
//!
//! The search goes by the objects and not by the refs. So it covers every branch, stash, reflog and
//! linked worktree, and also the commits that nothing refers to any more.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ring::digest;
use sha2::{Digest, Sha256};

use super::GitDirectories;
use super::objects::{self, ObjectFile};
use crate::confined_git::Git;
use crate::host::{self, Caller, Resolved};
use crate::planner::Tree;
use crate::policy::Origin;

/// The origin of the denies that hide a workspace's secrets. Nobody asked for those by name, so
/// they do not stop a run.
pub const HIDDEN_SECRET: Origin = Origin::Flag("\"hide_secrets\"");

/// The mode of a submodule in the index.
const GITLINK: u32 = 0o160_000;
/// A larger file is looked for by its path alone, since every launch would have to hash it.
const MAX_HASHED_BYTES: u64 = 1 << 20;
/// This bounds the memory that the questions and answers of one git process take.
const QUERIES_PER_RUN: usize = 500_000;
const CACHE_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error(
        "{origin}: git has a copy of {}, which the command could read from {}; deny that directory too, remove the copy from git's history, or drop this deny",
        path.display(), directory.display()
    )]
    Readable { origin: Origin, path: PathBuf, directory: PathBuf },
    #[error(
        "{origin}: cannot tell whether {} has a copy of {}: {cause}; repair that, or deny that directory too",
        directory.display(), path.display()
    )]
    Unknown { origin: Origin, path: PathBuf, directory: PathBuf, cause: String },
}

#[derive(Clone, Copy)]
struct Deny<'a> {
    origin: &'a Origin,
    found: &'a Resolved,
}

/// A repository's denied paths, by their names from its top. The empty name is the top itself.
type Denies<'a> = BTreeMap<&'a Path, Deny<'a>>;

/// `denied` are all the denied paths, granted or not, each with its rule. `tree` has their masks.
pub(in crate::planner) fn check_history(
    caller: &Caller,
    denied: &[(&Origin, &Resolved)],
    tree: &Tree,
) -> Result<(), HistoryError> {
    // Every repository above a path counts, as a submodule may once have been a plain directory.
    let mut by_root: BTreeMap<PathBuf, Denies> = BTreeMap::new();
    for &(origin, found) in denied.iter().filter(|(origin, _)| **origin != HIDDEN_SECRET) {
        for root in found.path.ancestors() {
            let name = found.path.strip_prefix(root).expect("it is an ancestor");
            if name.starts_with(".git") {
                break;
            }
            if caller.existing(&root.join(".git")).is_some() {
                by_root.entry(root.into()).or_default().insert(name, Deny { origin, found });
            }
        }
    }
    by_root.iter().try_for_each(|(root, denies)| check_repository(caller, root, denies, tree))
}

fn check_repository(
    caller: &Caller,
    root: &Path,
    denies: &Denies,
    tree: &Tree,
) -> Result<(), HistoryError> {
    let Some(git) = GitDirectories::at(caller, root) else { return Ok(()) };
    let stores = objects::object_stores(caller, &git.common);
    let is_readable = |store: &Path| tree.host(store).is_some() || tree.has_grant_beneath(store);
    let readable: Vec<_> = stores.iter().filter(|store| is_readable(store)).collect();
    if readable.is_empty() && !is_readable(&git.common.join("modules")) {
        return Ok(());
    }

    let index: Vec<_> = git.tracked().collect();
    for (name, _) in index.iter().filter(|(_, is_submodule)| *is_submodule) {
        // A submodule in a denied directory keeps its objects elsewhere.
        if let Some(denied) = denied_above(denies, name)
            && let Some(submodule) = caller.existing(&root.join(name))
            && submodule.path.starts_with(root)
            && submodule.path != root
        {
            let whole = Denies::from([(Path::new(""), denies[denied])]);
            check_repository(caller, &submodule.path, &whole, tree)?;
        }
    }

    let search = Search { caller, tree, root, git: &git, stores: &stores, index: &index, denies };
    for store in readable {
        let directory = store.parent().unwrap_or(store).into();
        let blame = |deny: &Deny| (deny.origin.clone(), deny.found.path.clone());
        match search.find_copy(store) {
            Ok(None) => {}
            Ok(Some(name)) => {
                let (origin, path) = blame(&denies[name]);
                return Err(HistoryError::Readable { origin, path, directory });
            }
            Err(error) => {
                let (origin, path) = blame(denies.values().next().expect("there is a deny"));
                let cause = host::describe(&error);
                return Err(HistoryError::Unknown { origin, path, directory, cause });
            }
        }
    }
    Ok(())
}

/// The denied name that is `name` or a directory above it.
fn denied_above<'a>(denies: &Denies<'a>, name: &Path) -> Option<&'a Path> {
    name.ancestors().find_map(|above| Some(*denies.get_key_value(above)?.0))
}

struct Search<'a> {
    caller: &'a Caller,
    tree: &'a Tree,
    root: &'a Path,
    git: &'a GitDirectories,
    stores: &'a [PathBuf],
    /// Each tracked name, and whether it is a submodule.
    index: &'a [(PathBuf, bool)],
    denies: &'a Denies<'a>,
}

impl<'a> Search<'a> {
    /// Returns a denied name of which `store` has a copy. The cheapest tests come first.
    fn find_copy(&self, store: &Path) -> io::Result<Option<&'a Path>> {
        if let Some(name) = self.find_staged() {
            return Ok(Some(name));
        }
        let files = objects::list(store)?;
        if let Some(name) = self.find_same_contents(&files)? {
            return Ok(Some(name));
        }

        let cache = Cache::open(self.caller, store, self.denies);
        let text = cache.read();
        let searched: HashSet<_> = text.split(|&byte| byte == b'\n').collect();
        let mut new: Vec<_> = files.iter().filter(|file| !searched.contains(file.name())).collect();
        if new.is_empty() {
            return Ok(None);
        }
        // A partial clone fetches the files of commits that it had already.
        if new.iter().any(|file| file.is_from_promisor()) {
            new = files.iter().collect();
        }
        let found = self.find_committed(&new)?;
        if found.is_none() {
            // Without the cache the next launch is slower, and gives the same answer.
            let _ = cache.write(&files);
        }
        Ok(found)
    }

    /// Looks in the index of every worktree.
    fn find_staged(&self) -> Option<&'a Path> {
        let linked =
            fs::read_dir(self.git.common.join("worktrees")).into_iter().flatten().flatten();
        let others = linked.map(|entry| entry.path()).chain([self.git.common.clone()]);
        let others: Vec<_> = others
            .filter(|own| *own != self.git.own)
            .flat_map(|own| super::index::read(&own, self.hash_bytes()))
            .filter(|(_, mode)| *mode != GITLINK)
            .map(|(name, _)| (PathBuf::from(OsStr::from_bytes(&name)), false))
            .collect();
        let mut files = self.index.iter().chain(&others).filter(|(_, is_submodule)| !is_submodule);
        files.find_map(|(name, _)| denied_above(self.denies, name))
    }

    /// Finds a file that was committed under another name, or was staged and then unstaged.
    fn find_same_contents(&self, files: &[ObjectFile]) -> io::Result<Option<&'a Path>> {
        for (name, deny) in self.denies {
            let Some(contents) = read_small(&deny.found.path) else { continue };
            let id = blob_id(&contents, self.git.is_sha256);
            for file in files {
                if file.contains(&id)? && !self.is_tracked_elsewhere(&contents) {
                    return Ok(Some(name));
                }
            }
        }
        Ok(None)
    }

    /// An `.env` that is still the same as the tracked `.env.example` has no secret to give away.
    fn is_tracked_elsewhere(&self, contents: &[u8]) -> bool {
        self.index.iter().map(|(name, _)| self.root.join(name)).any(|path| {
            path.symlink_metadata().is_ok_and(|metadata| metadata.len() == contents.len() as u64)
                && read_small(&path).is_some_and(|other| other == contents)
        })
    }

    /// Finds a denied name in any commit that `files` have.
    fn find_committed(&self, files: &[&ObjectFile]) -> io::Result<Option<&'a Path>> {
        let mut ids = Vec::new();
        for file in files {
            ids.push(file.ids(self.hash_bytes())?);
        }
        let mut commits = Vec::new();
        self.look_up(ids.into_iter().flatten().map(|id| ((), id.into())), |(), id, kind| {
            if kind == "commit" {
                commits.push(id.to_owned());
            }
        })?;
        if self.denies.contains_key(Path::new("")) {
            return Ok((!commits.is_empty()).then_some(Path::new("")));
        }

        // Each round goes one directory deeper, and visits each version of a directory once.
        let mut versions = BTreeMap::from([(Path::new(""), commits)]);
        let mut found = None;
        while found.is_none() && !versions.is_empty() {
            let children = self.denies.keys().flat_map(|name| name.ancestors());
            let children: BTreeSet<_> = children
                .filter(|child| child.parent().is_some_and(|parent| versions.contains_key(parent)))
                .collect();
            let queries = versions.iter().flat_map(|(parent, ids)| {
                let children = children.iter().filter(|child| child.parent() == Some(parent));
                let children: Vec<_> = children.copied().collect();
                ids.iter().flat_map(move |id| {
                    children.clone().into_iter().map(move |child| {
                        let name = child.file_name().unwrap_or_default();
                        (child, [id.as_bytes(), b":", name.as_bytes()].concat())
                    })
                })
            });
            let (mut deeper, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
            self.look_up(queries, |child, id, kind| {
                if self.denies.contains_key(child) && ["blob", "tree"].contains(&kind) {
                    found = Some(child);
                } else if kind == "tree" && seen.insert((child, id.to_owned())) {
                    deeper.entry(child).or_default().push(id.to_owned());
                }
            })?;
            versions = deeper;
        }
        Ok(found)
    }

    /// Asks git about each object name, and calls `answer` with the query's tag, the object's id and
    /// its type. For an object that does not exist, the type is `missing`.
    fn look_up<T>(
        &self,
        mut queries: impl Iterator<Item = (T, Vec<u8>)>,
        mut answer: impl FnMut(T, &str, &str),
    ) -> io::Result<()> {
        let git =
            Git::find(self.caller, |path| self.tree.writable(path) || self.is_in_work_tree(path));
        let mut command = git.map_err(io::Error::other)?.command([
            "cat-file",
            "--buffer",
            "--batch-check=%(objectname) %(objecttype)",
        ]);
        command.empty_repository(self.git.is_sha256, b"");
        command.env("GIT_OBJECT_DIRECTORY", &self.stores[0]);
        for store in self.stores {
            command.read(store);
        }
        loop {
            let (mut tags, mut input) = (Vec::new(), Vec::new());
            for (tag, query) in queries.by_ref().take(QUERIES_PER_RUN) {
                if query.contains(&b'\n') || query.ends_with(b"\r") {
                    return Err(io::Error::other("a denied name has a line break in it"));
                }
                tags.push(tag);
                input.extend(query);
                input.push(b'\n');
            }
            if tags.is_empty() {
                return Ok(());
            }
            let output = command.run(&input).map_err(io::Error::other)?;
            let output = String::from_utf8_lossy(&output);
            if output.lines().count() != tags.len() {
                return Err(io::Error::other("git cat-file did not answer every query"));
            }
            for (tag, line) in tags.into_iter().zip(output.lines()) {
                let (id, kind) = line.rsplit_once(' ').unwrap_or_default();
                answer(tag, id, kind);
            }
        }
    }

    fn hash_bytes(&self) -> usize {
        if self.git.is_sha256 { 32 } else { 20 }
    }

    /// An earlier command may have written there, whatever this one is granted.
    fn is_in_work_tree(&self, path: &Path) -> bool {
        path.starts_with(self.root) && !self.caller.is_home_or_above(self.root)
    }
}

/// `None` for what is empty, large, unreadable or no regular file.
fn read_small(path: &Path) -> Option<Vec<u8>> {
    let file = host::open_regular(path).ok()?;
    if !(1..=MAX_HASHED_BYTES).contains(&file.metadata().ok()?.len()) {
        return None;
    }
    host::read_at_most(file, MAX_HASHED_BYTES).ok()
}

fn blob_id(contents: &[u8], is_sha256: bool) -> String {
    let algorithm = if is_sha256 { &digest::SHA256 } else { &digest::SHA1_FOR_LEGACY_USE_ONLY };
    let object = [format!("blob {}\0", contents.len()).as_bytes(), contents].concat();
    hex::encode(digest::digest(algorithm, &object))
}

/// The packs and loose objects of one store in which no commit has any of one set of denied names.
struct Cache {
    path: PathBuf,
    uid: u32,
}

impl Cache {
    fn open(caller: &Caller, store: &Path, denies: &Denies) -> Self {
        let names = [store].into_iter().chain(denies.keys().copied()).map(Path::as_os_str);
        let key = names.collect::<Vec<_>>().join(OsStr::new("\0"));
        let name = hex::encode(Sha256::digest(key.as_bytes()));
        Self { path: caller.cache_directory().join("history").join(name), uid: caller.account.uid }
    }

    fn read(&self) -> Vec<u8> {
        let file = host::open_regular(&self.path).ok();
        let own = file.filter(|file| file.metadata().is_ok_and(|about| about.uid() == self.uid));
        own.and_then(|file| host::read_at_most(file, 1 << 30).ok()).unwrap_or_default()
    }

    fn write(&self, files: &[ObjectFile]) -> io::Result<()> {
        // Root, with another user's HOME, must not leave its own files there.
        let nearest = self.path.ancestors().find_map(|above| above.metadata().ok());
        if nearest.is_none_or(|nearest| nearest.uid() != self.uid) {
            return Ok(());
        }
        let directory = self.path.parent().expect("it is in the cache");
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let names: Vec<_> = files.iter().map(ObjectFile::name).collect();
        let draft = tempfile::NamedTempFile::new_in(directory)?;
        fs::write(&draft, names.join(&b'\n'))?;
        draft.persist(&self.path)?;

        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            if entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > CACHE_LIFETIME) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}
