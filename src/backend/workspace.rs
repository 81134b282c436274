//! The workspaces that runs have kept, as `safe-cli workspace` has them.
//!
//! ```no_run
//! use safe_cli_runner::backend::Command;
//! use safe_cli_runner::backend::workspace::{ApplyOptions, Workspaces};
//!
//! # fn example() -> Result<(), safe_cli_runner::backend::Error> {
//! let report = Command::new("make").repo(".").status()?;
//! if let Some(id) = report.workspace().and_then(|changes| changes.id) {
//!     let workspaces = Workspaces::new();
//!     println!("{}", String::from_utf8_lossy(&workspaces.diff(&id)?.patch));
//!     workspaces.apply(&id, ApplyOptions::default())?;
//! }
//! # Ok(())
//! # }
//! ```

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use super::Error;
use crate::workspace::manage::Reply;
pub use crate::workspace::manage::{
    Change, Class, Code, Diff, Failure, Outcome, Ref, Removed, State, Summary,
};

/// Each method runs one `safe-cli` process, and blocks until that has ended. The process finishes
/// its work even if this program is interrupted or killed meanwhile.
#[derive(Debug, Clone, Default)]
pub struct Workspaces {
    config: Option<PathBuf>,
    allow_outside_cache_root: bool,
    launcher: Option<PathBuf>,
}

/// The flags of `safe-cli workspace apply`. All are off by default.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct ApplyOptions {
    autorun: bool,
    skip_ignored: bool,
    force: bool,
}

impl ApplyOptions {
    /// Also brings the files that tools run on their own, such as `.envrc`.
    pub fn autorun(self, autorun: bool) -> Self {
        Self { autorun, ..self }
    }

    /// Leaves what git ignores pending.
    pub fn skip_ignored(self, skip_ignored: bool) -> Self {
        Self { skip_ignored, ..self }
    }

    /// Overwrites what you have changed since the run. An undo brings that back.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }
}

impl Workspaces {
    /// Those in the cache that your config names.
    pub fn new() -> Self {
        Self::default()
    }

    /// In place of `~/.config/safe-cli/config.json`.
    pub fn config(self, path: impl Into<PathBuf>) -> Self {
        Self { config: Some(path.into()), ..self }
    }

    /// Uses the config's cache even if it is outside the allowed roots.
    pub fn allow_outside_cache_root(self, allow_outside_cache_root: bool) -> Self {
        Self { allow_outside_cache_root, ..self }
    }

    /// The `safe-cli` program. Otherwise the one beside this program, or else on `PATH`.
    pub fn launcher(self, path: impl Into<PathBuf>) -> Self {
        Self { launcher: Some(path.into()), ..self }
    }

    /// The newest first.
    pub fn list(&self) -> Result<Vec<Summary>, Error> {
        self.run("list", &[], None, |reply| reply.workspaces)
    }

    /// What is pending, or what the last apply brought. The whole patch is read into memory.
    pub fn diff(&self, id: &str) -> Result<Diff, Error> {
        self.run("diff", &[], Some(id), |reply| reply.diff)
    }

    /// The paths of [`diff`](Self::diff), without the cost of its patch.
    pub fn changes(&self, id: &str) -> Result<Vec<Change>, Error> {
        self.run("diff", &[("--name-status", true)], Some(id), |reply| Some(reply.diff?.changes))
    }

    /// Brings the pending changes to the repository. After a conflict, nothing has changed.
    pub fn apply(&self, id: &str, options: ApplyOptions) -> Result<Outcome, Error> {
        let flags = [
            ("--autorun", options.autorun),
            ("--skip-ignored", options.skip_ignored),
            ("--force", options.force),
        ];
        self.run("apply", &flags, Some(id), |reply| reply.outcome)
    }

    /// Takes back the last apply, whose changes are then pending again. With `force`, your later
    /// edits to its files do not stop that, and move into the workspace.
    pub fn undo(&self, id: &str, force: bool) -> Result<Outcome, Error> {
        self.run("undo", &[("--force", force)], Some(id), |reply| reply.outcome)
    }

    /// Removes a workspace and its refs. Without `force`, it refuses one that is damaged or has the
    /// only copy of some of your own work.
    pub fn remove(&self, id: &str, force: bool) -> Result<Removed, Error> {
        self.run("remove", &[("--force", force)], Some(id), |reply| reply.removed?.pop())
    }

    fn run<T>(
        &self,
        subcommand: &str,
        flags: &[(&str, bool)],
        id: Option<&str>,
        pick: impl FnOnce(Reply) -> Option<T>,
    ) -> Result<T, Error> {
        let mut command = std::process::Command::new(super::launcher(self.launcher.as_deref()));
        command.args(["workspace", subcommand, "--json"]);
        command.args(flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag));
        command.args(self.allow_outside_cache_root.then_some("--allow-outside-cache-root"));
        if let Some(config) = &self.config {
            command.arg(OsString::from_iter(["--config=".as_ref(), config.as_os_str()]));
        }
        if let Some(id) = id {
            command.args(["--", id]);
        }
        // In a group of its own, it does not get the signals of our terminal.
        let output = command.process_group(0).output()?;
        let unanswered = || {
            let said = String::from_utf8_lossy(&output.stderr);
            let problem = format!("it ended without a result ({}) {said}", output.status);
            Error::Io(io::Error::other(problem.trim_end()))
        };
        let mut reply: Reply = serde_json::from_slice(&output.stdout).map_err(|_| unanswered())?;
        match reply.errors.pop() {
            Some(failure) => Err(Error::Workspace(failure)),
            None => pick(reply).ok_or_else(unanswered),
        }
    }
}
