//! Finds the repositories that a sandbox can see, without walking any tree.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

use super::{alternates, config, index};
use crate::host::{self, Caller, Resolved};
use crate::planner::Tree;
use crate::policy::Policy;

#[derive(Clone)]
pub(in crate::planner) struct Repository {
    /// Where hooks run: the work tree, or a bare repository's own directory.
    pub root: PathBuf,
    /// `.git`, which can be a file that names the directory.
    pub pointer: Resolved,
    pub directory: Resolved,
}

/// Where git keeps a work tree's index, and what it shares with others.
pub struct GitDirectories {
    pub own: PathBuf,
    pub common: PathBuf,
    pub is_sha256: bool,
    /// The ignore file that its own config names.
    pub excludes: Option<PathBuf>,
}

/// The directories of which the command gets a copy: a workspace's work tree, and its git directory.
#[derive(Default)]
pub(in crate::planner) struct Copied(pub(super) Vec<PathBuf>);

impl Copied {
    pub fn of(caller: &Caller, workspace: Option<&Path>, tree: &Tree) -> Self {
        let common = workspace.and_then(|root| Some(Repository::at(caller, root)?.common(caller)));
        let common = common.map(|common| common.path).filter(|common| tree.writable(common));
        Self(workspace.map(Into::into).into_iter().chain(common).collect())
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.0.iter().any(|top| path.starts_with(top))
    }
}

impl GitDirectories {
    pub fn at(caller: &Caller, root: &Path) -> Option<Self> {
        Repository::at(caller, root).map(|repository| repository.directories(caller))
    }

    pub(super) fn index(&self) -> index::Index {
        index::read(&self.own, if self.is_sha256 { 32 } else { 20 })
    }

    pub(super) fn gitlinks(&self) -> Vec<PathBuf> {
        index::gitlinks(&self.own, if self.is_sha256 { 32 } else { 20 })
    }

    /// Each tracked name, and whether it is a submodule.
    pub fn tracked(&self) -> impl Iterator<Item = (PathBuf, bool)> + use<> {
        self.index()
            .into_iter()
            .map(|(name, mode)| (OsStr::from_bytes(&name).into(), mode == 0o160_000))
    }
}

impl Repository {
    pub fn directories(&self, caller: &Caller) -> GitDirectories {
        let common = self.common(caller).path;
        let settings = config::read(&common.join("config"));
        let excludes = settings
            .iter()
            .rfind(|setting| setting.name == "core.excludesfile")
            .map(|setting| setting.path(caller, &self.root));
        let is_sha256 = settings
            .iter()
            .any(|setting| setting.name == "extensions.objectformat" && setting.value == b"sha256");
        GitDirectories { own: self.directory.path.clone(), common, is_sha256, excludes }
    }

    pub fn at(caller: &Caller, root: &Path) -> Option<Self> {
        let pointer = caller.existing(&root.join(".git"))?;
        let directory = match pointer.is_dir() {
            true => pointer.clone(),
            false => follow(caller, &pointer.path, b"gitdir:")?,
        };
        Some(Self { root: root.into(), pointer, directory })
    }

    pub fn around(caller: &Caller, path: &Path) -> Option<Self> {
        path.ancestors().find_map(|above| Self::at(caller, above))
    }

    pub fn bare(caller: &Caller, path: &Path) -> Option<Self> {
        caller.existing(&path.join("HEAD")).and_then(|_| caller.existing(&path.join("objects")))?;
        let directory = caller.existing(path)?;
        let root = path.parent().filter(|_| path.ends_with(".git")).unwrap_or(path);
        Some(Self { root: root.into(), pointer: directory.clone(), directory })
    }

    /// The directory that a linked worktree shares with the main one.
    pub fn common(&self, caller: &Caller) -> Resolved {
        follow(caller, &self.directory.path.join("commondir"), b"")
            .unwrap_or_else(|| self.directory.clone())
    }

    /// Anyone who can write `.git` can point it anywhere. So it counts only if that repository,
    /// which they cannot write, lists this worktree.
    fn main_repository(&self, caller: &Caller) -> Option<Resolved> {
        // A submodule's directory names its work tree.
        let settings = config::read(&self.directory.path.join("config"));
        if let Some(root) = settings.iter().rfind(|setting| setting.name == "core.worktree") {
            let root = caller.existing(&root.path(caller, &self.directory.path))?;
            let genuine =
                root.path == self.root && self.directory.path.iter().any(|name| name == "modules");
            return Self::bare(caller, &self.directory.path)
                .filter(|_| genuine)
                .map(|module| module.directory);
        }
        let Some(listed) = follow(caller, &self.directory.path.join("gitdir"), b"") else {
            return self.separate_git_directory(caller, &settings);
        };
        let common = self.common(caller);
        let genuine = self.pointer.links.is_empty()
            && listed.path == self.pointer.path
            && self.directory.path.parent() == Some(&common.path.join("worktrees"))
            && Self::bare(caller, &common.path).is_some();
        genuine.then_some(common)
    }

