//! Compares two policies by what they allow. Where that depends on the host, any host counts.

mod calls;
mod files;
mod network;

pub(super) use calls::{call_text, witness};

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::survey::{Variables, name_of, path_rules};
use super::{Options, Source, Survey};
use crate::host::Caller;
use crate::planner::{Error, SOCKET_ABI};
use crate::policy::{Policy, Variable};

#[derive(Serialize)]
pub struct Change {
    pub area: &'static str,
    /// Something that only one of the two allows.
    pub example: String,
    pub rule: Source,
}

#[derive(Serialize)]
pub struct Diff {
    pub gained: Vec<Change>,
    pub lost: Vec<Change>,
    /// Files that both read, so that a change to one of them does not show.
    pub shared: BTreeSet<String>,
}

/// What `new` allows and `old` does not.
struct Gains<'a> {
    old: &'a Survey<'a>,
    new: &'a Survey<'a>,
    found: Vec<Change>,
}

/// `moved` says that the old one is a copy, in that directory, of a policy in this one.
pub fn compare(
    caller: &Caller,
    mut policies: [Policy; 2],
    moved: Option<[PathBuf; 2]>,
) -> Result<Diff, Error> {
    let real = |file: &PathBuf| caller.existing(file).map(|found| found.path);
    let read_by_old: BTreeSet<_> = policies[0].files.iter().skip(1).filter_map(real).collect();
    let shared = policies[1]
        .files
        .iter()
        .filter_map(real)
        .filter(|file| read_by_old.contains(file))
        .map(|file| file.to_string_lossy().into())
        .collect();
    moved.iter().for_each(|[from, to]| relocate(&mut policies[0], from, to));
    for policy in &mut policies {
        // The file itself is read-only only under itself, which is no difference of meaning.
        policy.files.drain(..usize::from(!policy.files.is_empty()));
        path_rules(policy).for_each(|(_, rule)| _ = caller.assume(&rule.value.path));
    }
    // Older kernels differ only in what the filter lets through, and that is compared for both.
    // Whatever command one of them names, the other could run too, unless it names its own.
    let named =
        policies.iter().find_map(|policy| policy.command.as_ref()).map(|only| only.value.clone());
    let options = |policy: &Policy| Options {
        landlock_abi: Some(SOCKET_ABI),
        command: named.clone().filter(|_| policy.command.is_none()),
        ..Options::default()
    };
    let [old, new] = [
        Survey::new(caller, &policies[0], &options(&policies[0]))?,
        Survey::new(caller, &policies[1], &options(&policies[1]))?,
    ];
    Ok(Diff { gained: gains(&old, &new)?, lost: gains(&new, &old)?, shared })
}

/// Takes the paths that `copy` names from the directory `from` as being from `to`.
fn relocate(copy: &mut Policy, from: &Path, to: &Path) {
    let Policy { read, write, connect, deny, private, execute, network, command, files, .. } = copy;
    let lists =
        [read, write, connect, deny, private, &mut network.certificates].into_iter().chain(execute);
    let paths = lists
        .flatten()
        .chain(&mut copy.home)
        .map(|rule| &mut rule.value.path)
        .chain(copy.deny_patterns.iter_mut().flat_map(|rule| &mut rule.value.base))
        .chain(command.iter_mut().map(|only| &mut only.value));
    paths.for_each(|path| {
        *path = path.strip_prefix(from).map_or(path.clone(), |rest| to.join(rest))
    });
    files.iter_mut().for_each(|file| {
        *file = std::path::absolute(&file)
            .ok()
            .and_then(|file| Some(to.join(file.strip_prefix(from).ok()?)))
            .unwrap_or(file.clone())
    });
}

fn gains(old: &Survey, new: &Survey) -> Result<Vec<Change>, Error> {
    let mut gains = Gains { old, new, found: Vec::new() };
    gains.files();
    gains.command();
    gains.network()?;
    gains.calls();
    gains.variables()?;
    gains.limits();
    Ok(gains.found)
}

