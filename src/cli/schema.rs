//! `safe-cli schema`.

use schemars::schema_for;

use super::print::out;
use crate::policy::format::Document;
use crate::runner::adapters::format::Description;
use crate::runner::settings::Settings;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Of {
    Policy,
    Adapter,
    Config,
}

pub fn run(of: Of) -> u8 {
    let schema = match of {
        Of::Policy => schema_for!(Document),
        Of::Adapter => schema_for!(Description),
        Of::Config => schema_for!(Settings),
    };
    out(&format!("{:#}\n", schema.as_value()))
}
