//! `safe-cli smoke`.

use std::ffi::OsString;

use clap::Subcommand;

use super::print::{inert, out, say};
use crate::smoke::{headless, swebench};

#[derive(Subcommand)]
pub enum Smoke {
    /// Check each output profile with short model calls, of which three have tools
    Headless {
        /// Flags for `safe-cli run`, such as --adapter
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "FLAG")]
        flags: Vec<OsString>,
    },
    /// Have an agent try one SWE-bench instance, and print the report; exits 1 below the local quality bar
    Swebench(Box<swebench::Flags>),
}

pub fn run(which: Smoke) -> u8 {
    match which {
        Smoke::Headless { flags } => checklist(&flags),
        Smoke::Swebench(flags) => match swebench::run(&flags) {
            Ok((report, passed)) => out(&report).max((!passed).into()),
            Err(problem) => {
                say(problem);
                2
            }
        },
    }
}

fn checklist(flags: &[OsString]) -> u8 {
    let show = |(name, outcome): (String, Result<(), String>)| match outcome {
        Ok(()) => out(&format!("ok      {name}\n")),
        Err(problem) => out(&format!("FAILED  {name}: {}\n", inert(&problem))).max(1),
    };
    headless::checks(flags).map(show).max().unwrap_or(1)
}
