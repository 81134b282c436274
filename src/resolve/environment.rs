//! The command's environment: what the policy names, and the few variables that describe the sandbox.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Tree;
use crate::host::Caller;
use crate::policy::{Policy, Variable};

pub type Environment = BTreeMap<OsString, OsString>;

pub(super) fn from_policy(policy: &Policy) -> Environment {
    let mut all = Environment::new();
    for rule in &policy.env {
        match &rule.value {
            Variable::Set(name, value) => all.extend([(name.clone(), value.clone())]),
            Variable::Pass(name) => match name.as_bytes().strip_suffix(b"*") {
                Some(prefix) => all
                    .extend(env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(prefix))),
                None => all.extend(env::var_os(name).map(|value| (name.clone(), value))),
            },
        }
    }
    all
}

pub(super) fn complete(caller: &Caller, cwd: &Path, all: &mut Environment, tree: &mut Tree) {
    let name = OsStr::new(&caller.account.name);
    let path = visible_path(caller, tree);
    let path = path.iter().map(|path| ("PATH", &**path));
    let fixed = [
        ("HOME", caller.home.as_os_str()),
        ("LOGNAME", name),
        ("USER", name),
        ("PWD", cwd.as_os_str()),
    ];
    for (name, value) in path.chain(fixed) {
        all.entry(name.into()).or_insert_with(|| value.into());
    }
}

/// The caller's `PATH`, less the directories that have nothing visible. An empty one would mean the
/// current directory.
fn visible_path(caller: &Caller, tree: &mut Tree) -> Option<OsString> {
    let mut visible = |directory: &PathBuf| {
        let found = caller.existing(directory);
        let found = found.filter(|found| {
            tree.host(&found.path).is_some() || tree.beneath(&found.path).next().is_some()
        });
        found.inspect(|found| tree.route(found)).is_some()
    };
    let list = caller.search_path();
    env::join_paths(caller.search_directories(&list).filter(|directory| visible(directory)))
        .ok()
        .filter(|path| !path.is_empty())
}
