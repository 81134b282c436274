//! Turns what a command lacked into the few narrow flags that would mend its run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::ahead::is_builder;
use super::evidence::{self, Finding, Lacked};
use super::lack::{Lack, Need, View};
use super::process::{Process, Target};
use super::{Access, Flag, Observations, probe, scope, sensitive};
use crate::host::Caller;
use crate::planner::{self, Home, Prepared};
use crate::policy::syscalls::groups::{GROUPS, SETID_MODE, UNFILTERABLE};
use crate::policy::{PathRule, Policy};

/// The built-in policies that grant a toolchain.
const TOOLCHAINS: [&str; 4] = ["git", "node", "python", "rust"];
/// Groups whose calls are used together.
const WHOLE_GROUPS: [&str; 3] = ["@debug", "@unix-sockets", "@process"];
/// Each takes a search of its directory and a Plan. No more would be a line that anyone can check.
const MAX_GRANTS: usize = 40;
/// A directory with more secrets than this is not suggested.
const MAX_DENIES: usize = 5;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Denial {
    pub subject: Subject,
    pub access: Access,
    pub remedy: Remedy,
    /// The run points to it as a cause of failure. The command went on without the others.
    pub needed: bool,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Path(PathBuf),
    Syscall(&'static str),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    /// A grant, and denies for the secrets in it.
    Flags(Vec<Flag>),
    /// This flag would show a secret.
    Secret(Flag),
    /// This flag would let the command change what the host runs.
    Obeyed(Flag),
    /// This flag would grant a directory with much else in it.
    Broad(Flag),
    /// The line has too many flags to take this one.
    Surplus(Flag),
    /// The planner would link a grant into the kept home, which has this in the way.
    InTheWay(PathBuf, Flag),
    /// Its directory has much else in it, so it has to exist first.
    Create(PathBuf),
    /// The planner refuses the flags for it, with this message.
    Refused(String),
    Execute(PathBuf),
    Connect(PathBuf),
    /// Only a home that lasts between runs can have it.
    Home,
    /// This rule denies it, and no grant can lift that.
    Denied(String),
    /// A process has one tracer, and that was us.
    Untraced,
    /// The filter kills a process for a call of another architecture.
    Foreign,
    Impossible,
}

pub fn explain(seen: &Observations, policy: &Policy, prepared: &Prepared) -> Vec<Denial> {
    // The run has changed the host, so it is looked at anew.
    let caller = &Caller::current();
    let view = &View::new(caller, prepared);
    let adviser = Adviser { seen, policy, view };
    let findings = evidence::findings(seen, view);

    let mut denials = BTreeSet::new();
    let mut wanted = Vec::new();
    for Finding { what, by, needed, .. } in &findings {
        let (subject, access, remedy) = match what {
            Lacked::Path(lack) => {
                let remedy = adviser.remedy(lack, by, *needed);
                if let (Remedy::Flags(flags), true) = (&remedy, needed) {
                    wanted.push(Wanted { lack, by, flags: flags.clone(), refusal: None });
                    continue;
                }
                (Subject::Path(lack.path.clone()), lack.access(), remedy)
            }
            Lacked::State(path) => (Subject::Path(path.clone()), Access::Read, Remedy::Home),
            Lacked::Call(call) => {
                let (name, remedy) = adviser.remedy_for_call(call);
                (Subject::Syscall(name), Access::Call, remedy)
            }
        };
        denials.insert(Denial { subject, access, remedy, needed: *needed });
    }

    adviser.prefer_policies(&mut wanted);
    adviser.merge(&mut wanted);
    adviser.check(&mut wanted);
    for Wanted { lack, flags, refusal, .. } in wanted {
        let flags = flags.into_iter().map(|flag| flag.seen_from(caller.cwd.as_deref()));
        let remedy = refusal.unwrap_or_else(|| Remedy::Flags(flags.collect()));
        let subject = Subject::Path(lack.path.clone());
        denials.insert(Denial { subject, access: lack.access(), remedy, needed: true });
    }
    denials.into_iter().collect()
}

/// A lack that mattered, while its flags are being worked out.
struct Wanted<'a> {
    lack: &'a Lack,
    by: &'a Process,
    flags: Vec<Flag>,
    /// What to say in place of the flags.
    refusal: Option<Remedy>,
}

struct Adviser<'a> {
    seen: &'a Observations,
    policy: &'a Policy,
    view: &'a View<'a>,
}

