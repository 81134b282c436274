//! Finds the repositories that a sandbox can see, without walking any tree.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::host::{self, Caller, Resolved};
use crate::policy::Policy;
use crate::resolve::Tree;

pub(in crate::resolve) struct Repository {
    /// Where hooks run: the work tree, or a bare repository's own directory.
    pub root: PathBuf,
    /// `.git`, which can be a file that names the directory.
    pub pointer: Resolved,
    pub directory: Resolved,
}

impl Repository {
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

    fn bare(caller: &Caller, path: &Path) -> Option<Self> {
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
        let listed = follow(caller, &self.directory.path.join("gitdir"), b"")?;
        let common = self.common(caller);
        let genuine = self.pointer.links.is_empty()
            && listed.path == self.pointer.path
            && self.directory.path.parent() == Some(&common.path.join("worktrees"))
            && Self::bare(caller, &common.path).is_some();
        genuine.then_some(common)
    }
}

/// The repositories at each granted directory and around the current one.
pub(in crate::resolve) fn find(
    caller: &Caller,
    policy: &Policy,
    tree: &mut Tree,
) -> Vec<Repository> {
    let at = |(path, _)| Repository::at(caller, path).or_else(|| Repository::bare(caller, path));
    let of_system = |path: &Path| path == Path::new("/usr") || path.starts_with("/etc");
    let granted = tree.directories().filter(|(path, host)| host.write || !of_system(path));
    let mut found: Vec<_> = granted.filter_map(at).collect();
    let cwd = caller.cwd.as_ref().filter(|cwd| tree.host(cwd).is_some());
    let around = cwd.and_then(|cwd| Repository::around(caller, cwd));
    found.extend(
        around.filter(|around| found.iter().all(|known| known.pointer.path != around.pointer.path)),
    );

    for repository in found.iter().filter(|_| policy.git.worktrees) {
        if let Some(worktree) = tree.host(&repository.root)
            && let Some(main) = repository.main_repository(caller)
            && tree.host(&main.path).is_none()
        {
            tree.route(&repository.directory);
            tree.mount(&main, |host| host.write = worktree.write);
        }
    }
    found
}

/// Resolves the path that a one-line file holds, from the file's directory.
fn follow(caller: &Caller, file: &Path, prefix: &[u8]) -> Option<Resolved> {
    let text = host::read_settings(file).ok()?;
    let path = text.strip_prefix(prefix)?.trim_ascii();
    caller.existing(&file.parent()?.join(OsStr::from_bytes(path)))
}
