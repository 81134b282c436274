//! From what a trusted command was seen to use, a short policy that gives it that and little else.

mod paths;
mod unused;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::json;

use self::paths::Needs;
use self::unused::Deny;
use super::patterns::spell_path;
use super::show::Part;
use super::{Options, Survey};
use crate::host::Caller;
use crate::observe::{Access, Used};
use crate::planner::Error;
use crate::policy::syscalls::groups::GROUPS;
use crate::policy::{self, DenyPattern, Origin, Place, Policy};
use egress::address::Target;

/// Whether a command uses one of these does not depend on timing, as it does for signals or threads.
const DENIABLE: [&str; 4] = ["@process", "@sockets", "@ipc", "@self-restrict"];
const ORIGIN: Origin = Origin::Flag("learn");

/// What the user gave for the observed run, and the learned policy keeps.
#[derive(clap::Args)]
pub struct Given {
    /// Pass a variable of yours; reading one cannot be observed
    #[arg(long, value_name = "NAME")]
    pub env: Vec<String>,
    /// Allow a system call or an @group beyond those of the default policy
    #[arg(long, value_name = "NAME")]
    pub allow_syscall: Vec<String>,
}

/// `default`, with all of the host's files in place of its own.
pub fn observing_policy(caller: &Caller, given: &Given) -> Result<Policy, policy::Error> {
    let mut policy = super::load(caller, "default".as_ref())?;
    policy.private.retain(|rule| rule.value.path == Path::new("/dev/shm"));
    policy.read.clear();
    policy.git.settings = false;
    policy.write.push(rule("/".into()));
    // One entry, so that there is a proxy.
    policy.network.allow_host(ORIGIN.rule("learn.invalid".into()))?;
    given.env.iter().try_for_each(|name| {
        policy.add_variable(Origin::Flag("--env").rule(policy::Variable::Pass(name.into())))
    })?;
    given.allow_syscall.iter().try_for_each(|name| {
        policy.syscalls.allow(Origin::Flag("--allow-syscall").rule(name.clone()))
    })?;
    Ok(policy)
}

fn rule(path: PathBuf) -> policy::PathRule {
    ORIGIN.rule(Place { path, optional: true, relative: false })
}

/// The policy, and what its reader should know. `ignored` is the file that it is being written to.
pub fn write_up(
    command: &Path,
    used: &Used,
    hosts: &BTreeSet<Target>,
    given: &Given,
    ignored: Option<(u64, u64)>,
) -> Result<(Part, Vec<String>), Error> {
    // The run has changed the host, so it is looked at anew.
    let caller = &Caller::current();
    let options = Options { command: Some(command.into()), ..Options::default() };
    let mut draft = super::load(caller, "default".as_ref())?;
    let programs: Vec<_> = {
        let plain = Survey::new(caller, &draft, &options)?;
        let started = used
            .paths
            .iter()
            .filter(|(_, how)| how.contains(&Access::Execute) && !how.contains(&Access::Reshape))
            .map(|(path, _)| path);
        started
            .filter(|path| {
                path.is_file()
                    && !plain.reach(path).of_host().read
                    && !caller.cwd.iter().any(|cwd| path.starts_with(cwd))
            })
            .cloned()
            .collect()
    };
    draft.programs.extend(programs.iter().map(|path| ORIGIN.rule(path.to_string_lossy().into())));
    let mut needs = Needs::new(&Survey::new(caller, &draft, &options)?, used, ignored);
    draft.read.extend(needs.read.keys().cloned().map(rule));
    draft.write.extend(needs.write.keys().cloned().map(rule));
    needs.add_other_names(&Survey::new(caller, &draft, &options)?, used);

    let paths = |all: &BTreeMap<PathBuf, &str>| {
        let entry = |(path, why): (&PathBuf, &&str)| {
            json!({"path": spelled(caller, path), "optional": path.starts_with("/etc") || path.starts_with("/sys"), "why": why}).into()
        };
        Part::List(all.iter().map(entry).collect())
    };
    let named = |key: &str, names: &mut dyn Iterator<Item = String>, why: &str| {
        Part::List(names.map(|name| json!({key: name, "why": why}).into()).collect())
    };
    let is_unused = |name: &&str| {
        GROUPS
            .iter()
            .filter(|group| group.name == *name)
            .flat_map(|group| group.members())
            .all(|call| !used.calls.contains(call))
    };
    let unused = DENIABLE
        .into_iter()
        .filter(is_unused)
        .filter(|name| !given.allow_syscall.iter().any(|allowed| allowed == name));
    let document = Part::object([
        ("version", policy::format::VERSION.into()),
        ("extends", json!(["default"]).into()),
        ("description", format!("What one run of {} used.", command.display()).into()),
        (
            "filesystem",
            Part::object([
                ("read", paths(&needs.read)),
                ("write", paths(&needs.write)),
                ("deny", denies(caller, &needs.deny)),
                (
                    "programs",
                    named(
                        "name",
                        &mut programs.iter().map(|path| path.to_string_lossy().into()),
                        "it was started",
                    ),
                ),
            ]),
        ),
        (
            "network",
            Part::object([(
                "allow",
                named("host", &mut hosts.iter().map(|host| host.short(443)), "it was asked for"),
            )]),
        ),
        (
            "syscalls",
            Part::object([
                ("allow", named("name", &mut given.allow_syscall.iter().cloned(), "it was given")),
                ("deny", named("name", &mut unused.map(String::from), "it was not used")),
            ]),
        ),
        (
            "env",
            Part::object([("pass", named("name", &mut given.env.iter().cloned(), "it was given"))]),
        ),
    ]);
    Ok((document, needs.notes))
}

fn denies(caller: &Caller, denies: &BTreeMap<PathBuf, Deny>) -> Part {
    let mut entries = Vec::new();
    for (path, deny) in denies {
        let path = spell_path(&spelled(caller, path));
        let why = "it is in a grant, and was not used";
        match deny {
            Deny::Whole => entries.push(json!({"path": path, "optional": true, "why": why})),
            Deny::AllBut(names) => {
                entries.push(json!({"path": format!("{path}/*"), "why": why}));
                entries.extend(names.iter().map(|name| {
                    json!({"path": format!("!{path}/{}", DenyPattern::escape(name)), "why": "it is needed"})
                }));
            }
        }
    }
    Part::List(entries.into_iter().map(Part::from).collect())
}

/// From the working directory or home, so that the policy can move.
fn spelled(caller: &Caller, path: &Path) -> String {
    let cwd =
        caller.cwd.iter().filter(|cwd| !caller.is_home_or_above(cwd)).map(|cwd| ("${CWD}", cwd));
    let mut starts = cwd.chain([("~", &caller.home)]);
    match starts.find_map(|(name, start)| Some((name, path.strip_prefix(start).ok()?))) {
        Some((name, rest)) if rest.as_os_str().is_empty() => name.into(),
        Some((name, rest)) => format!("{name}/{}", policy::literal(rest)),
        None => policy::literal(path),
    }
}
