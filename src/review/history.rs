//! Files that the command cannot open, and can still get from a repository with `git show`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Survey;
use crate::host::{self, Caller};
use crate::resolve::GitDirectories;

/// With more, git lists every name that it has, since they might not fit its command line.
const MAX_PATHSPECS: usize = 500;

#[derive(Default)]
pub struct Copies {
    /// Each path of which git has a version, with the directory that holds it.
    pub found: BTreeMap<PathBuf, PathBuf>,
    /// A sentence for each repository whose commits could not be searched.
    pub doubts: Vec<String>,
}

impl Copies {
    /// One sentence for each path that was found.
    pub fn sentences(&self) -> impl Iterator<Item = (&Path, String)> {
        self.found.iter().map(|(path, git)| {
            let (name, git) = (path.display(), git.display());
            (&**path, format!("git has a copy of {name}, which the command can read from {git}"))
        })
    }
}

/// The work tree that holds `path`, and its repository.
pub fn repository_of<'p>(caller: &Caller, path: &'p Path) -> Option<(&'p Path, GitDirectories)> {
    path.ancestors().skip(1).find_map(|root| Some((root, GitDirectories::at(caller, root)?)))
}

impl Survey<'_> {
    /// The copies of what the policy denies. A deny of an absent file counts, as it may be deleted.
    pub(super) fn denied_copies(&self) -> Copies {
        let named = self.rules_paths(&[super::survey::Key::Deny]);
        self.copies(self.denied.keys().map(PathBuf::as_path).chain(named))
    }

    /// Which of `paths`, which are free of links, are in a repository that the command can read.
    pub(super) fn copies<'p>(&self, paths: impl IntoIterator<Item = &'p Path>) -> Copies {
        let mut by_directory: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for path in paths {
            by_directory.entry(path.parent()).or_default().insert(path);
        }
        let mut by_root = BTreeMap::new();
        for paths in by_directory.into_values() {
            if let Some((root, git)) = paths.first().and_then(|one| repository_of(self.caller, one))
                && self.reach(&git.common.join("objects")).of_host().read
            {
                let names = paths.iter().filter_map(|path| path.strip_prefix(root).ok());
                by_root.entry(root).or_insert((git, BTreeSet::new())).1.extend(names);
            }
        }
        let mut copies = Copies::default();
        for (root, (git, names)) in by_root {
            let mut known: Vec<_> = git.tracked().map(|(name, _)| name).collect();
            match committed(&git.common, &names) {
                Ok(more) => known.extend(more),
                Err(cause) => copies.doubts.push(format!(
                    "the command can read the commits in {}, and searching them failed: {cause}",
                    git.common.display()
                )),
            }
            for name in known.iter().flat_map(|name| name.ancestors()) {
                if names.contains(name) {
                    copies.found.insert(root.join(name), git.common.clone());
                }
            }
        }
        copies
    }
}

/// The files at or beneath `names` that any commit has. An earlier command may have written the
/// repository, so git runs in a sandbox that can only read it.
fn committed(git: &Path, names: &BTreeSet<&Path>) -> Result<Vec<PathBuf>, String> {
    let own = std::env::current_exe().map_err(|error| host::describe(&error))?;
    let mut command = Command::new(own);
    command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", "/nonexistent");
    command.args(["exec", "--timeout=60", "--read"]).arg(git).arg("--cwd").arg(git);
    command.args(["--", "git", "--git-dir=.", "--work-tree=.", "--literal-pathspecs", "log"]);
    command.args(["--all", "--reflog", "--full-history", "--root", "-c", "--no-renames"]);
    command.args(["--no-show-signature", "--format=", "--name-only", "-z", "--"]);
    if names.len() <= MAX_PATHSPECS {
        command.args(names);
    }
    let ran = command.stdin(Stdio::null()).output().map_err(|error| host::describe(&error))?;
    if !ran.status.success() {
        let said = String::from_utf8_lossy(&ran.stderr);
        return Err(said.lines().next().map_or_else(|| ran.status.to_string(), String::from));
    }
    Ok(ran.stdout.split(|&byte| byte == 0).map(|name| OsStr::from_bytes(name).into()).collect())
}
