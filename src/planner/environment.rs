//! The command's environment: what the policy names, and the few variables that describe the sandbox.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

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

/// `home` and `cwd` are the command's.
pub(super) fn complete(caller: &Caller, home: &Path, cwd: &Path, all: &mut Environment) {
    // A policy that passes `HOME` means the home that works inside.
    if all.get(OsStr::new("HOME")).is_some_and(|given| *given == caller.home) {
        all.remove(OsStr::new("HOME"));
    }
    let name = OsStr::new(&caller.account.name);
    let fixed =
        [("HOME", home.as_os_str()), ("LOGNAME", name), ("USER", name), ("PWD", cwd.as_os_str())];
    for (name, value) in fixed {
        all.entry(name.into()).or_insert_with(|| value.into());
    }
}
