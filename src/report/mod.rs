//! The report of a run: what happened, and what was enforced.

pub(crate) mod denials;
mod network;

pub use network::Ways;

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use crate::binary::Coverage;
use crate::doctor;
use crate::leftovers::Leftovers;
use crate::observe::{self, Access};
use crate::planner::landlock_only::NOT_HELD;
use crate::planner::{Blocked, Prepared};
use crate::workspace::Changes;
use launcher::{Ending, NAMESPACES, Outcome, Stream};

pub const OUTPUT_LIMIT: u8 = 123;
pub const TIMEOUT: u8 = 124;
pub const REFUSED: u8 = 125;
pub const NOT_EXECUTABLE: u8 = 126;
pub const NOT_FOUND: u8 = 127;

#[derive(Serialize, JsonSchema)]
pub struct Report {
    schema_version: u32,
    outcome: &'static str,
    pub exit_code: u8,
    signal: Option<i32>,
    /// The stream that passed its cap, or could not be delivered.
    stream: Option<&'static str>,
    pub error: Option<String>,
    stdout_bytes: u64,
    stderr_bytes: u64,
    streams_joined: bool,
    duration_s: f64,
    usage: Usage,
    /// Whether `denials` has paths and system calls. It always has those of the network.
    pub denials_observed: bool,
    pub denials: Vec<Denial>,
    /// With --explain-denials, the arguments to add to `exec` so that the command has what it needed.
    pub suggested_flags: Vec<String>,
    /// Files that the command made for git on the host to obey, under their new names.
    pub blocked: Vec<String>,
    /// Files that the command left in its private home, caches aside. Null if there were none.
    pub leftovers: Option<Leftovers>,
    /// Limits that a failed command may have run into, by their keys in a policy.
    pub limits_reached: Vec<&'static str>,
    /// The sandbox was built before its command came.
    pub prepared: bool,
    /// With --repo.
    pub workspace: Option<Changes>,
    network: Option<network::Traffic>,
    enforced: Enforced,
}

#[derive(Default, Serialize, JsonSchema)]
struct Usage {
    user_s: f64,
    system_s: f64,
    peak_rss_bytes: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Denial {
    pub access: Access,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub syscall: Option<&'static str>,
    #[serde(flatten)]
    pub network: Option<network::Refused>,
    pub fix: Option<String>,
}

#[derive(Default, Serialize, JsonSchema)]
struct Enforced {
    namespaces: &'static [&'static str],
    /// What `--isolation landlock` leaves open.
    not_held: &'static [&'static str],
    landlock_abi: u8,
    landlock_lacks: Vec<&'static str>,
    seccomp: bool,
    limits: serde_json::Map<String, serde_json::Value>,
    pin: Option<Pin>,
    network: Option<Ways>,
}

#[derive(Serialize, JsonSchema)]
struct Pin {
    sha256: String,
    covers: &'static str,
}

impl Report {
    /// The command never started, so nothing was enforced.
    pub fn refused(exit_code: u8, error: String, duration: Duration) -> Self {
        Self {
            schema_version: 1,
            outcome: "refused",
            exit_code,
            signal: None,
            stream: None,
            error: Some(error),
            stdout_bytes: 0,
            stderr_bytes: 0,
            streams_joined: false,
            duration_s: duration.as_secs_f64(),
            usage: Usage::default(),
            denials_observed: false,
            denials: Vec::new(),
            suggested_flags: Vec::new(),
            blocked: Vec::new(),
            leftovers: None,
            limits_reached: Vec::new(),
            prepared: false,
            workspace: None,
            network: None,
            enforced: Enforced::default(),
        }
    }

    /// The command has ended, and what was to follow it has failed.
    pub fn fail(&mut self, problem: String) {
        (self.outcome, self.exit_code, self.error) = ("workspace_error", REFUSED, Some(problem));
    }

    /// A command whose change to git's hooks or config does not stand has not succeeded.
    pub fn add_blocked(&mut self, blocked: &[Blocked]) {
        let moved = blocked.iter().filter_map(|blocked| blocked.moved_to.as_ref());
        self.blocked = moved.map(|path| path.to_string_lossy().into()).collect();
        if let Some(first) = blocked.first() {
            self.block(first.message.clone());
        }
    }

    /// The command made a change that does not stand, and may not know it.
    pub fn block(&mut self, problem: String) {
        if self.exit_code == 0 {
            (self.outcome, self.exit_code, self.error) = ("blocked", REFUSED, Some(problem));
        }
    }

    /// Adds what the tracer saw the command lack, and the flags that would grant it.
    pub fn add_denials(&mut self, found: &[observe::Denial]) {
        self.denials_observed = true;
        self.denials = found.iter().map(denials::for_report).collect();
        for flag in denials::flags(found) {
            self.suggested_flags
                .extend([flag.name().into(), flag.value().to_string_lossy().into()]);
        }
    }

