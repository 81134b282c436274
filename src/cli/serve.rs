//! `safe-cli exec` for a program, which asks and is answered over a socket.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use clap::{Args, FromArgMatches};

use super::args::Exec;
use super::{exec, usage};
use crate::backend::request;
use crate::launcher::Sandbox;
use crate::report::{Destination, REFUSED, Report};
use crate::{host, sys};

pub fn run(descriptor: Option<OsString>) -> u8 {
    let socket =
        descriptor.and_then(|number| sys::take_inherited(number.to_str()?.parse().ok()?).ok());
    let Some(socket) = socket.map(UnixStream::from) else { return REFUSED };
    // Before the request is read, so that the sandbox's first process has no copy of it.
    let sandbox = Sandbox::prepare();
    let Ok(words) = request::receive(&socket) else { return REFUSED };
    // The program sends nothing more, so the next thing to happen to the socket is its end.
    if sys::die_on_input(&socket).is_err() || !host::has_reader(&socket) {
        return REFUSED;
    }
    let destination =
        Destination::Stream(std::os::fd::OwnedFd::from(socket).into(), "the socket".into());
    let command =
        Exec::augment_args(clap::Command::new("exec").no_binary_name(true).disable_help_flag(true));
    let problem = match command
        .try_get_matches_from(words)
        .and_then(|mut found| Exec::from_arg_matches_mut(&mut found))
    {
        Ok(args) if args.is_for_a_shell() => {
            "report, output-format and keep-fd are for the command line alone".into()
        }
        Ok(args) => return exec::run(args, Some(sandbox), Some(destination)),
        Err(error) => usage::one_line(&error),
    };
    let _ = destination.write(&Report::refused(REFUSED, problem, Duration::ZERO), true);
    REFUSED
}
