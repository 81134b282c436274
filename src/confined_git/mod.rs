//! Runs git for safe-cli itself, in a sandbox of its own.
//!
//! A command may have written the repository, and git runs the programs that a repository's config
//! names. So this git sees only the paths that it is given, has none of the user's settings, and
//! cannot start a process, which rules out every hook, filter and fsmonitor.
//!
//! A process can hold only one sandbox, so each run is a new `safe-cli` process. It reads its
//! [`Job`] from standard input, and leaves the rest of that input to git.

mod subcommand;

pub use subcommand::main;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};

use crate::host::{self, Caller};
use crate::report::REFUSED;
use launcher::sys;

/// The hidden subcommand. Its argument is `full` or `landlock`.
pub const SUBCOMMAND: &str = "__git";

/// Where [`Command::empty_repository`] puts its git directory, inside the sandbox.
const EMPTY_REPOSITORY: &str = "/.safe-cli/repository";

/// Set once a sandbox has started with Landlock alone after one with namespaces did not.
static LACKS_NAMESPACES: AtomicBool = AtomicBool::new(false);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "git was not found; safe-cli needs it on PATH, as a program and not a script, in a directory that the command cannot write"
    )]
    NotFound,
    #[error("starting git failed: {}", host::describe(.0))]
    Spawn(#[from] io::Error),
    #[error("starting git in a sandbox failed: {0}")]
    Sandbox(String),
    #[error("git {subcommand} failed: {message}")]
    Failed { subcommand: String, message: String },
}

/// The git program to use.
#[derive(Clone)]
pub struct Git(PathBuf);

impl Git {
    /// The first git on `PATH` that is not reached through a path for which `is_writable` is true.
    /// Relative entries are passed over, and so are wrapper scripts, which need to start processes.
    pub fn find(caller: &Caller, is_writable: impl Fn(&Path) -> bool) -> Result<Self, Error> {
        for directory in std::env::split_paths(&caller.search_path()) {
            let path = directory.join("git");
            if path.is_absolute()
                && let Some(found) = caller.existing(&path)
                && !found.places().any(&is_writable)
                && is_binary_executable(&found.path)
            {
                return Ok(Self(path));
            }
        }
        Err(Error::NotFound)
    }

    pub fn command(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let args = args.into_iter().map(|arg| arg.as_ref().into()).collect();
        Command(Job { program: self.0.clone().into(), args, ..Job::default() })
    }
}