    /// After `git init --separate-git-dir`, the repository does not name its work tree. But its index
    /// has the inode number and ctime of each file there, and no command can give those to another.
    fn separate_git_directory(
        &self,
        caller: &Caller,
        settings: &[config::Setting],
    ) -> Option<Resolved> {
        let directory = &self.directory.path;
        let is_bare = settings.iter().rfind(|setting| setting.name == "core.bare");
        if self.pointer.is_dir()
            || !self.pointer.links.is_empty()
            || directory.ends_with(".git")
            || is_bare.is_some_and(config::Setting::is_true)
        {
            return None;
        }
        // A command that was granted a part of a work tree can move the real files about in it.
        let mut outer = self.root.ancestors().skip(1).filter_map(|above| Self::at(caller, above));
        if outer.any(|outer| outer.directory.path == *directory) {
            return None;
        }
        let is_recorded = |name: &[u8], entry: index::Entry| {
            let file = host::tree::open(&self.root.join(OsStr::from_bytes(name)), OFlag::O_PATH);
            let metadata = file.ok().and_then(|file| File::from(file).metadata().ok());
            !name.starts_with(b"/")
                && metadata.is_some_and(|found| {
                    entry.identity()
                        == [found.ctime(), found.ctime_nsec(), found.ino() as i64]
                            .map(|field| field as u32)
                })
        };
        let mut genuine = false;
        let hash_bytes = if self.directories(caller).is_sha256 { 32 } else { 20 };
        index::visit(directory, hash_bytes, |name, entry| {
            genuine = genuine || is_recorded(name, entry);
        });
        Self::bare(caller, directory).filter(|_| genuine).map(|bare| bare.directory)
    }
}

/// The repositories at each granted directory and around the working directory, with their
/// submodules.
pub(in crate::planner) fn find(
    caller: &Caller,
    policy: &Policy,
    chosen_cwd: Option<&Path>,
    workspace: Option<&Path>,
    tree: &mut Tree,
) -> Vec<Repository> {
    let at = |(path, _)| Repository::at(caller, path).or_else(|| Repository::bare(caller, path));
    let of_system = |path: &Path| path == Path::new("/usr") || path.starts_with("/etc");
    let granted = tree.directories().filter(|(path, host)| host.write || !of_system(path));
    let mut found: Vec<_> = granted.filter_map(at).collect();
    let chosen_cwd = chosen_cwd.and_then(|cwd| caller.existing(cwd)).map(|cwd| cwd.path);
    let cwds = caller.cwd.iter().chain(&chosen_cwd).filter(|cwd| tree.host(cwd).is_some());
    found.extend(cwds.filter_map(|cwd| Repository::around(caller, cwd)));

    let mut known = BTreeSet::new();
    found.retain(|repository| known.insert(repository.root.clone()));
    let mut next = 0;
    while let Some(root) = found.get(next).map(|repository| repository.root.clone()) {
        next += 1;
        let listed = config::read(&root.join(".gitmodules"))
            .into_iter()
            .filter(|setting| setting.name == "submodule.path");
        let roots = listed.filter_map(|setting| caller.existing(&setting.path(caller, &root)));
        let roots = roots.filter(|inner| {
            inner.path.starts_with(&root)
                && tree.writable(&inner.path)
                && known.insert(inner.path.clone())
        });
        found.extend(roots.filter_map(|inner| Repository::at(caller, &inner.path)));
    }

    for repository in found.iter().filter(|_| policy.git.worktrees) {
        if let Some(worktree) = tree.host(&repository.root)
            && let Some(main) = repository.main_repository(caller)
            && tree.exactly(&main.path).is_none()
            && tree.host(&main.path).is_none_or(|above| worktree.write && !above.write)
        {
            // Of the git directories outside a workspace, only its own is copied.
            let is_nested = workspace
                .is_some_and(|top| repository.root != top && repository.root.starts_with(top));
            tree.route(&repository.directory);
            tree.mount(&main, |host| host.write = worktree.write && !is_nested);
        }
        alternates::grant(caller, repository, tree);
    }
    found
}

/// Resolves the path that a one-line file holds, from the file's directory.
pub(super) fn follow(caller: &Caller, file: &Path, prefix: &[u8]) -> Option<Resolved> {
    let text = host::read_settings(file).ok()?;
    let path = text.strip_prefix(prefix)?.trim_ascii();
    caller.existing(&file.parent()?.join(OsStr::from_bytes(path)))
}
