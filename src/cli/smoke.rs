//! `safe-cli smoke`.

use std::ffi::OsString;

use clap::Subcommand;

use super::print::{inert, out};
use crate::smoke::headless;

#[derive(Subcommand)]
pub enum Smoke {
    /// Check each output profile with three short model calls
    Headless {
        /// Flags for `safe-cli run`, such as --adapter
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "FLAG")]
        flags: Vec<OsString>,
    },
}

pub fn run(Smoke::Headless { flags }: Smoke) -> u8 {
    let show = |(name, outcome): (String, Result<(), String>)| match outcome {
        Ok(()) => out(&format!("ok      {name}\n")),
        Err(problem) => out(&format!("FAILED  {name}: {}\n", inert(&problem))).max(1),
    };
    headless::checks(&flags).map(show).max().unwrap_or(1)
}