impl Gains<'_> {
    fn add(&mut self, area: &'static str, example: String, rule: impl Into<Source>) {
        self.found.push(Change { area, example, rule: rule.into() });
    }

    fn command(&mut self) {
        let (old, new) = (self.old.policy, self.new.policy);
        let source = || new.command.as_ref().map(Source::from).unwrap_or_default();
        match (&old.command, &new.command) {
            (Some(only), None) => self.add(
                "pin",
                format!("start a command other than {}", only.value.display()),
                source(),
            ),
            (Some(only), Some(other)) if only.value != other.value => {
                self.add("pin", format!("start {}", other.value.display()), other)
            }
            _ => {}
        }
        if let Some(pin) =
            old.digests.iter().find(|pin| new.digests.iter().all(|kept| kept.value != pin.value))
        {
            self.add("pin", format!("start a program whose digest is not {}", pin.value), source());
        }
        let listed: BTreeSet<_> = old.programs.iter().map(|rule| &rule.value).collect();
        for rule in new.programs.iter().filter(|rule| !listed.contains(&rule.value)) {
            self.add(
                "files",
                format!("read the installation of {}, wherever that is", rule.value),
                rule,
            );
        }
        let git = [
            (old.git.settings, new.git.settings, "read your git identity"),
            (old.git.worktrees, new.git.worktrees, "use the repository of a granted worktree"),
            (!old.git.hide_secrets, !new.git.hide_secrets, "read the untracked secrets of --repo"),
        ];
        for (.., example) in git.into_iter().filter(|(had, has, _)| has > had) {
            self.add("files", example.into(), Source::default());
        }
    }

    fn variables(&mut self) -> Result<(), Error> {
        let [had_ours, has_ours] = [replaced(self.old)?, replaced(self.new)?];
        let (old, new) = (Variables::new(self.old.policy), Variables::new(self.new.policy));
        // One name that no rule has stands for all under a prefix.
        let named = self
            .old
            .policy
            .env
            .iter()
            .chain(&self.new.policy.env)
            .map(|rule| name_of(&rule.value).as_encoded_bytes());
        let names: BTreeSet<_> = named
            .map(|name| {
                name.strip_suffix(b"*").map_or(name.into(), |prefix| [prefix, b"<ANY>"].concat())
            })
            .collect();
        for name in names.union(&had_ours).filter(|name| !has_ours.contains(*name)) {
            let Some(rule) = new.rule_for(name) else { continue };
            let shown = String::from_utf8_lossy(name);
            match (
                old.rule_for(name).filter(|_| !had_ours.contains(name)).map(|rule| &rule.value),
                &rule.value,
            ) {
                (Some(Variable::Pass(_)), Variable::Pass(_)) => {}
                (Some(Variable::Set(_, had)), Variable::Set(_, has)) if had == has => {}
                (_, Variable::Pass(_)) => {
                    self.add("environment", format!("read your {shown}"), rule)
                }
                (_, Variable::Set(..)) => {
                    self.add("environment", format!("get a new value in {shown}"), rule)
                }
            }
        }
        Ok(())
    }

    fn limits(&mut self) {
        let new = self.new.limits();
        for (name, had) in self.old.limits() {
            match new.get(&name) {
                Some(has) if *has <= had => {}
                has => self.add(
                    "limits",
                    format!(
                        "pass {name} {had}, up to {}",
                        has.map_or("no limit".into(), f64::to_string)
                    ),
                    Source::default(),
                ),
            }
        }
        let [had, has] = [self.old, self.new].map(least_abi);
        if has < had {
            self.add("limits", format!("run under Landlock ABI {has}"), Source::default());
        }
    }
}

/// The variables that lead to the proxy or the broker, whatever a rule says of them.
fn replaced(survey: &Survey) -> Result<BTreeSet<Vec<u8>>, Error> {
    let of_proxy = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY"]
        .into_iter()
        .filter(|_| !survey.policy.network.allow.is_empty());
    let of_routes = survey
        .routes()?
        .into_iter()
        .flat_map(|rule| [rule.value.1.key_env, rule.value.1.base_url_env]);
    Ok(of_proxy
        .flat_map(|name| [name.into(), name.to_lowercase()])
        .chain(of_routes)
        .map(String::into_bytes)
        .collect())
}

fn least_abi(survey: &Survey) -> u8 {
    survey.policy.landlock_abi.as_ref().map_or(1, |rule| rule.value.max(1))
}
