//! Adds layers up into one Policy. A layer comes after those it extends, and counts once.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use super::entry::Short;
use super::format::{self, Document, Entry, Execute, Limits, Located, PortEntry, Scope};
use super::network::Network;
use super::source::{self, Source};
use super::syscalls::oci;
use super::variables::Variables;
use super::{DenyPattern, Error, Origin, PathRule, Place, Policy, Rule, Variable};
use crate::host::Caller;

const MAX_DEPTH: usize = 64;

pub struct Composer<'a> {
    caller: &'a Caller,
    policy: Policy,
    executes_granted: bool,
    /// The layers being read, outermost first.
    open: Vec<Source>,
    done: BTreeSet<Source>,
}

impl<'a> Composer<'a> {
    pub fn new(caller: &'a Caller) -> Self {
        let (policy, open, done) = Default::default();
        Self { caller, policy, executes_granted: false, open, done }
    }

    /// Adds a built-in policy by name, or a file by path.
    pub fn add(&mut self, name: &Path, origin: &Origin) -> Result<(), Error> {
        self.include(&Source::find(name, None, origin)?, origin)
    }

    pub fn finish(mut self) -> Policy {
        if !self.executes_granted {
            self.policy.execute.get_or_insert_default();
        }
        self.policy
    }

    fn include(&mut self, source: &Source, origin: &Origin) -> Result<(), Error> {
        let file = match source {
            Source::File(path) => self.caller.existing(path).filter(|found| found.is_file()),
            Source::BuiltIn(..) => None,
        };
        let identity = file.as_ref().map_or(source.clone(), |file| Source::File(file.path.clone()));
        if let Some(start) = self.open.iter().position(|open| *open == identity) {
            let names: Vec<_> =
                self.open[start..].iter().chain([&identity]).map(Source::name).collect();
            return Err(
                origin.error(format!("\"extends\" has a cycle; break it: {}", names.join(" -> ")))
            );
        }
        if self.open.len() == MAX_DEPTH {
            return Err(
                origin.error(format!("\"extends\" is nested over {MAX_DEPTH} deep; flatten it"))
            );
        }
        if let Source::File(path) = source {
            self.policy.files.push(path.clone());
        }
        if !self.done.insert(identity.clone()) {
            return Ok(());
        }
        let document = source.read(origin)?;
        let policy_directory = file.as_ref().and_then(|file| file.path.parent());
        let layer = Layer {
            name: source.name(),
            variables: Variables { caller: self.caller, policy_directory },
        };

        self.open.push(identity);
        for base in &document.extends {
            let (origin, name) = (layer.at(base.line), &base.value.0.name);
            let name = match name.starts_with(['~', '$']) {
                true => layer.variables.path(name).map_err(|problem| origin.error(problem))?,
                false => name.into(),
            };
            self.include(&Source::find(&name, policy_directory, &origin)?, &origin)?;
        }
        self.open.pop();
        self.executes_granted |=
            matches!(document.filesystem.execute, Some(Execute::Scope(Scope::Granted)));
        layer.apply(document, &mut self.policy)
    }
}

#[cfg(any(test, feature = "fuzz"))]
pub(super) fn apply_alone(
    caller: &Caller,
    document: Document,
    policy: &mut Policy,
) -> Result<(), Error> {
    Layer { name: "".into(), variables: Variables { caller, policy_directory: None } }
        .apply(document, policy)
}

struct Layer<'a> {
    name: Rc<str>,
    variables: Variables<'a>,
}

