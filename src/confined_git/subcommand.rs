//! The process that makes the sandbox for one run of git.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write, stdin};
use std::num::NonZeroU64;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use nix::sys::prctl;
use nix::sys::signal::Signal;

use super::{EMPTY_REPOSITORY, Job};
use crate::doctor;
use crate::host::Caller;
use crate::planner::{self, Isolation, Request};
use crate::policy::format::Seconds;
use crate::policy::{Composer, Origin, Place, Policy, Variable};
use crate::report::REFUSED;
use crate::sandbox::{self, Egress, Services};
use launcher::hooks;
use launcher::{Ending, Sandbox};

const ORIGIN: Origin = Origin::Flag("safe-cli's own git");

/// These keep git from trying to start a process, which would fail the step.
const SETTINGS: [&str; 5] = [
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "fastimport.unpackLimit=0",
    "gc.auto=0",
    "maintenance.auto=false",
];

/// The subcommand. Returns git's exit status, or `REFUSED` if git never started.
pub fn main(isolation: &OsStr) -> u8 {
    let isolation = if isolation == "landlock" { Isolation::Landlock } else { Isolation::Full };
    confine(isolation).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "{error}");
        REFUSED
    })
}

fn confine(isolation: Isolation) -> Result<u8, Box<dyn std::error::Error>> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let job = receive_job()?;
    let sandbox = match isolation {
        Isolation::Full if hooks::without("git-namespaces") => return Ok(REFUSED),
        Isolation::Full => Sandbox::prepare(),
        Isolation::Landlock => Sandbox::without_namespaces(),
    };
    let sandbox = sandbox.map_err(|error| doctor::advise(&error))?;

    let caller = Caller::current();
    let policy = policy(&caller, &job)?;
    let mut command = vec![job.program];
    let settings = job.settings.into_iter().chain(SETTINGS.map(OsString::from));
    command.extend(settings.flat_map(|setting| ["-c".into(), setting]));
    command.extend(job.args);
    let files = job.files.into_iter();
    let request = Request {
        command,
        cwd: job.cwd.map(PathBuf::from),
        files: files.map(|(name, text)| (Path::new(EMPTY_REPOSITORY).join(name), text)).collect(),
        isolation,
        is_own_git: true,
        ..Request::default()
    };
    let mut prepared = planner::prepare(&caller, &policy, request)?;

    let egress = Egress::new(prepared.take_egress(), egress::Mode::Enforce);
    let services = Services { egress, ..Services::default() };
    let outcome = sandbox::run(&caller, sandbox, &prepared, services).outcome;
    Ok(match outcome.map_err(|error| doctor::advise(&error))?.ending {
        Ending::Finished(status) if status.signal() == Some(libc::SIGXCPU) => {
            writeln!(
                io::stderr(),
                "a pattern in .gitignore or .gitattributes took too long to match"
            )?;
            u8::MAX
        }
        Ending::Finished(status) => {
            status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
        }
        Ending::Timeout => {
            writeln!(io::stderr(), "it timed out")?;
            u8::MAX
        }
        _ => u8::MAX,
    })
}

/// Reads without a buffer, since what follows the job is git's.
fn receive_job() -> io::Result<Job> {
    let mut input = File::from(stdin().as_fd().try_clone_to_owned()?);
    let mut length = [0; size_of::<usize>()];
    input.read_exact(&mut length)?;
    let mut job = Vec::new();
    input.take(usize::from_ne_bytes(length) as u64).read_to_end(&mut job)?;
    postcard::from_bytes(&job).map_err(io::Error::other)
}

fn policy(caller: &Caller, job: &Job) -> Result<Policy, crate::policy::Error> {
    let mut composer = Composer::new(caller);
    composer.add(Path::new("default"), &ORIGIN)?;
    let mut policy = composer.finish();
    policy.git.settings = false;
    policy.limits.timeout_s = job.timeout.map(|timeout| Seconds(timeout.as_secs_f64()));
    policy.limits.cpu_time_s = NonZeroU64::new(job.cpu_seconds);

    let grant = |path: &OsString| {
        ORIGIN.rule(Place { path: path.into(), optional: false, relative: false })
    };
    policy.read.extend(job.read.iter().map(grant));
    policy.write.extend(job.write.iter().map(grant));
    policy.deny.extend(job.deny.iter().map(grant));
    policy.programs.extend(job.programs.iter().map(|path| ORIGIN.rule(path.clone())));
    if !job.allow_processes {
        policy.syscalls.deny(ORIGIN.rule("@process".into()))?;
    }
    if let Some(name) = &job.allow_host {
        policy.network.allow_host(ORIGIN.rule(name.clone()))?;
    }

    let fixed = [
        ("PATH", "/usr/bin:/bin"),
        ("GIT_ATTR_NOSYSTEM", "1"),
        ("GIT_CONFIG_NOSYSTEM", "1"),
        ("GIT_CONFIG_GLOBAL", "/dev/null"),
        ("GIT_NO_LAZY_FETCH", "1"),
        ("GIT_NO_REPLACE_OBJECTS", "1"),
        ("GIT_TERMINAL_PROMPT", "0"),
    ];
    let fixed = fixed.map(|(name, value)| (name.into(), value.into()));
    for (name, value) in fixed.into_iter().chain(job.env.iter().cloned()) {
        policy.add_variable(ORIGIN.rule(Variable::Set(name, value)))?;
    }
    Ok(policy)
}
