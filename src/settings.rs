//! The user's config file. The comments on its types are the descriptions in its JSON Schema.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstInputValue, CstRootNode};
use nix::fcntl::{Flock, FlockArg};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::binary::{self, Digest};
use crate::host::{self, Caller};
use crate::jsonc::{self, Format};
use crate::policy;

/// Which config a command uses.
#[derive(Debug, Clone, Default, clap::Args, Serialize, Deserialize)]
pub struct Source {
    /// In place of ~/.config/safe-cli/config.json
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Use the config's cache even if it is outside the allowed roots
    #[arg(long)]
    pub allow_outside_cache_root: bool,
}

/// What a user keeps for safe-cli.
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
    #[serde(default)]
    cache: Cache,
    /// A cgroup that is delegated to you and has no process, for limits on memory, CPU and processes.
    cgroup: Option<String>,
    /// The cache is in use only by --allow-outside-cache-root.
    #[serde(skip)]
    pub is_cache_outside: bool,
}

/// Paths are absolute, or start with "~" or a variable such as "${XDG_CACHE_HOME}".
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
struct Cache {
    /// Holds digests and workspaces. "${XDG_CACHE_HOME}/safe-cli" unless given.
    path: Option<String>,
    /// The path must be in one of these. "${XDG_CACHE_HOME}" unless given.
    allowed_roots: Option<Vec<String>>,
}

/// US dollars for a million tokens.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with \"input\" and \"output\"")]
pub struct Price {
    pub input: f64,
    pub output: f64,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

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

impl Source {
    pub fn path(&self, caller: &Caller) -> PathBuf {
        let usual = || caller.directory("XDG_CONFIG_HOME", ".config").join("safe-cli/config.json");
        self.config.clone().unwrap_or_else(usual)
    }

    /// Also points `caller` at the cache that the file names. The usual file need not exist.
    pub fn open(&self, caller: &mut Caller) -> Result<Settings, Error> {
        let path = self.path(caller);
        let mut settings: Settings = match (read(caller, &path)?, &self.config) {
            (Some(bytes), _) => parse(&path, &bytes)?,
            (None, None) => return Ok(Settings::default()),
            (None, Some(_)) => {
                return Err(unusable(&path, "you have no such file; create it, or name another"));
            }
        };
        let (cache, is_inside) =
            settings.cache.locate(caller).map_err(|problem| unusable(&path, &problem))?;
        if !is_inside && !self.allow_outside_cache_root {
            return Err(unusable(
                &path,
                &format!(
                    "the cache {} is outside \"allowed_roots\"; move it, add a root, or give --allow-outside-cache-root",
                    cache.display()
                ),
            ));
        }
        caller.cgroup = settings
            .cgroup
            .as_ref()
            .map(|text| policy::path(caller, text))
            .transpose()
            .map_err(|problem| unusable(&path, &problem))?;
        (caller.cache, settings.is_cache_outside) = (Some(cache), !is_inside);
        Ok(settings)
    }
}

impl Cache {
    /// Where it is, and whether that is under a root once links and `..` are followed.
    fn locate(&self, caller: &Caller) -> Result<(PathBuf, bool), String> {
        let named = self.path.as_ref().map(|text| policy::path(caller, text)).transpose()?;
        let cache = named.unwrap_or_else(|| caller.cache_directory());
        if self.path.is_none() && self.allowed_roots.is_none() {
            return Ok((cache, true));
        }
        let roots = self.allowed_roots.clone().unwrap_or_else(|| vec!["${XDG_CACHE_HOME}".into()]);
        let roots: Vec<_> =
            roots.iter().map(|root| policy::path(caller, root)).collect::<Result<_, _>>()?;
        let real = |path: &Path| caller.resolve(path).map(|found| found.path);
        let end = real(&cache).map_err(|error| {
            format!("cannot reach the cache {}: {}", cache.display(), host::describe(&error))
        })?;
        Ok((cache, roots.iter().any(|root| real(root).is_ok_and(|root| end.starts_with(root)))))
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
    let found = match caller.resolve(path) {
        Ok(found) if found.about.is_some() => found,
        // A service may be started with another user's HOME.
        Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(failed(error)),
        _ => return Ok(None),
    };
    binary::vet(caller, &found).map_err(|error| unusable(path, &error.cause()))?;
    host::read_settings(&found.path).map(Some).map_err(failed)
}

pub fn parse<T: Format>(path: &Path, bytes: &[u8]) -> Result<T, Error> {
    let located = |problem: jsonc::Problem| {
        format!("{}:{}: {problem}", path.display(), problem.line.unwrap_or(1))
    };
    jsonc::parse(bytes).map_err(|problem| Error(located(problem)))
}

fn unusable(path: &Path, problem: &str) -> Error {
    Error(format!("cannot use the config {}: {problem}", path.display()))
}
