//! A scratch world for each test: a home, a project to start in, and a directory outside both.
#![allow(dead_code, reason = "each test crate uses its own part")]

pub mod mend;
pub mod net;
pub mod pty;
pub mod vendor;

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const PYTHON: &str = "/usr/bin/python3";
pub const SECRET: &str = "canary-7f3a";

pub struct World {
    _scratch: tempfile::TempDir,
    pub root: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// `scripts/test` names a copy that an ordinary user can reach.
pub fn binary() -> PathBuf {
    std::env::var_os("SAFE_CLI").unwrap_or(env!("CARGO_BIN_EXE_safe-cli").into()).into()
}

/// What `scripts/programs` has installed.
pub fn tools(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("SAFE_CLI_TOOLS").expect("run scripts/programs")).join(name)
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

impl World {
    /// Not in /tmp, which is writable in the sandbox and often a tmpfs.
    pub fn new() -> Self {
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
        // Under `nohup` or `&` these are ignored, and every command of the test would inherit that.
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
            if launcher::sys::is_ignored(signal) {
                launcher::sys::reset_signal(signal);
            }
        }
        let scratch = tempfile::Builder::new().prefix("safe-cli-").tempdir_in("/var/tmp").unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let world = Self {
            home: root.join("home"),
            project: root.join("project"),
            root,
            _scratch: scratch,
        };
        fs::create_dir(&world.home).and(fs::create_dir(&world.project)).unwrap();
        world.write("../outside/secret", SECRET);
        world
    }

    /// From the project, or from home after `~/`.
    pub fn path(&self, name: &str) -> PathBuf {
        match (name.strip_prefix("~/"), name.strip_prefix("../")) {
            (Some(rest), _) => self.home.join(rest),
            (_, Some(rest)) => self.root.join(rest),
            _ => self.project.join(name),
        }
    }

    pub fn name(&self, name: &str) -> String {
        self.path(name).to_str().unwrap().into()
    }

    fn make_way(&self, name: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.make_way(name);
        fs::write(&path, contents).unwrap();
        path
    }

    /// Written by a child, or another test's fork could hold it open and make it "text file busy".
    pub fn script(&self, name: &str, contents: &str) -> PathBuf {
        let path = self.make_way(name);
        self.command("sh")
            .args(["-c", "cat > \"$0\" && chmod 755 \"$0\""])
            .arg(&path)
            .feed(contents)
            .ok();
        path
    }

    pub fn copy(&self, from: &str, name: &str) -> PathBuf {
        let path = self.make_way(name);
        self.command("cp").arg(from).arg(&path).run().ok();
        path
    }

    pub fn link(&self, name: &str, target: impl AsRef<Path>) {
        symlink(target, self.make_way(name)).unwrap();
    }

