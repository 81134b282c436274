//! Starts the real sandbox with a probe for its command, and sets each claim against what the probe finds.

mod claims;
mod probe;
mod rehearsal;

pub use probe::main as probe;
pub use rehearsal::{REHEARSE, main as rehearse};

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use nix::sys::stat::Mode;
use serde::Serialize;

use self::claims::{Claims, Props};
use super::{Options, Survey};
use crate::host::{self, Caller};
use crate::policy::format::Limits;
use crate::policy::{Origin, Place, Policy, Rule};

/// The subcommand that runs inside.
pub const PROBE: &str = "__probe";
const MADE_UP_KEY: &str = "made-up-key-for-verify";

#[derive(Serialize)]
pub struct Check {
    pub area: &'static str,
    pub claim: String,
    pub expected: String,
    pub observed: String,
    pub detail: String,
    pub ok: bool,
}

#[derive(Serialize)]
pub struct Verification {
    pub ok: bool,
    pub checks: Vec<Check>,
    pub not_checked: Vec<String>,
}

/// Lets the probe take the place of the policy's command, and have its say.
fn adapt_policy(policy: &mut Policy) {
    if let Some(Rule { value, why, origin }) = policy.command.take() {
        policy.programs.push(Rule {
            value: value.to_string_lossy().into(),
            why: why.clone(),
            origin: origin.clone(),
        });
        let place = Place { path: value, optional: true, relative: false };
        policy.execute.iter_mut().for_each(|listed| {
            listed.push(Rule { value: place.clone(), why: why.clone(), origin: origin.clone() })
        });
    }
    policy.digests.clear();
    let Limits {
        cpu_time_s, max_file_bytes, max_open_files, max_processes, max_private_bytes, ..
    } = policy.limits;
    policy.limits = Limits {
        cpu_time_s,
        max_file_bytes,
        max_open_files,
        max_processes,
        max_private_bytes,
        ..Limits::default()
    };
}

/// What `command` needs to start is granted too. It is not run.
pub fn verify(
    caller: &Caller,
    name: &Path,
    mut policy: Policy,
    command: Option<PathBuf>,
) -> Result<Verification, String> {
    let options = Options { command: command.clone(), ..Options::default() };
    let real = Survey::new(caller, &policy, &options).map_err(|error| error.to_string())?;
    if let Some(refusal) = &real.refusal {
        return Err(refusal.to_string());
    }
    let set = super::survey::set_limits(&policy).into_keys();
    let mut not_checked: Vec<_> = set.filter(|limit| probe::resource(limit).is_none()).collect();

    // Not in /tmp, which the sandbox has its own of.
    let scratch =
        tempfile::tempdir_in("/var/tmp").or_else(|_| tempfile::tempdir()).map_err(failed)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(failed)?;
    let port = listener.local_addr().map_err(failed)?.port();
    let (canary, fifo) = (scratch.path().join("canary"), scratch.path().join("fifo"));
    fs::write(&canary, "").map_err(failed)?;
    nix::unistd::mkfifo(&fifo, Mode::S_IRWXU).map_err(|error| failed(error.into()))?;
    thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|stream| drop(thread::spawn(move || answer(&stream))))
    });

    adapt_policy(&mut policy);
    let mut arguments: Vec<OsString> =
        vec![port.to_string().into(), name.into(), command.clone().unwrap_or_default().into()];
    if let Some(command) = command {
        policy.programs.push(Origin::Flag("--program").rule(command.to_string_lossy().into()));
    }
    let own = env::current_exe().map_err(failed)?;
    let options = Options { command: Some(own.clone()), ..Options::default() };
    let survey = Survey::new(caller, &policy, &options).map_err(|error| error.to_string())?;
    let claims = Claims::of(&survey, &Props { canary, port }).map_err(|error| error.to_string())?;
    let variables = claims.variables.clone();
    let checks = run_probes(&own, &arguments, claims, &mut not_checked)?;

    // The grant that this needs changes the tree, so it has a sandbox of its own.
    let place = Place { path: scratch.path().into(), optional: false, relative: false };
    policy.read.push(Origin::Flag("--read").rule(place));
    arguments.push(scratch.path().into());
    let survey = Survey::new(caller, &policy, &options).map_err(|error| error.to_string())?;
    let mut claims = Claims::of_landlock(&survey, &fifo);
    claims.variables = variables;
    let of_landlock = run_probes(&own, &arguments, claims, &mut not_checked)?;

    let checks: Vec<_> = of_landlock.into_iter().chain(checks).collect();
    Ok(Verification { ok: checks.iter().all(|check| check.ok), checks, not_checked })
}

fn failed(error: io::Error) -> String {
    format!("setting up the probes failed: {}", host::describe(&error))
}

/// Starts `own`, which is this program, to run the probe in a sandbox. `REHEARSE` describes the `arguments`.
fn run_probes(
    own: &Path,
    arguments: &[OsString],
    Claims { list, variables, skipped, .. }: Claims,
    not_checked: &mut Vec<String>,
) -> Result<Vec<Check>, String> {
    not_checked.extend(skipped);
    let mut command = Command::new(own);
    command.arg(REHEARSE).args(arguments).envs(variables);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(failed)?;
    let probes = serde_json::to_vec(&list.iter().map(|claim| &claim.probe).collect::<Vec<_>>())
        .expect("a probe is plain data");
    let _ = child.stdin.take().map(|mut input| input.write_all(&probes));
    let ran = child.wait_with_output().map_err(failed)?;
    let answers = serde_json::from_slice::<Vec<(String, String)>>(&ran.stdout)
        .ok()
        .filter(|answers| answers.len() == list.len());
    let answers = answers.ok_or_else(|| match String::from_utf8_lossy(&ran.stderr).trim().strip_prefix("safe-cli: ") {
        Some(refusal) => refusal.to_owned(),
        None => format!("the probe could not run under this policy ({}); it needs @basic, @memory, @io and @files", ran.status),
    })?;

    let check = |(claim, (observed, detail)): (claims::Claim, _)| Check {
        area: claim.area,
        ok: observed == claim.expected,
        claim: claim.text,
        expected: claim.expected,
        observed,
        detail,
    };
    Ok(list.into_iter().zip(answers).map(check).collect())
}

/// 200 for a request with our key in it, and 204 for any other.
fn answer(mut stream: &std::net::TcpStream) {
    let head: String = BufReader::new(stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let status = if head.contains(MADE_UP_KEY) { 200 } else { 204 };
    let _ = write!(stream, "HTTP/1.1 {status} OK\r\ncontent-length: 0\r\n\r\n");
}