impl Layer<'_> {
    fn at(&self, line: usize) -> Origin {
        Origin::File { name: Rc::clone(&self.name), line }
    }

    fn apply(&self, document: Document, policy: &mut Policy) -> Result<(), Error> {
        let Document {
            command,
            filesystem: files,
            network,
            syscalls,
            env,
            git,
            limits,
            requires,
            description,
            ..
        } = document;
        policy.description = description;
        if let Some(command) = command {
            self.command(command.value, self.at(command.line), policy)?;
        }
        policy.read.extend(self.paths(files.read)?);
        policy.write.extend(self.paths(files.write)?);
        policy.connect.extend(self.paths(files.connect)?);
        for entry in files.deny {
            self.deny(entry, policy)?;
        }
        policy.home = files.home.map(|home| self.path(home)).transpose()?.or(policy.home.take());
        policy.private.extend(self.paths(files.private)?);
        policy.programs.extend(self.names(files.programs));
        match files.execute {
            Some(Execute::Only(paths)) => {
                policy.execute.get_or_insert_default().extend(self.paths(paths)?)
            }
            Some(Execute::Scope(Scope::Command)) => _ = policy.execute.get_or_insert_default(),
            Some(Execute::Scope(Scope::Granted)) | None => {}
        }

        self.network(network, &mut policy.network)?;
        self.names(syscalls.allow).try_for_each(|rule| policy.syscalls.allow(rule))?;
        self.names(syscalls.deny).try_for_each(|rule| policy.syscalls.deny(rule))?;

        for Rule { value: Place { path, .. }, why, origin } in self.paths(syscalls.oci)? {
            let profile = source::read_file::<oci::Document>(&path, &origin)?.try_into();
            let profile = profile
                .map_err(|problem| origin.error(format!("{}: {problem}", path.display())))?;
            policy.files.push(path.clone());
            policy.syscalls.profiles.push((Rule { value: path, why, origin }, profile));
        }

        for Rule { value, why, origin } in self.names(env.pass) {
            policy.add_variable(Rule { value: Variable::Pass(value.into()), why, origin })?;
        }
        for (name, entry) in env.set.0 {
            let (format::Value { value, why }, origin) = (entry.value.0, self.at(entry.line));
            let value = self.variables.text(&value).map_err(|problem| origin.error(problem))?;
            policy.add_variable(Rule { value: Variable::Set(name.into(), value), why, origin })?;
        }

        policy.git.settings |= git.settings;
        policy.git.worktrees |= git.worktrees;
        policy.git.hide_secrets |= git.hide_secrets;
        policy.set_limits(limits);
        let highest = policy.landlock_abi.as_ref().map_or(0, |rule| rule.value);
        if let Some(least) = requires.landlock_abi.filter(|least| least.value > highest) {
            policy.landlock_abi = Some(self.at(least.line).rule(least.value));
        }
        Ok(())
    }

    fn command(
        &self,
        command: format::Command,
        origin: Origin,
        policy: &mut Policy,
    ) -> Result<(), Error> {
        let path = self.variables.path(&command.path).map_err(|problem| origin.error(problem))?;
        if let Some(other) = policy.command.as_ref().filter(|other| other.value != path) {
            return Err(origin
                .error(format!("{} names another command; keep one of the two", other.origin)));
        }
        if let Some(digest) = command.sha256 {
            policy
                .digests
                .push(origin.rule(digest.parse().map_err(|problem| origin.error(problem))?));
        }
        policy.command = Some(Rule { value: path, why: command.why, origin });
        Ok(())
    }

    fn network(&self, new: format::Network, network: &mut Network) -> Result<(), Error> {
        network.loopback |= new.loopback;
        network.certificates.extend(self.paths(new.ca)?);
        for Located { line, value: Short(format::Host { host, why }) } in new.allow {
            network.allow_host(Rule { value: host, why, origin: self.at(line) })?;
        }
        for (name, Located { line, value: Short(format::Value { value, why }) }) in new.resolve.0 {
            network.pin_address(&name, Rule { value, why, origin: self.at(line) })?;
        }
        network.forward.extend(new.forward.into_iter().map(
            |Located { line, value }| match value {
                PortEntry::Number(port) => self.at(line).rule(port),
                PortEntry::Object(format::Port { port, why }) => {
                    Rule { value: port, why, origin: self.at(line) }
                }
            },
        ));
        for Located { line, value: Short(format::Brokered { name, origin, why }) } in new.broker {
            network.use_route(name, Rule { value: origin, why, origin: self.at(line) })?;
        }
        new.routes
            .0
            .into_iter()
            .try_for_each(|(name, route)| network.declare(name, route.value, &self.at(route.line)))
    }

    fn deny(&self, entry: Entry<format::Path>, policy: &mut Policy) -> Result<(), Error> {
        let (origin, format::Path { path: text, why, .. }) = (self.at(entry.line), &entry.value.0);
        let directory =
            |start: &str| self.variables.path(if start.is_empty() { text } else { start });
        let pattern =
            DenyPattern::parse(text, directory).map_err(|problem| origin.error(problem))?;
        match pattern {
            Some(value) if value.base.is_none() || value.is_exception => {
                policy.deny_patterns.push(Rule { value, why: why.clone(), origin });
            }
            pattern => policy.push_deny(self.path(entry)?, pattern),
        }
        Ok(())
    }

    fn path(&self, entry: Entry<format::Path>) -> Result<PathRule, Error> {
        let (format::Path { path, why, optional }, origin) = (entry.value.0, self.at(entry.line));
        let relative = path.starts_with("${CWD}");
        let path = self.variables.path(&path).map_err(|problem| origin.error(problem))?;
        Ok(Rule { value: Place { path, optional, relative }, why, origin })
    }

    fn paths(&self, entries: Vec<Entry<format::Path>>) -> Result<Vec<PathRule>, Error> {
        entries.into_iter().map(|entry| self.path(entry)).collect()
    }

    fn names(&self, entries: Vec<Entry<format::Name>>) -> impl Iterator<Item = Rule<String>> {
        entries.into_iter().map(|entry| {
            let format::Name { name, why } = entry.value.0;
            Rule { value: name, why, origin: self.at(entry.line) }
        })
    }
}

