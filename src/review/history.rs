//! The names in a repository's history. The planner refuses a deny of one, but a file that is merely
//! not granted can still be had with `git show`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Survey;
use crate::confined_git::{self, Git};
use crate::host::Caller;
use crate::planner::GitDirectories;

const TIMEOUT: Duration = Duration::from_secs(60);

/// The work tree that holds `path`, and its repository.
pub fn repository_of<'p>(caller: &Caller, path: &'p Path) -> Option<(&'p Path, GitDirectories)> {
    path.ancestors().skip(1).find_map(|root| Some((root, GitDirectories::at(caller, root)?)))
}

/// The files that any commit has: all, or those at or beneath `name`.
pub fn committed(
    survey: &Survey,
    directory: &Path,
    name: Option<&Path>,
) -> Result<Vec<PathBuf>, confined_git::Error> {
    let git = Git::find(survey.caller, |path| survey.prepared.tree.writable(path))?;
    let commits = ["log", "--all", "--reflog", "--full-history", "--root", "-c", "--no-renames"];
    let format = ["--no-show-signature", "--format=", "--name-only", "-z", "--"];
    let mut command = git.command(commits.iter().chain(&format).map(Path::new).chain(name));
    command.read(directory).current_dir(directory).timeout(TIMEOUT);
    command.env("GIT_DIR", ".").env("GIT_WORK_TREE", ".").env("GIT_LITERAL_PATHSPECS", "1");
    let output = command.run(b"")?;
    let names = output.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
}