fn is_binary_executable(path: &Path) -> bool {
    let mut magic = [0; 4];
    access(path, AccessFlags::X_OK).is_ok()
        && host::open_regular(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF"
}

/// Paths are `OsString`s, since serde refuses a `PathBuf` that is not UTF-8.
#[derive(Default, Serialize, Deserialize)]
struct Job {
    program: OsString,
    args: Vec<OsString>,
    /// Each is `name=value`.
    settings: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    cwd: Option<OsString>,
    read: Vec<OsString>,
    write: Vec<OsString>,
    deny: Vec<OsString>,
    programs: Vec<String>,
    /// The files of `EMPTY_REPOSITORY`, by their names in it.
    files: Vec<(String, Vec<u8>)>,
    allow_processes: bool,
    allow_host: Option<String>,
    timeout: Option<Duration>,
    cpu_seconds: u64,
}

/// One run of git. All paths must be absolute.
pub struct Command(Job);

impl Command {
    pub fn read(&mut self, path: impl AsRef<OsStr>) -> &mut Self {
        self.0.read.push(path.as_ref().into());
        self
    }

    pub fn write(&mut self, path: impl AsRef<OsStr>) -> &mut Self {
        self.0.write.push(path.as_ref().into());
        self
    }

    /// Hides `path` even where a grant covers it.
    pub fn deny(&mut self, path: impl AsRef<OsStr>) -> &mut Self {
        self.0.deny.push(path.as_ref().into());
        self
    }

    /// Grants a program with its interpreter and libraries.
    pub fn program(&mut self, path: &str) -> &mut Self {
        self.0.programs.push(path.into());
        self
    }

    /// As `git -c name=value`.
    pub fn setting(&mut self, name: &str, value: &[u8]) -> &mut Self {
        self.0.settings.push(OsString::from_vec([name.as_bytes(), b"=", value].concat()));
        self
    }

    pub fn env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.0.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// This does not grant the directory.
    pub fn current_dir(&mut self, path: impl AsRef<OsStr>) -> &mut Self {
        self.0.cwd = Some(path.as_ref().into());
        self
    }

    /// Gives git a read-only git directory with no objects, refs or settings, so that it can look
    /// at a work tree or an object store without reading the config that goes with them.
    /// `excludes` is the text of its `info/exclude`.
    pub fn empty_repository(&mut self, is_sha256: bool, excludes: &[u8]) -> &mut Self {
        let extensions = if is_sha256 { "[extensions]\nobjectformat = sha256\n" } else { "" };
        self.0.files = vec![
            ("HEAD".into(), "ref: refs/heads/none\n".into()),
            ("config".into(), format!("[core]\nrepositoryformatversion = 1\n{extensions}").into()),
            ("info/exclude".into(), excludes.into()),
            ("objects/.keep".into(), Vec::new()),
            ("refs/.keep".into(), Vec::new()),
        ];
        self.env("GIT_DIR", EMPTY_REPOSITORY)
    }

    /// Adds a file to the [`Self::empty_repository`].
    pub fn repository_file(&mut self, name: &str, contents: &[u8]) -> &mut Self {
        self.0.files.push((name.into(), contents.into()));
        self
    }

    /// For `fetch` and `clone`, which work through helper processes, and for the user's filters. The
    /// repository that git writes must be one that no command has had. Git obeys no program named by
    /// one that it copies.
    pub fn allow_processes(&mut self) -> &mut Self {
        self.0.allow_processes = true;
        self
    }

    /// Lets git reach port 443 of `name` through the proxy.
    pub fn allow_host(&mut self, name: &str) -> &mut Self {
        self.0.allow_host = Some(name.into());
        self
    }

    /// Git is killed after this long, and the run fails.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.0.timeout = Some(timeout);
        self
    }

    /// For a git that matches `count` paths against ignore rules or attributes. A pattern with many
    /// `**` takes exponential time, so git gets 5 seconds of CPU time and 2 milliseconds for each path.
    pub fn limit_matching(&mut self, count: usize) -> &mut Self {
        self.0.cpu_seconds = 5 + count as u64 / 500;
        self
    }

    /// Returns the standard output of a git that exits 0.
    pub fn run(&self, input: &[u8]) -> Result<Vec<u8>, Error> {
        self.run_accepting(&[0], input)
    }

    /// Returns the standard output of a git that exits with one of `statuses`.
    pub fn run_accepting(&self, statuses: &[i32], input: &[u8]) -> Result<Vec<u8>, Error> {
        self.check(self.output(input, None)?, statuses)
    }

    /// Sends the standard output of a git that must exit 0 to `file`.
    pub fn run_into(&self, input: &[u8], file: &File) -> Result<(), Error> {
        self.check(self.output(input, Some(file))?, &[0]).map(drop)
    }

    fn check(&self, output: Output, statuses: &[i32]) -> Result<Vec<u8>, Error> {
        if output.status.code().is_some_and(|code| statuses.contains(&code)) {
            return Ok(output.stdout);
        }
        let subcommand = self.0.args[0].to_string_lossy().into();
        Err(Error::Failed { subcommand, message: message(&output) })
    }

    /// Tries full isolation first. The container tier also serves hosts with no user namespaces,
    /// and there git gets Landlock and seccomp alone.
    fn output(&self, input: &[u8], stdout: Option<&File>) -> Result<Output, Error> {
        let is_refusal = |output: &Output| output.status.code() == Some(REFUSED.into());
        let mut refusals = Vec::new();
        if !LACKS_NAMESPACES.load(Relaxed) {
            let output = self.spawn("full", input, stdout)?;
            if !is_refusal(&output) {
                return Ok(output);
            }
            refusals.push(message(&output));
        }
        let output = self.spawn("landlock", input, stdout)?;
        if is_refusal(&output) {
            refusals.push(message(&output));
            refusals.dedup();
            return Err(Error::Sandbox(refusals.join("; and without namespaces: ")));
        }
        LACKS_NAMESPACES.store(true, Relaxed);
        Ok(output)
    }

    fn spawn(&self, isolation: &str, input: &[u8], stdout: Option<&File>) -> io::Result<Output> {
        let stdout = stdout.map(File::try_clone).transpose()?;
        let job = postcard::to_allocvec(&self.0).map_err(io::Error::other)?;
        // If our caller left SIGCHLD ignored, the kernel would discard the exit status.
        sys::reset_signal(libc::SIGCHLD);
        // It gets a process group of its own, so that a second Ctrl-C does not cost a patch.
        let mut child = std::process::Command::new("/proc/self/exe")
            .args([SUBCOMMAND, isolation])
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(stdout.map_or_else(Stdio::piped, Stdio::from))
            .stderr(Stdio::piped())
            .spawn()?;
        let mut pipe = child.stdin.take().expect("it is piped");
        let send = move || {
            pipe.write_all(&job.len().to_ne_bytes())?;
            pipe.write_all(&job)?;
            pipe.write_all(input)
        };
        std::thread::scope(|scope| {
            sys::without_signals(|| scope.spawn(send));
            child.wait_with_output()
        })
    }
}

fn message(output: &Output) -> String {
    let text = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
    match String::from_utf8_lossy(text).trim() {
        "" => output.status.to_string(),
        text => text.chars().take(1000).collect(),
    }
}
