//! The names in a repository's history. The planner refuses a deny of one, but a file that is merely
//! not granted can still be had with `git show`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::host::{self, Caller};
use crate::resolve::GitDirectories;

/// The work tree that holds `path`, and its repository.
pub fn repository_of<'p>(caller: &Caller, path: &'p Path) -> Option<(&'p Path, GitDirectories)> {
    path.ancestors().skip(1).find_map(|root| Some((root, GitDirectories::at(caller, root)?)))
}

/// The files that any commit has: all, or those at or beneath `name`. An earlier command may have
/// written the repository, so git runs in a sandbox that can only read it.
pub fn committed(git: &Path, name: Option<&Path>) -> Result<Vec<PathBuf>, String> {
    let own = std::env::current_exe().map_err(|error| host::describe(&error))?;
    let mut command = Command::new(own);
    command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", "/nonexistent");
    command.args(["exec", "--timeout=60", "--read"]).arg(git).arg("--cwd").arg(git);
    command.args(["--", "git", "--git-dir=.", "--work-tree=.", "--literal-pathspecs", "log"]);
    command.args(["--all", "--reflog", "--full-history", "--root", "-c", "--no-renames"]);
    command.args(["--no-show-signature", "--format=", "--name-only", "-z", "--"]);
    command.args(name);
    let ran = command.stdin(Stdio::null()).output().map_err(|error| host::describe(&error))?;
    if !ran.status.success() {
        let said = String::from_utf8_lossy(&ran.stderr);
        return Err(said.lines().next().map_or_else(|| ran.status.to_string(), String::from));
    }
    let names = ran.stdout.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
}
