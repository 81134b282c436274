//! Grants what the command and the policy's programs need to start, and checks the pin.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::environment::Environment;
use super::{Error, Request, Tree, grants, search_path, version_manager};
use crate::binary::{self, Coverage, Digest, Inspector, Pin, Program, Role};
use crate::host::Caller;
use crate::policy::{Origin, Policy};
use launcher::plan::Execute;

pub(super) struct Command {
    pub program: Program,
    pub args: Vec<OsString>,
    pub pin: Option<(Digest, Coverage)>,
}

pub(super) fn add(
    caller: &Caller,
    policy: &Policy,
    request: &Request,
    start: &Path,
    env: &mut Environment,
    tree: &mut Tree,
) -> Result<Command, Error> {
    let mut args = request.command.clone();
    if args.is_empty() {
        args.extend(policy.command.as_ref().map(|only| only.value.clone().into()));
    }
    let (limited, pinned) = (policy.execute.is_some(), !policy.digests.is_empty());
    // As `execvp` would after `chdir`: on the command's own `PATH`, and from where it starts.
    let callers_path = search_path::absolute(&caller.search_path(), start);
    let own_path = env.get(OsStr::new("PATH")).map(|list| search_path::absolute(list, start));
    let interpreter_path = own_path.as_ref().unwrap_or(&callers_path);
    let inspect =
        |name: &Path, tree: &Tree, whole_package: bool| -> Result<Program, binary::Error> {
            let system_granted = !limited && tree.host(Path::new("/usr/lib")).is_some();
            let granted = &|path: &Path| !whole_package && tree.host(path).is_some();
            let inspector = Inspector { caller, interpreter_path, system_granted, granted };
            let found = match name.as_os_str().as_encoded_bytes().contains(&b'/') {
                true => Some(start.join(name).components().collect()),
                false => own_path
                    .iter()
                    .chain([&callers_path])
                    .find_map(|list| inspector.find(name, list)),
            };
            inspector.inspect(&found.ok_or_else(|| binary::Error::NotOnPath(name.into()))?)
        };

    let program = match args.first().map(|name| inspect(name.as_ref(), tree, pinned)) {
        None if request.review.is_none() => return Err(Error::NoCommand),
        None => Program::default(),
        Some(Err(_)) if request.review.is_some() && request.lenient => Program::default(),
        Some(program) => program?,
    };
    let is_checked = !request.lenient && !args.is_empty();
    if let Some(only) = policy.command.as_ref().filter(|_| is_checked)
        && caller.existing(&only.value).is_none_or(|only| only.path != program.target().path)
    {
        let (origin, expected) = (only.origin.clone(), only.value.clone());
        return Err(Error::OtherCommand { origin, expected, found: program.path });
    }
    let pin = if is_checked { check_pin(caller, policy, &program, tree)? } else { None };

    for name in &policy.programs {
        match inspect(name.value.as_ref(), tree, false) {
            Ok(other) if !is_bait(&other, tree) => expose(&other, env, tree),
            // A policy lists what some hosts lack. A flag names what this one should have.
            Err(error) if matches!(name.origin, Origin::Flag(_)) => return Err(error.into()),
            _ => {}
        }
    }
    expose(&program, env, tree);
    if is_checked {
        refuse_ungranted_shim(caller, &program, start, tree)?;
    }

    if let Some(listed) = &policy.execute {
        let_run(&program, tree);
        for (rule, found) in grants::resolve_all(caller, policy, listed)? {
            grants::refuse_planted(&rule.origin, &found, tree)?;
            if found.is_dir() {
                tree.mount(&found, |host| host.execute = Execute::Run);
            } else {
                let other =
                    inspect(&caller.absolute(&rule.value.path).unwrap_or(found.path), tree, false)?;
                expose(&other, env, tree);
                let_run(&other, tree);
            }
        }
    }
    // The exec then goes through a read-only mount of the very file that was hashed.
    for (_, file) in program.stages.iter().filter(|(role, _)| pinned && *role != Role::Loader) {
        tree.mount(file, |host| host.pinned = true);
    }
    Ok(Command { program, args, pin })
}

fn refuse_ungranted_shim(
    caller: &Caller,
    program: &Program,
    start: &Path,
    tree: &Tree,
) -> Result<(), Error> {
    for place in program.stages.iter().flat_map(|(_, file)| file.places()) {
        let lacking =
            place.parent().and_then(|shims| version_manager::lacking(caller, shims, start, tree));
        if let Some(flags) = lacking {
            return Err(Error::UngrantedShim { shim: place.into(), flags });
        }
    }
    Ok(())
}

/// A file or link in a writable directory on `PATH` could name any script of the user's, for the
/// command to read.
fn is_bait(program: &Program, tree: &Tree) -> bool {
    let mut steered = false;
    program.stages.windows(2).any(|pair| {
        let [(_, file), (next, _)] = pair else { return false };
        steered |= file.places().any(|place| tree.writable(place));
        steered && *next == Role::Interpreter && tree.host(&file.path).is_none()
    })
}

fn expose(program: &Program, env: &mut Environment, tree: &mut Tree) {
    for found in program.runtime.iter().chain(program.needs()) {
        tree.expose(found);
    }
    for directory in &program.library_directories {
        if tree.host(&directory.path).is_some() || tree.beneath(&directory.path).next().is_some() {
            tree.route(directory);
        }
    }
    for name in &program.variables {
        if let Some(value) = std::env::var_os(name) {
            env.entry(name.into()).or_insert(value);
        }
    }
}

/// Every other mount is `noexec`, so that the loader cannot be used to start another program.
fn let_run(program: &Program, tree: &mut Tree) {
    let libraries = program.libraries.iter().map(|file| (file, Execute::Load));
    for (file, execute) in
        libraries.chain(program.stages.iter().map(|(_, file)| (file, Execute::Run)))
    {
        if tree.host(&file.path).is_none_or(|host| host.execute < execute) {
            tree.mount(file, |host| (host.write, host.execute) = (false, execute));
        }
    }
}

fn check_pin(
    caller: &Caller,
    policy: &Policy,
    program: &Program,
    tree: &Tree,
) -> Result<Option<(Digest, Coverage)>, Error> {
    if policy.digests.is_empty() {
        return Ok(None);
    }
    let pin = Pin::new(caller, program)?;
    let parts = || program.needs().chain(&program.checkout).chain(&pin.linked);
    let at_or_above = parts().chain(&program.library_directories).flat_map(|part| part.places());
    let beneath = parts().flat_map(|part| tree.beneath(&part.path)).map(|(path, _)| path);
    let writable = |path: &&Path| tree.host(path).is_some_and(|host| host.write && !host.devices);
    if let Some(path) = at_or_above.chain(beneath).find(writable) {
        return Err(Error::WritablePin(path.into()));
    }

    let mut checked = None;
    for rule in &policy.digests {
        let (origin, path, expected) = (rule.origin.clone(), program.path.clone(), rule.value);
        checked = match pin.check(expected)? {
            Ok(coverage) => Some((expected, coverage)),
            Err(_) if pin.is_file_digest(expected)? => {
                return Err(Error::PartialPin { origin, path });
            }
            Err(found) => return Err(Error::Mismatch { origin, path, expected, found }),
        };
    }
    Ok(checked)
}
