//! The process that makes the sandbox for the probe. It sets the policy's pins aside, and so it
//! takes no command: all that it starts is this program's own probe.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::time::Duration;

use super::{PROBE, adapt_policy};
use crate::host::Caller;
use crate::planner::{self, Request};
use crate::policy::format::Seconds;
use crate::policy::{Composer, Origin, Place};
use crate::report::{REFUSED, Report};
use crate::sandbox::{self, Egress, Refusal, Services};
use crate::settings;
use egress::{Mode, Service};
use launcher::Sandbox;

/// The subcommand. Its arguments are the port of `verify`'s listener, the policy, a program to
/// grant or an empty word, and any directories to grant for reading.
pub const REHEARSE: &str = "__rehearse";

/// Returns the exit status.
pub fn main(words: impl Iterator<Item = OsString>) -> u8 {
    let words: Vec<_> = words.collect();
    run(&words).unwrap_or_else(|Refusal(status, reason)| {
        let _ = writeln!(io::stderr(), "safe-cli: {reason}");
        status
    })
}

fn run(words: &[OsString]) -> Result<u8, Refusal> {
    let misused = || Refusal(REFUSED, "only `safe-cli policy verify` can start a probe".into());
    let [port, name, program, directories @ ..] = words else { return Err(misused()) };
    let port: u16 = port.to_str().and_then(|port| port.parse().ok()).ok_or_else(misused)?;
    let sandbox = Sandbox::prepare()?;

    let mut caller = Caller::current();
    settings::Source::default().open(&mut caller)?;
    let mut composer = Composer::new(&caller);
    composer.add(name.as_ref(), &Origin::Flag("--policy"))?;
    let mut policy = composer.finish();
    if !program.is_empty() {
        policy.programs.push(Origin::Flag("--program").rule(program.to_string_lossy().into()));
    }
    for path in directories {
        let place = Place { path: path.into(), optional: false, relative: false };
        policy.read.push(Origin::Flag("--read").rule(place));
    }
    adapt_policy(&mut policy);
    policy.limits.timeout_s = Some(Seconds(120.0));

    let own = std::env::current_exe().map_err(|error| Refusal::failed("finding safe-cli", &error));
    let request = Request { command: vec![own?.into(), PROBE.into()], ..Request::default() };
    let mut sealed = planner::prepare(&caller, &policy, request)?;
    let mut config = sealed.take_egress();
    // The listener speaks plain HTTP.
    for service in config.iter_mut().flat_map(|config| &mut config.services) {
        if let Service::Broker(broker) = service {
            broker.origin.tls = false;
        }
    }
    let egress = Egress::new(config, Mode::Redirect((Ipv4Addr::LOCALHOST, port).into()));
    let finished =
        sandbox::run(&caller, sandbox, &sealed, Services { egress, ..Services::default() });
    let mut report = Report::of(&finished.outcome?, &sealed, Duration::ZERO);
    report.add_blocked(&finished.blocked);
    match report.error {
        Some(error) => Err(Refusal(report.exit_code, error)),
        None => Ok(report.exit_code),
    }
}
