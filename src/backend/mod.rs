//! Runs any command under a policy, in the style of [`std::process::Command`].
//!
//! ```no_run
//! use safe_cli_runner::backend::Command;
//!
//! # fn example() -> Result<(), safe_cli_runner::backend::Error> {
//! let output = Command::new("ls").read(".").output()?;
//! assert!(output.report.success());
//! # Ok(())
//! # }
//! ```
//!
//! Each run is a `safe-cli` process, which gets its options over a socket and so shows none of them
//! to other users. Closing that socket cancels the run, as when its `Child` is dropped or this program
//! ends: the sandbox is killed, and the `safe-cli` process cleans up after it.

mod child;
mod prepared;
#[doc(hidden)]
pub mod request;
pub mod workspace;

pub use crate::workspace::{Changes, Patch};
pub use child::{AsyncChild, Child, Output, Report, Stdio, reap_later};
pub use prepared::Prepared;

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

const COLLECTED: [Stdio; 3] = [Stdio::Null, Stdio::Piped, Stdio::Piped];
/// The flags of `safe-cli exec` that take no value.
const SWITCHES: [&str; 4] =
    ["allow-outside-cache-root", "apply", "apply-autorun", "explain-denials"];

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The command never started.
    #[error("{}", .0.error.as_deref().unwrap_or("refused"))]
    Refused(Box<Report>),
    /// A method of [`workspace::Workspaces`] could not do what it was asked.
    #[error(transparent)]
    Workspace(workspace::Failure),
    #[error("running safe-cli failed: {0}")]
    Io(#[from] io::Error),
}

/// With no options, the policy is `default`: system programs, and nothing of yours.
pub struct Command {
    options: Vec<OsString>,
    words: Vec<OsString>,
    streams: [Option<Stdio>; 3],
    launcher: Option<PathBuf>,
}

macro_rules! options {
    ($($(#[$about:meta])* $method:ident $flag:literal;)*) => {$(
        $(#[$about])*
        pub fn $method(&mut self, value: impl AsRef<OsStr>) -> &mut Self {
            self.option($flag, value)
        }
    )*};
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            options: Vec::new(),
            words: vec![program.as_ref().into()],
            streams: [None, None, None],
            launcher: None,
        }
    }

    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.args([arg])
    }

    pub fn args(&mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> &mut Self {
        self.words.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Any option of `safe-cli exec`, by its name without the dashes. For one that takes no value,
    /// `"true"` or `""` turns it on, and `"false"` turns it off.
    pub fn option(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        let (flag, value) = (OsString::from(format!("--{name}")), value.as_ref());
        if SWITCHES.contains(&name) && matches!(value.to_str(), Some("" | "true" | "false")) {
            self.options.retain(|option| *option != flag);
            self.options.extend((value != "false").then_some(flag));
        } else {
            self.options.push([&flag, value].join("=".as_ref()));
        }
        self
    }

    options! {
        /// A built-in name or a file. Several add up.
        policy "policy";
        /// Makes a path visible, read-only.
        read "read";
        /// Makes a path visible and writable.
        write "write";
        /// Keeps a path, or what a `.gitignore` pattern matches, from being opened.
        deny "deny";
        /// Grants a program on `PATH`, with what it needs to start.
        program "program";
        /// Uses a directory as home, and keeps it between runs.
        home "home";
        /// `HOST`, `HOST:PORT` or `*.SUFFIX`, through the proxy.
        allow_host "allow-host";
        /// Adds your key to the requests of a route. The command gets a placeholder.
        broker "broker";
        /// Refuses the command unless it has this digest.
        sha256 "sha256";
        /// Starts there, and grants nothing.
        current_dir "cwd";
        /// Passes a variable of ours.
        env_pass "env";
        /// Shows the command a copy of this repository. [`Report::workspace`] says what it changed.
        repo "repo";
        /// Runs again in the kept workspace with this id, in place of `repo`.
        workspace "workspace";
        /// Writes the changes to the copy's source files there, for `git apply`.
        patch "patch";
    }

    /// If the command exits 0, brings its changes from the copy to the repository.
    pub fn apply(&mut self) -> &mut Self {
        self.option("apply", "true")
    }

    /// As `apply`, and also brings the files that tools run on their own, such as `.envrc`.
    pub fn apply_autorun(&mut self) -> &mut Self {
        self.option("apply-autorun", "true")
    }

    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.option(
            "env",
            [name.as_ref(), "=".as_ref(), value.as_ref()].into_iter().collect::<OsString>(),
        )
    }

    pub fn timeout(&mut self, limit: Duration) -> &mut Self {
        self.option("timeout", limit.as_secs_f64().to_string())
    }

    /// For each of stdout and stderr. One more byte ends the run.
    pub fn max_output(&mut self, bytes: u64) -> &mut Self {
        self.option("max-stdout", bytes.to_string()).option("max-stderr", bytes.to_string())
    }

    /// Lists the paths and system calls that the command lacked in the report.
    pub fn explain_denials(&mut self) -> &mut Self {
        self.option("explain-denials", "true")
    }

    pub fn stdin(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.stream(0, stream.into())
    }

    pub fn stdout(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.stream(1, stream.into())
    }

    pub fn stderr(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.stream(2, stream.into())
    }

    /// The `safe-cli` program. Otherwise the one beside this program, or else on `PATH`.
    pub fn launcher(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.launcher = Some(path.as_ref().into());
        self
    }

    /// Streams that were not set are inherited.
    pub fn spawn(&self) -> Result<Child, Error> {
        Child::start(self, [Stdio::Inherit, Stdio::Inherit, Stdio::Inherit], false)
    }

    pub fn status(&self) -> Result<Report, Error> {
        self.spawn()?.wait()
    }

    /// Unless they were set, there is no input, and both outputs are collected.
    pub fn output(&self) -> Result<Output, Error> {
        Child::start(self, COLLECTED, false)?.wait_with_output()
    }

    /// Builds the sandbox in the background, with the files that this command needs and the streams
    /// of `output`. It then takes any one command. One that needs other files, or that comes after a
    /// change to the policy, its files, our environment or our directory, gets a new sandbox.
    pub fn prepare(&self) -> Result<Prepared, Error> {
        Child::start(self, COLLECTED, true).map(|child| Prepared(Some(child)))
    }

    /// As `spawn`, inside a tokio runtime.
    pub fn spawn_async(&self) -> Result<AsyncChild, Error> {
        self.spawn()?.try_into()
    }

    pub async fn output_async(&self) -> Result<Output, Error> {
        AsyncChild::try_from(Child::start(self, COLLECTED, false)?)?.wait_with_output().await
    }

    fn stream(&mut self, index: usize, stream: Stdio) -> &mut Self {
        self.streams[index] = Some(stream);
        self
    }
}

pub(crate) fn launcher(chosen: Option<&Path>) -> PathBuf {
    let beside = || {
        Some(std::env::current_exe().ok()?.with_file_name("safe-cli")).filter(|path| path.is_file())
    };
    chosen.map(PathBuf::from).or_else(beside).unwrap_or_else(|| "safe-cli".into())
}