impl Adviser<'_> {
    fn remedy_for_call(&self, target: &Target) -> (&'static str, Remedy) {
        let (call, permission) = match *target {
            Target::Call(call, permission) => (call, permission),
            Target::Tracing => return ("ptrace", Remedy::Untraced),
            _ => return ("SIGSYS", Remedy::Foreign),
        };
        let syscalls = &self.policy.syscalls;
        let is_unfilterable = UNFILTERABLE.iter().any(|(name, _)| *name == call);
        let Some(name) = permission.filter(|_| !is_unfilterable) else {
            return (call, Remedy::Impossible);
        };
        if let Some(rule) = syscalls.denial_of(name) {
            return (call, Remedy::Denied(rule.origin.to_string()));
        } else if let Some(profile) = syscalls.profile_against(name) {
            return (call, Remedy::Denied(profile.origin.to_string()));
        } else if syscalls.allows(name) {
            return (call, Remedy::Impossible);
        } else if name == SETID_MODE {
            return (call, Remedy::Obeyed(Flag::AllowSyscall(name)));
        }
        let mut groups = GROUPS.iter().filter(|group| WHOLE_GROUPS.contains(&group.name));
        let group = groups.find(|group| group.members().any(|member| member == name));
        (call, Remedy::Flags(vec![Flag::AllowSyscall(group.map_or(name, |group| group.name))]))
    }

    /// The remedy for `lack` alone. Only one that is `needed` is widened to what it belongs to.
    fn remedy(&self, lack: &Lack, by: &Process, needed: bool) -> Remedy {
        let (view, Lack { path, found, need }) = (self.view, lack);
        if let Some(origin) = found.places().find_map(|place| view.prepared.denies.origin(place)) {
            return Remedy::Denied(origin.to_string());
        }
        let is_secret = [path, &found.path].iter().any(|it| sensitive::is_secret(it, view));
        let is_broad = found.is_dir()
            && (scope::is_broad(&found.path, view) || scope::is_above_project(&found.path, view));
        match need {
            Need::Execute => Remedy::Execute(path.clone()),
            Need::Connect => Remedy::Connect(path.clone()),
            Need::Write | Need::WriteParent if is_secret => {
                Remedy::Secret(Flag::Write(path.clone()))
            }
            _ if is_secret => Remedy::Secret(Flag::Read(path.clone())),
            Need::Write | Need::WriteParent => self.for_writing(lack, by),
            Need::StartByName => {
                Remedy::Flags(vec![Flag::Program(path.file_name().unwrap_or_default().into())])
            }
            Need::Read if is_broad => Remedy::Broad(Flag::Read(path.clone())),
            Need::Read if !needed => Remedy::Flags(vec![Flag::Read(path.clone())]),
            Need::Read | Need::Start => Remedy::Flags(self.for_reading(lack, by)),
        }
    }

    fn for_reading(&self, Lack { path, found, need }: &Lack, by: &Process) -> Vec<Flag> {
        let (view, tree) = (self.view, &self.view.prepared.tree);
        let mut grants = Vec::new();
        // A grant of a link grants what it leads to. A grant of the link's directory does not.
        if found.links.iter().any(|link| tree.host(&link.path).is_none()) && !tree.shows(found) {
            grants.push(scope::for_reading(path, view));
        }
        let is_granted = |file: &Path, grants: &[PathBuf]| {
            let mut real = grants.iter().filter_map(|grant| view.caller.existing(grant));
            tree.host(file).is_some() || real.any(|grant| file.starts_with(grant.path))
        };
        if !is_granted(&found.path, &grants) {
            grants.push(scope::for_reading(&found.path, view));
        }
        let program = (*need == Need::Start || scope::is_library(path)).then(|| view.inspect(path));
        let program = program.flatten().unwrap_or_default();
        if *need == Need::Start {
            // What a program needs is granted with it, so only the project is worth adding.
            grants.retain(|grant| Some(&**grant) == scope::project(view));
            let is_whole = program.needs().all(|file| is_granted(&file.path, &grants));
            let mut flags: Vec<_> = grants.iter().map(|it| self.grant(it.clone(), by)).collect();
            if program.stages.is_empty() && flags.is_empty() {
                flags.push(Flag::Read(path.clone()));
            } else if !is_whole || flags.is_empty() {
                flags.push(Flag::Program(path.clone()));
            }
            return flags;
        }
        for library in &program.libraries {
            if !is_granted(&library.path, &grants) {
                let name = library.places().next().unwrap_or(&library.path);
                grants.push(scope::for_reading(name, view));
            }
        }
        if grants.is_empty() {
            grants.push(path.clone());
        }
        grants.into_iter().map(|grant| self.grant(grant, by)).collect()
    }

    /// The flag for a path that `by` could not read, and may go on to write.
    fn grant(&self, path: PathBuf, by: &Process) -> Flag {
        let view = self.view;
        let is_project = view.start().starts_with(&path)
            || by.name() == "make" && path.join("Makefile").exists();
        let in_home = view.home.zip(path.strip_prefix(&view.caller.home).ok());
        let was_written =
            in_home.is_some_and(|(home, rest)| self.seen.has_written(&home.join(rest)));
        let writes = is_project && is_builder(by) || was_written && !scope::is_store(&path);
        if writes && !sensitive::is_obeyed(&path, view.caller) {
            Flag::Write(path)
        } else {
            Flag::Read(path)
        }
    }

    fn for_writing(&self, Lack { path, found, need }: &Lack, by: &Process) -> Remedy {
        let (view, tree) = (self.view, &self.view.prepared.tree);
        let parent = found.path.parent().unwrap_or(&found.path);
        // SQLite keeps a journal beside its database.
        let is_database = found.path.extension().is_some_and(|extension| {
            ["db", "sqlite", "sqlite3"].iter().any(|known| extension == *known)
        });
        let is_narrow = |directory: &Path| {
            !scope::is_broad(directory, view) && !scope::is_above_project(directory, view)
        };
        // `mkdir -p` tries to make a directory that is there, in order to write in it.
        let needs_parent = *need == Need::WriteParent && !found.is_dir();
        let mut grant =
            if needs_parent || is_database && is_narrow(parent) { parent } else { &found.path };
        let mount = tree.cover(&found.path).map(|(mount, _)| mount);
        // It is kept read-only inside a write grant: by a rule, or because the host obeys it.
        if let Some(mount) = mount.filter(|it| it.parent().is_some_and(|up| tree.writable(up))) {
            let names_it = |rule: &&PathRule| {
                view.caller.existing(&rule.value.path).is_some_and(|read| read.path == mount)
            };
            return match self.policy.read.iter().find(names_it) {
                Some(rule) => Remedy::Denied(rule.origin.to_string()),
                None => Remedy::Obeyed(Flag::Write(mount.into())),
            };
        }
        if let Some(project) = scope::project(view).filter(|project| grant.starts_with(project)) {
            let top = grant.ancestors().find(|above| above.parent() == Some(project));
            let is_part = |top: &&Path| top.is_dir() && !top.ends_with(".git") && !is_builder(by);
            grant = top.filter(is_part).unwrap_or(if grant.is_file() && top == Some(grant) {
                grant
            } else {
                project
            });
        } else if let Some(root) = scope::enclosing_project(grant, view) {
            return Remedy::Flags(vec![Flag::Write(root.into())]);
        }
        let is_own = |own: &PathBuf| found.path.starts_with(own);
        if view.caller.own_directories().iter().any(is_own) {
            Remedy::Impossible
        } else if sensitive::is_obeyed(&found.path, view.caller) {
            Remedy::Obeyed(Flag::Write(grant.into()))
        } else if grant.is_dir() && (!is_narrow(grant) || sensitive::is_obeyed(grant, view.caller))
        {
            match found.about {
                None => Remedy::Create(path.clone()),
                Some(_) => Remedy::Broad(Flag::Write(grant.into())),
            }
        } else if grant == found.path && !tree.shows(found) {
            Remedy::Flags(vec![Flag::Write(path.clone())])
        } else {
            // A read grant inside it would stay read-only.
            let inner = mount.filter(|mount| *mount != grant && mount.starts_with(grant));
            Remedy::Flags(
                [grant].into_iter().chain(inner).map(|it| Flag::Write(it.into())).collect(),
            )
        }
    }

    /// A toolchain's policy also has its other programs, its packages and its variables.
    fn prefer_policies(&self, wanted: &mut [Wanted]) {
        // Each extends `default`, which would widen a policy that does not.
        let extends_default = self.policy.read.iter().any(|rule| rule.origin.is_built_in());
        if !extends_default || self.policy.execute.is_some() {
            return;
        }
        for name in TOOLCHAINS {
            let Ok(toolchain) = probe::built_in(name, self.view) else { continue };
            let has =
                |program: &Path| toolchain.programs.iter().any(|it| program.ends_with(&it.value));
            let calls_for_it = |it: &Wanted| match it.lack.need {
                Need::StartByName => has(&it.lack.path),
                _ => has(it.by.name().as_ref()),
            };
            if !wanted.iter().any(calls_for_it) {
                continue;
            }
            let flag = Flag::Policy(name);
            let Ok(planned) = probe::plan(self.policy, [&flag], None, self.view) else {
                continue;
            };
            let is_mended = |it: &Wanted| {
                it.lack.access() <= Access::Execute
                    && planned.tree.shows(&it.lack.found)
                    && !self.view.prepared.tree.shows(&it.lack.found)
                    && !it.lack.found.path.starts_with(self.view.start())
            };
            if wanted.iter().any(|it| calls_for_it(it) && is_mended(it)) {
                for it in wanted.iter_mut().filter(|it| is_mended(it)) {
                    it.flags = vec![flag.clone()];
                }
            }
        }
    }

    /// Replaces each grant by the widest one that covers it.
    fn merge(&self, wanted: &mut [Wanted]) {
        let (mut reads, mut writes) = (BTreeSet::new(), BTreeSet::new());
        for flag in wanted.iter().flat_map(|it| &it.flags) {
            match flag {
                Flag::Read(path) => reads.insert(path.clone()),
                Flag::Write(path) => writes.insert(path.clone()),
                _ => false,
            };
        }
        let reads = scope::collapse(&reads, self.view);
        let widest = |grants: &BTreeSet<PathBuf>, path: &Path| {
            path.ancestors().filter(|above| grants.contains(*above)).last().map(PathBuf::from)
        };
        for flag in wanted.iter_mut().flat_map(|it| &mut it.flags) {
            let (Flag::Read(path) | Flag::Write(path)) = &*flag else { continue };
            if matches!(self.view.prepared.tree.cover(path), Some((mount, _)) if mount == path) {
                continue;
            }
            let wider = widest(&writes, path).map(Flag::Write);
            if let Some(wider) = wider.or_else(|| widest(&reads, path).map(Flag::Read)) {
                *flag = wider;
            }
        }
    }

    /// Denies the secrets in each granted directory, and takes out what the planner would refuse.
    fn check(&self, wanted: &mut [Wanted]) {
        let mut accepted: Vec<Flag> = Vec::new();
        let mut checked: BTreeMap<Flag, Result<Vec<Flag>, Remedy>> = BTreeMap::new();
        for it in wanted {
            let mut flags = Vec::new();
            for flag in &it.flags {
                let is_full = checked.len() >= MAX_GRANTS;
                let result = checked.entry(flag.clone()).or_insert_with(|| {
                    if is_full {
                        return Err(Remedy::Surplus(flag.clone()));
                    }
                    let flags = self.check_one(flag, &accepted, it.lack)?;
                    accepted.extend(flags.clone());
                    Ok(flags)
                });
                match result {
                    Ok(more) => flags.extend(
                        more.iter()
                            .filter(|new| !flags.contains(*new))
                            .cloned()
                            .collect::<Vec<_>>(),
                    ),
                    Err(refusal) => it.refusal = Some(refusal.clone()),
                }
            }
            it.flags = flags;
        }
    }

    /// A kept home gets a link to each grant in a dot directory, and to the top of any other.
    fn in_the_way_of(&self, flag: &Flag) -> Option<PathBuf> {
        let Home::Kept(home, _) = &self.view.prepared.home else { return None };
        let (Flag::Read(path) | Flag::Write(path)) = flag else { return None };
        let name = path.strip_prefix(self.view.caller.real_home()).ok()?;
        let is_state = name.as_os_str().as_encoded_bytes().starts_with(b".");
        let place = home.join(if is_state { name.as_os_str() } else { name.iter().next()? });
        place.symlink_metadata().is_ok_and(|file| !file.is_symlink()).then_some(place)
    }

    fn check_one(&self, flag: &Flag, accepted: &[Flag], lack: &Lack) -> Result<Vec<Flag>, Remedy> {
        let view = self.view;
        if let Some(place) = self.in_the_way_of(flag) {
            return Err(Remedy::InTheWay(place, flag.clone()));
        }
        let mut secrets = Vec::new();
        if let Flag::Read(path) | Flag::Write(path) = flag
            && let Some(found) = view.caller.existing(path).filter(|found| found.is_dir())
            && !scope::is_store(&found.path)
        {
            secrets = sensitive::search(&found.path, view.caller).secrets;
            // What the command can read already is no more exposed by a write grant.
            secrets.retain(|secret| view.prepared.tree.host(secret).is_none());
        }
        let command = (lack.need == Need::StartByName).then_some(&*lack.path);
        let plan =
            |flags: &[Flag]| probe::plan(self.policy, accepted.iter().chain(flags), command, view);
        let mut flags = vec![flag.clone()];
        let planned = match plan(&flags) {
            Ok(planned) => planned,
            Err(planner::Error::Binary(_)) if matches!(flag, Flag::Policy(_)) => return Ok(flags),
            Err(error) => return Err(Remedy::Refused(error.to_string())),
        };
        secrets.retain(|secret| planned.denies.origin(secret).is_none());
        if secrets.is_empty() {
            return Ok(flags);
        }
        flags.extend(secrets.iter().cloned().map(Flag::Deny));
        let hides_all =
            |planned: planner::Sealed| secrets.iter().all(|it| planned.denies.origin(it).is_some());
        if secrets.len() <= MAX_DENIES && plan(&flags).is_ok_and(hides_all) {
            Ok(flags)
        } else {
            Err(Remedy::Secret(flag.clone()))
        }
    }
}
