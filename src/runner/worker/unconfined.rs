//! The FLAGS tier: a plain child with an empty home in memory, and the broker on the host's loopback.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use nix::sys::prctl;
use nix::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use nix::sys::signal::{SigSet, kill};
use nix::unistd::getpid;
use tempfile::TempDir;

use super::login::Login;
use crate::planner::Environment;
use crate::runner::channel::{Job, Secret};
use crate::runner::{Code, Error};
use launcher::sys;
use launcher::{Server, process_tree};

const AWAITED: [Signal; 5] = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM];

pub struct Unconfined {
    scratch: TempDir,
    listener: TcpListener,
}

pub struct Start {
    pub command: Vec<OsString>,
    pub env: Environment,
    pub files: Vec<(PathBuf, Vec<u8>)>,
}

pub fn check(job: &Job) -> Result<(), Error> {
    let is_direct = matches!(job.secret, Secret::Login { .. });
    let setting = match () {
        () if !job.policies.is_empty() => "--policy",
        () if is_direct && !job.resolve.is_empty() => "--resolve",
        () if is_direct && !job.ca_certs.is_empty() => "--ca-cert",
        () => return Ok(()),
    };
    Err(Code::SandboxRequired
        .because(format!("with no sandbox, nothing would enforce {setting}; use the OS tier")))
}

impl Unconfined {
    pub fn prepare() -> io::Result<Self> {
        // The CLI cannot read the key in our memory, and its orphans become our children.
        prctl::set_dumpable(false).and(prctl::set_child_subreaper(true))?;
        sys::reset_signal(libc::SIGCHLD);
        SigSet::from_iter(AWAITED).thread_block()?;
        let mode = fs::Permissions::from_mode(0o700);
        let scratch = tempfile::Builder::new()
            .prefix("safe-cli-")
            .permissions(mode)
            .tempdir_in("/dev/shm")?;
        ["home", "work", "tmp"]
            .iter()
            .try_for_each(|name| fs::create_dir(scratch.path().join(name)))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        Ok(Self { scratch, listener })
    }

    pub fn directory(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn broker_address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    pub fn killer(&self) -> impl Fn() + Send + use<> {
        || _ = kill(getpid(), SIGTERM)
    }

    pub fn run(self, start: Start, serve: Server, login: Option<&Login>) -> io::Result<ExitStatus> {
        for (path, contents) in start.files {
            path.parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::write(&path, contents))?;
        }
        if let Some(login) = login {
            login.follow(File::open(self.directory("home"))?.into());
        }
        let mut command = Command::new(&start.command[0]);
        command
            .args(&start.command[1..])
            .env_clear()
            .envs(start.env)
            .current_dir(self.directory("work"))
            .process_group(0);
        sys::tie_to_us(&mut command);
        sys::close_on_exec_from(3)?;
        let mut child = command.spawn()?;
        let served = serve(vec![self.listener.into()]);
        while served.is_ok()
            && child.try_wait()?.is_none()
            && SigSet::from_iter(AWAITED).wait()? == SIGCHLD
        {}
        let status = child.kill().and_then(|()| child.wait());
        process_tree::kill_all(|_| true);
        // The home goes with `self`.
        login.map(Login::save);
        served.and(status)
    }
}
