//! Runs one job outside the sandbox and inside it, and compares what came of the two runs.
//!
//! Each run has its own copy of the job's files, mounted at `/mnt`, a cleared environment, and
//! namespaces in which the only network is a loopback.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::{getegid, geteuid};
use serde::Deserialize;

use crate::snapshot::Snapshot;
use crate::support::{Ran, Run, binary, is_root};

pub const HOME: &str = "/mnt/home";
pub const PROJECT: &str = "/mnt/home/project";
const ORDINARY_USER: u32 = 54321;

/// Scripts are for `bash -euo pipefail`. Paths are absolute, or start from `HOME`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Job {
    /// Changes the host's settings. It runs as root before each run, on a private copy of `/etc`.
    pub host: String,
    /// Makes the job's files, anywhere in `/mnt`. It runs once, unconfined, in `PROJECT`.
    pub set_up: String,
    /// The flags of `safe-cli exec`, as a shell would take them.
    pub flags: String,
    pub script: String,
    /// The script itself is not confined, and confines a command by calling `sandbox COMMAND...`.
    /// In the outside run, that function just runs the command.
    pub calls_sandbox: bool,
    /// Runs unconfined after each run. What it prints is compared too.
    pub afterwards: String,
    /// The caller's variables, besides `HOME`, `LANG`, `LOGNAME`, `PATH`, `SHELL` and `USER`.
    pub env: BTreeMap<String, String>,
    /// The working directory, if it is not `PROJECT`.
    pub cwd: Option<String>,
    /// Paths that differ between any two runs, or that hold a program's own state.
    /// `~/.cache` is never compared.
    pub ignore: Vec<String>,
    /// The program refuses to run as root.
    pub not_as_root: bool,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// The same status, output and files.
    Same,
    /// It failed inside with a message, and all that was there before is as it was.
    FailedLoudly,
    /// Anything else, with what differs.
    Different(String),
}

#[derive(Debug)]
pub struct Outcome {
    pub verdict: Verdict,
    pub outside: Ran,
    pub inside: Ran,
}

/// Root's part of a run. It takes the copy of the files, then the command.
const ENTER: &str = r#"
    copy=$1; shift
    /bin/ip link set lo up
    mount --bind "$SAFE_CLI" "$copy/safe-cli"
    mount --rbind "$copy" /mnt
    for place in /tmp /var/tmp /dev/shm; do mount -t tmpfs none $place; done
    mkdir /tmp/etc; mount -t tmpfs -o mode=755 none /tmp/etc
    if [ -n "$HOST" ]; then
        cp -a /etc/. /tmp/etc 2> /dev/null || true
        mount --bind /tmp/etc /etc
        bash -euo pipefail -c "$HOST"
    fi
    for entry in "passwd $PASSWD" "group $GROUP"; do
        file=${entry%% *}
        awk -F: -v new="${entry#* }" 'BEGIN { split(new, f); print new } $3 != f[3]' /etc/$file > /tmp/etc/$file.new
        mount --bind /tmp/etc/$file.new /etc/$file
    done
    umount /tmp/etc; rmdir /tmp/etc
    cd "$CWD"; unset HOST PASSWD GROUP CWD OLDPWD
    export SAFE_CLI=/mnt/safe-cli
    exec "$@""#;

impl Job {
    /// With `--write .`.
    pub fn new(script: &str) -> Self {
        Self { script: script.into(), flags: "--write .".into(), ..Self::default() }
    }

