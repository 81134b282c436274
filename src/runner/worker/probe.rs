//! Tries a tier as a call would, with our own program for the CLI.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Write, stdout};
use std::os::fd::AsFd;

use super::tier::{Tier, WORK};
use super::{failed, take_streams};
use crate::host::Caller;
use crate::planner::Request;
use crate::policy::{Composer, Origin};
use crate::runner::adapters::CLAUDE_CODE;
use crate::runner::program::Cli;
use crate::runner::{Code, Error};

pub fn probe(tier: OsString) -> u8 {
    let Ok(printed) = stdout().as_fd().try_clone_to_owned() else { return 1 };
    let outcome = take_streams().map_err(failed).and_then(|_pipes| run(&tier));
    File::from(printed).write_all(&serde_json::to_vec(&outcome).unwrap_or_default()).is_err().into()
}

fn run(tier: &OsStr) -> Result<(), Error> {
    let (tier, caller, own) =
        (Tier::prepare(tier)?, Caller::current(), std::env::current_exe().map_err(failed)?);
    let mut composer = Composer::new(&caller);
    composer.add("model-call".as_ref(), &Origin::Flag("the trial"))?;
    let cli = Cli::inspect(&caller, &CLAUDE_CODE, &own, None)?;
    let request = Request {
        command: vec![own.into(), "--version".into()],
        cwd: Some(WORK.into()),
        ..Request::default()
    };
    let launch = tier.plan(&caller, &composer.finish(), request, Some(&cli), None)?;
    let status = tier.run(&caller, launch, None, None)?;
    status
        .success()
        .then_some(())
        .ok_or_else(|| Code::SandboxRequired.because(format!("a trial in it failed ({status})")))
}