    pub fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn exists(&self, name: &str) -> bool {
        self.path(name).symlink_metadata().is_ok()
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Writes a policy that extends `default` with `members`, and returns the flag for it.
    pub fn policy(&self, members: &str) -> String {
        let name = (0..)
            .map(|number| format!("../policies/{number}.json"))
            .find(|name| !self.exists(name))
            .unwrap();
        let path =
            self.write(&name, format!(r#"{{"version": 1, "extends": ["default"], {members}}}"#));
        format!("--policy {}", path.display())
    }

    /// Outside the sandbox, with nothing of this machine's environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", &self.home)
            .env("SAFE_CLI", binary())
            .envs(std::env::vars_os().filter(|(name, _)| name == "SAFE_CLI_TEST_ROOT_IS_NOBODY"));
        command
            .current_dir(&self.project)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// A shell line outside the sandbox, in which `$SAFE_CLI` is the binary.
    pub fn host(&self, line: &str) -> Ran {
        self.command("bash").args(["-c", line]).run()
    }

    pub fn cli(&self, words: &str) -> Command {
        let mut command = self.command(binary());
        command.args(words.split_whitespace());
        command
    }

    pub fn exec(&self, flags: &str, words: &[&str]) -> Command {
        let mut command = self.cli(&format!("exec {flags} --"));
        command.args(words);
        command
    }

    pub fn sh(&self, flags: &str, line: &str) -> Ran {
        self.exec(flags, &["bash", "-c", line]).run()
    }

    pub fn python(&self, flags: &str, code: &str) -> Ran {
        self.exec(flags, &[PYTHON, "-c", code]).run()
    }

    /// Commits all that the project holds, in a new repository.
    pub fn commit(&self) {
        self.write("~/.gitconfig", "[user]\nname = Test\nemail = test@example.test\n");
        self.host("git init -q -b main && git add -A && git commit -qm First").ok();
    }

    /// Changes if anything beneath these does: a name, a mode, a time or a byte.
    pub fn state(&self, paths: &str) -> String {
        self.host(&format!(
            "find {paths} -printf '%p %m %T@ %C@ %l\\n' -type f -exec cksum {{}} + | sort"
        ))
        .ok()
    }

    /// As `state`, without what bringing a workspace's commits back adds to a git directory.
    pub fn state_but_for_commits(&self, paths: &str) -> String {
        let state = self.state(paths);
        let is_added = |line: &&str| {
            let name = line.split(' ').next().unwrap_or_default();
            name.ends_with("/refs")
                || ["/objects/pack", "/refs/safe-cli"].iter().any(|part| line.contains(part))
        };
        state.lines().filter(|line| !is_added(line)).collect::<Vec<_>>().join("\n")
    }

    /// Compiles C on the host.
    pub fn compile(&self, name: &str, flags: &str, source: &str) -> PathBuf {
        let path = self.make_way(name);
        self.command("cc")
            .args(["-x", "c", "-", "-o"])
            .arg(&path)
            .args(flags.split_whitespace())
            .feed(source)
            .ok();
        path
    }

    /// Every path in the world.
    pub fn listing(&self) -> String {
        self.host("find .. | sort").ok()
    }

    /// A word for a command line, by which `survivors` finds the process.
    pub fn marker(&self) -> String {
        format!("marker-{}", self.root.file_name().unwrap().display())
    }

    pub fn survivors(&self) -> usize {
        let lines = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
        lines.filter(|line| String::from_utf8_lossy(line).contains(&self.marker())).count()
    }
}

pub trait Run {
    fn run(&mut self) -> Ran;
    fn feed(&mut self, input: &str) -> Ran;
}

impl Run for Command {
    fn run(&mut self) -> Ran {
        finish(self.spawn().unwrap())
    }

    fn feed(&mut self, input: &str) -> Ran {
        let mut child = self.stdin(Stdio::piped()).spawn().unwrap();
        // A command that is refused can exit before it has read anything.
        if let Err(error) = child.stdin.take().unwrap().write_all(input.as_bytes()) {
            assert_eq!(error.kind(), std::io::ErrorKind::BrokenPipe);
        }
        finish(child)
    }
}

pub fn finish(child: Child) -> Ran {
    let output = child.wait_with_output().unwrap();
    let [out, err] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
    Ran { code: output.status.code().unwrap_or(-1), out, err }
}

impl Ran {
    /// Asserts success, and returns the output without its last line break.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.out.trim_end_matches('\n').into()
    }

    /// Asserts that the command ran, failed for this reason, and did not print the secret.
    #[track_caller]
    pub fn denied(self, reason: &str) {
        let by_command = ![0, 125].contains(&self.code) && !self.err.starts_with("safe-cli:");
        assert!(by_command && self.err.contains(reason) && !self.out.contains(SECRET), "{self:?}");
    }

    /// As `denied`, for a path that is not granted: closed if it is beside the way to a grant or
    /// to the working directory, and absent anywhere else.
    #[track_caller]
    pub fn ungranted(self) {
        let is_absent = self.err.contains("No such file");
        self.denied(if is_absent { "No such file" } else { "Permission denied" });
    }

    /// Asserts that safe-cli gave this status, and a message with each of `words`.
    #[track_caller]
    pub fn says(self, code: i32, words: &[&str]) {
        assert!(self.code == code && words.iter().all(|word| self.err.contains(word)), "{self:?}");
    }

    /// As `says`, for a refusal: nothing ran, so nothing was printed.
    #[track_caller]
    pub fn refused(self, words: &[&str]) {
        assert_eq!(self.out, "", "{self:?}");
        self.says(125, words);
    }
}

/// The limit is for a hang, not a measure of speed.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !happened() {
        assert!(started.elapsed() < Duration::from_secs(30), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn signal(child: &Child, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), signal).unwrap();
}
