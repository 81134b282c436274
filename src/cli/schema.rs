//! `safe-cli schema`.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, schema_for};

use super::print::out;
use crate::headless::{exec, native};
use crate::policy::format::Document;
use crate::runner::adapters::format::Description;
use crate::settings::Settings;
use crate::workspace::manage::Reply;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Of {
    Policy,
    Adapter,
    Config,
    /// What `run --output-format json` prints
    RunJson,
    /// What `exec --output-format json` prints
    ExecJson,
    /// A native line of either
    StreamJson,
    /// What `workspace --json` prints
    WorkspaceJson,
}

fn printed<T: JsonSchema>() -> Schema {
    SchemaSettings::default().for_serialize().into_generator().into_root_schema_for::<T>()
}

pub fn run(of: Of) -> u8 {
    let schema = match of {
        Of::Policy => schema_for!(Document),
        Of::Adapter => schema_for!(Description),
        Of::Config => schema_for!(Settings),
        Of::RunJson => printed::<native::Object>(),
        Of::ExecJson => printed::<exec::Object>(),
        Of::StreamJson => printed::<native::Line>(),
        Of::WorkspaceJson => printed::<Reply>(),
    };
    out(&format!("{:#}\n", schema.as_value()))
}
