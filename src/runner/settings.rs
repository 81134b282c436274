//! The user's config file. The comments on its types are the descriptions in its JSON Schema.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstInputValue, CstRootNode};
use nix::fcntl::{Flock, FlockArg};
use schemars::JsonSchema;
use serde::Deserialize;

use super::prices::Price;
use super::{Code, Error};
use crate::binary::{self, Digest};
use crate::host::{self, Caller};
use crate::jsonc::{self, Format};

/// The settings of `safe-cli run`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a config, as an object")]
#[schemars(title = "safe-cli config")]
#[allow(dead_code, reason = "some keys are only checked")]
pub struct Settings {
    /// For editors. safe-cli does not read it.
    #[serde(rename = "$schema")]
    schema: Option<String>,
    /// The version of this format.
    #[schemars(extend("const" = Self::VERSION))]
    version: u64,
    /// For each adapter, the CLI that `safe-cli pin` stored.
    #[serde(default)]
    pub pins: BTreeMap<String, Pinned>,
    /// For each model, in place of the shipped list price.
    #[serde(default)]
    pub prices: BTreeMap<String, Price>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with \"path\" and \"sha256\"")]
pub struct Pinned {
    /// The command, by an absolute path.
    pub path: String,
    /// Of the program behind it.
    #[schemars(with = "String")]
    pub sha256: Digest,
    /// Where a script's interpreter was found, so that runs do not depend on PATH.
    pub interpreter_dir: Option<String>,
}

impl Format for Settings {
    const NAME: &str = "config";
    const VERSION: u64 = 1;
    const LEAST: &str = r#"{"version": 1}"#;
}

pub fn location(caller: &Caller, chosen: Option<&Path>) -> PathBuf {
    let usual = || caller.directory("XDG_CONFIG_HOME", ".config").join("safe-cli/config.json");
    chosen.map_or_else(usual, PathBuf::from)
}

impl Settings {
    /// The usual file need not exist.
    pub fn load(caller: &Caller, chosen: Option<&Path>) -> Result<Self, Error> {
        let path = location(caller, chosen);
        match (read(caller, &path)?, chosen) {
            (Some(bytes), _) => parse(&path, &bytes),
            (None, None) => Ok(Self::default()),
            (None, Some(_)) => {
                Err(unusable(&path, "it does not exist; create it, or name another"))
            }
        }
    }
}

/// Changes that one entry, and keeps the rest of the file as the user typed it.
pub fn store_pin(caller: &Caller, path: &Path, adapter: &str, pin: Pinned) -> Result<(), Error> {
    let failed = |error| unusable(path, &format!("writing it failed: {}", host::describe(&error)));
    let path = &caller.absolute(path).map_err(failed)?;
    let directory = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(failed)?;
    let _turn = Flock::lock(File::open(directory).map_err(failed)?, FlockArg::LockExclusive);

    let bytes = read(caller, path)?.unwrap_or_else(|| "{\n  \"version\": 1\n}\n".into());
    parse::<Settings>(path, &bytes)?;
    let tree = CstRootNode::parse(&String::from_utf8_lossy(&bytes), &jsonc::SYNTAX)
        .map_err(|error| unusable(path, &error.to_string()))?;
    let members = [("path", pin.path), ("sha256", pin.sha256.to_string())].into_iter();
    let members =
        members.chain(pin.interpreter_dir.map(|directory| ("interpreter_dir", directory)));
    let entry =
        CstInputValue::Object(members.map(|(key, text)| (key.into(), text.into())).collect());
    let pins = tree.object_value_or_set().object_value_or_set("pins");
    match pins.get(adapter) {
        Some(old) => old.set_value(entry),
        None => _ = pins.append(adapter, entry),
    }
    host::replace_file(path, tree.to_string().as_bytes()).map_err(failed)
}

/// It names programs to run, so nobody else may be able to change it.
fn read(caller: &Caller, path: &Path) -> Result<Option<Vec<u8>>, Error> {
    let failed = |error| unusable(path, &host::describe(&error));
    let found = caller.resolve(path).map_err(failed)?;
    if found.about.is_none() {
        return Ok(None);
    }
    binary::vet(caller, &found).map_err(|error| unusable(path, &error.cause()))?;
    host::read_settings(&found.path).map(Some).map_err(failed)
}

pub(super) fn parse<T: Format>(path: &Path, bytes: &[u8]) -> Result<T, Error> {
    jsonc::parse(bytes).map_err(|problem| {
        Code::InvalidConfig.because(format!(
            "{}:{}: {problem}",
            path.display(),
            problem.line.unwrap_or(1)
        ))
    })
}

fn unusable(path: &Path, problem: &str) -> Error {
    Code::InvalidConfig.because(format!("cannot use the config {}: {problem}", path.display()))
}