    pub fn run(&self) -> Outcome {
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
        let scratch = tempfile::Builder::new().prefix("safe-cli-").tempdir_in("/var/tmp").unwrap();
        let [original, copy] = ["inside", "outside"].map(|name| scratch.path().join(name));
        self.make_files(&original);
        let copied = Command::new("cp").arg("-a").args([&original, &copy]).status().unwrap();
        assert!(copied.success());

        let before = self.snapshot(&original);
        let outside = self.run_script(&copy, r#"env -- "$@""#);
        let confined = format!(r#""$SAFE_CLI" exec {} -- "$@""#, self.flags);
        let inside = self.run_script(&original, &confined);
        let verdict = judge(&before, &outside, &inside);
        Outcome { verdict, outside: outside.ran, inside: inside.ran }
    }

    fn make_files(&self, files: &Path) {
        let (uid, gid) = self.user();
        for directory in [files, &files.join("home"), &files.join("home/project")] {
            fs::create_dir(directory).unwrap();
            chown(directory, Some(uid), Some(gid)).unwrap();
        }
        fs::write(files.join("safe-cli"), "").unwrap();
        if !self.set_up.is_empty() {
            self.shell(files, PROJECT.as_ref(), &self.set_up).run().ok();
        }
    }

    fn run_script(&self, files: &Path, sandbox: &str) -> Effects {
        let cwd = absolute(self.cwd.as_deref().unwrap_or(PROJECT));
        let body =
            if self.calls_sandbox { &self.script } else { r#"sandbox bash -euo pipefail -c "$1""# };
        let line = format!("sandbox() {{ {sandbox}; }}\n{body}");
        let ran = self.shell(files, &cwd, &line).args(["bash", &self.script]).run();
        let afterwards = (!self.afterwards.is_empty())
            .then(|| self.shell(files, &cwd, &self.afterwards).run().ok());
        Effects { ran, afterwards, files: self.snapshot(files) }
    }

    fn snapshot(&self, files: &Path) -> Snapshot {
        let ignored = self.ignore.iter().map(String::as_str).chain(["~/.cache"]);
        Snapshot::of(files, "/mnt".as_ref(), &ignored.map(absolute).collect::<Vec<_>>())
    }

    /// Root runs jobs as the user that `SAFE_CLI_TEST_AS` names, who then sees the owners of the
    /// host's files as they are.
    fn user(&self) -> (u32, u32) {
        let named = std::env::var("SAFE_CLI_TEST_AS").ok().map(|id| id.parse().unwrap());
        match named.or((self.not_as_root && is_root()).then_some(ORDINARY_USER)) {
            Some(id) => (id, id),
            None => (geteuid().as_raw(), getegid().as_raw()),
        }
    }

    fn shell(&self, files: &Path, cwd: &Path, script: &str) -> Command {
        let (uid, gid) = self.user();
        let name = if uid == 0 { "root" } else { "tester" };
        let mut command = Command::new("unshare");
        command.env_clear();
        let become_user = if is_root() {
            format!("setpriv --reuid {uid} --regid {gid} --clear-groups")
        } else {
            command.arg("--map-root-user").env("SAFE_CLI_TEST_ROOT_IS_NOBODY", "1");
            format!("unshare --map-user={uid} --map-group={gid}")
        };
        command
            .args(["--net", "--mount", "--ipc", "--pid", "--kill-child", "--mount-proc"])
            .args(["sh", "-ec", ENTER, "sh"])
            .arg(files)
            .args(become_user.split(' '))
            .args(["timeout", "--foreground", "120", "bash", "-euo", "pipefail", "-c", script]);
        command
            .envs([("HOME", HOME), ("USER", name), ("LOGNAME", name), ("SHELL", "/bin/bash")])
            .envs([("PATH", "/usr/bin:/bin"), ("LANG", "C.UTF-8"), ("HOST", &self.host)])
            .env("PASSWD", format!("{name}:x:{uid}:{gid}::{HOME}:/bin/bash"))
            .env("GROUP", format!("{name}:x:{gid}:"))
            .env("CWD", cwd)
            .env("SAFE_CLI", binary())
            .envs(std::env::vars_os().filter(|(name, _)| name == "SAFE_CLI_TEST_LANDLOCK_ABI"))
            .envs(&self.env);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

fn absolute(path: &str) -> PathBuf {
    Path::new(HOME).join(path.strip_prefix("~/").unwrap_or(path))
}

struct Effects {
    ran: Ran,
    afterwards: Option<String>,
    files: Snapshot,
}

impl Effects {
    /// Without what safe-cli itself has to say.
    fn own_stderr(&self) -> Vec<&str> {
        self.ran.err.lines().filter(|line| !line.starts_with("safe-cli: ")).collect()
    }
}

fn judge(before: &Snapshot, outside: &Effects, inside: &Effects) -> Verdict {
    let streams = [
        ("the status", outside.ran.code != inside.ran.code),
        ("stdout", outside.ran.out != inside.ran.out),
        ("stderr", outside.own_stderr() != inside.own_stderr()),
        ("what ran afterwards", outside.afterwards != inside.afterwards),
    ];
    let streams = streams.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name.into());
    let differences: Vec<String> =
        streams.chain(outside.files.differences(&inside.files)).collect();
    if differences.is_empty() {
        return Verdict::Same;
    }
    if inside.ran.code == 0 || inside.ran.err.trim().is_empty() {
        return Verdict::Different(format!("silently differs in {}", differences.join(", ")));
    }
    // Half of a move is a loss, so it is not enough that each change was also made outside.
    let harmed = before.changed_in(&inside.files);
    if harmed.is_empty() || inside.files == outside.files {
        return Verdict::FailedLoudly;
    }
    Verdict::Different(format!("failed after changing {}", harmed.join(", ")))
}
