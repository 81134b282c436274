//! Plans the run again with suggested flags, to see what they grant and that none is refused.
//! Nothing is started, and nothing on the host changes.

use std::path::{Path, PathBuf};

use super::Flag;
use super::lack::View;
use crate::planner::{self, Error, Request, Sealed};
use crate::policy::{Composer, Origin, Place, Policy};

/// The built-in policy `name`, alone.
pub(super) fn built_in(name: &str, view: &View) -> Result<Policy, Error> {
    let mut composer = Composer::new(view.caller);
    composer.add(Path::new(name), &Origin::Flag("--policy"))?;
    Ok(composer.finish())
}

/// The files that `command` would have under `policy` and `flags`. The command can be left out.
pub(super) fn plan<'a>(
    policy: &Policy,
    flags: impl IntoIterator<Item = &'a Flag>,
    command: Option<&Path>,
    view: &View,
) -> Result<Sealed, Error> {
    let mut trial = Policy {
        read: policy.read.clone(),
        write: policy.write.clone(),
        deny: policy.deny.clone(),
        deny_patterns: policy.deny_patterns.clone(),
        private: policy.private.clone(),
        home: policy.home.clone(),
        programs: policy.programs.clone(),
        execute: policy.execute.clone(),
        env: policy.env.clone(),
        files: policy.files.clone(),
        ..built_in("default", view)?
    };
    for flag in flags {
        let origin = Origin::Flag(flag.name());
        let place = |path: &PathBuf| {
            origin.rule(Place { path: path.clone(), optional: false, relative: false })
        };
        match flag {
            Flag::Policy(name) => {
                let added = built_in(name, view)?;
                trial.read.extend(added.read);
                trial.programs.extend(added.programs);
                trial.git = added.git;
            }
            Flag::Program(name) => trial.programs.push(origin.rule(name.to_string_lossy().into())),
            Flag::Read(path) => trial.read.push(place(path)),
            Flag::Write(path) => trial.write.push(place(path)),
            Flag::Deny(path) => trial.add_deny(view.caller, origin.rule(path.clone()))?,
            Flag::AllowSyscall(name) => trial.syscalls.allow(origin.rule(name.to_string()))?,
        }
    }
    let request = Request {
        command: command.into_iter().map(Into::into).collect(),
        cwd: Some(view.start().into()),
        review: Some(view.prepared.plan.landlock_abi),
        ..Request::default()
    };
    planner::prepare(view.caller, &trial, request)
}