impl Policy {
    pub fn add_variable(&mut self, rule: Rule<Variable>) -> Result<(), Error> {
        let (Variable::Pass(name) | Variable::Set(name, _)) = &rule.value;
        if !is_variable_name(name) {
            // What follows a stray "=" may be a secret.
            let shown = name.to_string_lossy();
            let shown = shown.split_inclusive('=').next().unwrap_or("");
            return Err(rule.origin.error(format!("\"{shown}\" is not the name of a variable")));
        }
        self.env.push(rule);
        Ok(())
    }

    pub fn set_limits(&mut self, new: Limits) {
        let old = self.limits;
        self.limits = Limits {
            timeout_s: new.timeout_s.or(old.timeout_s),
            max_stdout_bytes: new.max_stdout_bytes.or(old.max_stdout_bytes),
            max_stderr_bytes: new.max_stderr_bytes.or(old.max_stderr_bytes),
            cpu_time_s: new.cpu_time_s.or(old.cpu_time_s),
            max_file_bytes: new.max_file_bytes.or(old.max_file_bytes),
            max_open_files: new.max_open_files.or(old.max_open_files),
            max_processes: new.max_processes.or(old.max_processes),
            max_memory_bytes: new.max_memory_bytes.or(old.max_memory_bytes),
            max_cpus: new.max_cpus.or(old.max_cpus),
            max_private_bytes: new.max_private_bytes.or(old.max_private_bytes),
            max_requests: new.max_requests.or(old.max_requests),
            max_connections: new.max_connections.or(old.max_connections),
            max_body_bytes: new.max_body_bytes.or(old.max_body_bytes),
            max_network_bytes: new.max_network_bytes.or(old.max_network_bytes),
        };
    }
}

fn is_variable_name(name: &OsStr) -> bool {
    !name.is_empty() && !name.as_bytes().iter().any(|&byte| byte <= b' ' || byte == b'=')
}