    /// Files that are lost against our word are a failure of the run.
    pub fn add_leftovers(&mut self, mut leftovers: Leftovers) {
        if let Some(failure) = leftovers.failure.take() {
            if self.exit_code == 0 {
                (self.outcome, self.exit_code) = ("output_error", REFUSED);
            }
            self.error.get_or_insert(failure);
        }
        self.leftovers = Some(leftovers);
    }

    pub fn of(run: &Outcome, prepared: &Prepared, duration: Duration) -> Self {
        let name = |stream| match stream {
            Stream::Stdout => "stdout",
            Stream::Stderr => "stderr",
            Stream::Kept => "a kept descriptor",
        };
        let (mut signal, mut at, mut error) = (None, None, None);
        let (outcome, exit_code) = match run.ending {
            Ending::Finished(status) => {
                signal = status.signal();
                if signal == Some(libc::SIGSYS) {
                    error = Some("the command was killed by SIGSYS, as it is for any 32-bit system call; no grant can allow those, so use a 64-bit build".into());
                }
                signal.map_or(("exited", status.code().unwrap_or(0) as u8), |signal| {
                    ("signaled", 128 + signal as u8)
                })
            }
            Ending::Timeout => {
                let seconds = prepared.plan.limits.timeout.unwrap_or_default().as_secs_f64();
                error = Some(format!("the deadline of {seconds} s passed; --timeout sets it"));
                ("timeout", TIMEOUT)
            }
            Ending::OutOfMemory => {
                error = Some("the command ran out of memory; --max-memory sets its limit".into());
                signal = Some(libc::SIGKILL);
                ("out_of_memory", 128 + libc::SIGKILL as u8)
            }
            Ending::OutputLimit { stream, cap } => {
                let stream = *at.insert(name(stream));
                error = Some(match run.joined {
                    true => format!(
                        "stdout and stderr go to one place, and together passed the lower cap, {cap} bytes"
                    ),
                    false => {
                        format!("{stream} passed its cap of {cap} bytes; --max-{stream} sets it")
                    }
                });
                ("output_limit", OUTPUT_LIMIT)
            }
            Ending::OutputLost { stream, cause } => {
                let stream = at.insert(name(stream));
                error = Some(format!(
                    "writing the command's {stream} failed, so it was ended: {}",
                    cause.desc()
                ));
                ("output_error", REFUSED)
            }
        };
        let reached = [
            ("max_processes", run.usage.processes_refused),
            ("max_private_bytes", run.usage.private_full),
            ("max_file_bytes", signal == Some(libc::SIGXFSZ)),
            ("cpu_time_s", signal == Some(libc::SIGXCPU)),
        ];
        Self {
            limits_reached: reached
                .into_iter()
                .filter_map(|(name, is_reached)| is_reached.then_some(name))
                .collect(),
            outcome,
            signal,
            stream: at,
            error,
            stdout_bytes: run.stdout_bytes,
            stderr_bytes: run.stderr_bytes,
            streams_joined: run.joined,
            usage: Usage {
                user_s: run.usage.user.as_secs_f64(),
                system_s: run.usage.system.as_secs_f64(),
                peak_rss_bytes: run.usage.peak_rss_bytes,
            },
            enforced: Enforced::by(prepared),
            ..Self::refused(exit_code, String::new(), duration)
        }
    }
}

impl Enforced {
    /// The launcher starts a command only with every part of its Plan in force.
    fn by(Prepared { plan, pin, .. }: &Prepared) -> Self {
        let (limits, cgroup, is_full) =
            (plan.limits, plan.cgroup.clone().unwrap_or_default(), plan.landlock_only.is_none());
        let counts = [
            ("max_stdout_bytes", limits.stdout_bytes),
            ("max_stderr_bytes", limits.stderr_bytes),
            ("cpu_time_s", limits.cpu_seconds),
            ("max_file_bytes", limits.file_bytes),
            ("max_open_files", limits.open_files),
            ("max_processes", limits.processes.or(cgroup.processes)),
            ("max_memory_bytes", cgroup.memory_bytes),
            ("max_private_bytes", is_full.then_some(limits.private_bytes)),
        ];
        let counts =
            counts.into_iter().filter_map(|(name, limit)| Some((name.into(), limit?.into())));
        let timeout =
            limits.timeout.map(|timeout| ("timeout_s".into(), timeout.as_secs_f64().into()));
        Self {
            namespaces: if is_full { &NAMESPACES } else { &[] },
            not_held: if is_full { &[] } else { &NOT_HELD },
            landlock_abi: plan.landlock_abi,
            landlock_lacks: doctor::landlock_lacks(plan.landlock_abi)
                .map(|(name, _)| name)
                .collect(),
            seccomp: true,
            network: None,
            limits: counts
                .chain(timeout)
                .chain(cgroup.cpus.map(|cpus| ("max_cpus".into(), cpus.into())))
                .collect(),
            pin: pin.map(|(digest, coverage)| Pin {
                sha256: digest.to_string(),
                covers: if coverage == Coverage::File { "file" } else { "chain" },
            }),
        }
    }
}
