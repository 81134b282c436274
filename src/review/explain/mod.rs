//! What a policy lets a command do, as sections of rows.

mod html;
mod text;

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;

use super::files::Whose;
use super::survey::{Key, name_of, path_rules, set_limits};
use super::why::reason_of;
use super::{Source, Survey};
use crate::doctor;
use crate::plan::{Execute, Kind};
use crate::policy::syscalls::groups::UNIX_SOCKET;
use crate::policy::{self, Variable};
use crate::resolve::alone::{LACKING, NOT_HELD};
use crate::resolve::{Isolation, SOCKET_ABI};

#[derive(Serialize)]
pub struct Explanation {
    policy: String,
    description: Option<String>,
    landlock_abi: u8,
    sections: Vec<Section>,
}

#[derive(Serialize)]
struct Section {
    title: &'static str,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    what: String,
    #[serde(flatten)]
    source: Source,
}

const READ: &str = "Can read";
const WRITE: &str = "Can write";
const PRIVATE: &str = "Has its own, which vanish";
const DENIED: &str = "Cannot open";
const RUN: &str = "Can run";
const REACH: &str = "Can reach";
const CALL: &str = "Can call";
const NO_CALL: &str = "Cannot call";
const VARIABLES: &str = "Gets the variables";
const LIMITS: &str = "Is limited to";
const IDLE: &str = "Rules with no effect here";
const UNENFORCED: &str = "Not enforced";
const TITLES: [&str; 12] =
    [READ, WRITE, PRIVATE, DENIED, RUN, REACH, CALL, NO_CALL, VARIABLES, LIMITS, IDLE, UNENFORCED];

impl Explanation {
    pub fn new(survey: &Survey, name: &Path) -> Result<Self, policy::Error> {
        let sections = TITLES.map(|title| Section { title, rows: Vec::new() }).into();
        let (policy, description) =
            (name.to_string_lossy().into(), survey.policy.description.clone());
        let mut all = Self { policy, description, landlock_abi: survey.abi(), sections };
        all.files(survey);
        all.programs(survey);
        all.network(survey)?;
        all.process(survey);
        all.gaps(survey);
        for title in [READ, WRITE, REACH, CALL] {
            if all.rows(title).is_empty() {
                all.add(title, "nothing", Source::default());
            }
        }
        all.sections.retain(|section| !section.rows.is_empty());
        Ok(all)
    }

    fn rows(&mut self, title: &str) -> &mut Vec<Row> {
        &mut self
            .sections
            .iter_mut()
            .find(|section| section.title == title)
            .expect("it is one of TITLES")
            .rows
    }

    fn add(&mut self, title: &str, what: impl ToString, source: impl Into<Source>) {
        self.rows(title).push(Row { what: what.to_string(), source: source.into() });
    }

    /// Each rule as the Plan has it, and then what the Plan has by no rule.
    fn files(&mut self, survey: &Survey) {
        let mut told = BTreeSet::new();
        for (key, rule) in path_rules(survey.policy) {
            let (path, reach) = (&rule.value.path, survey.reach(&rule.value.path));
            let exists = survey.caller.existing(path).is_some();
            let is_granted =
                exists && (reach.whose == Whose::Hosts || reach.path.parent().is_none());
            let title = match key {
                Key::Private if reach.whose == Whose::Private => PRIVATE,
                Key::Deny if exists => DENIED,
                Key::Deny if reach.of_host().write => {
                    self.add(
                        UNENFORCED,
                        format!(
                            "the deny of {}: it is absent, so the command can create it",
                            path.display()
                        ),
                        rule,
                    );
                    continue;
                }
                Key::Write if is_granted && (reach.write || reach.path.parent().is_none()) => WRITE,
                Key::Read if is_granted && reach.write => IDLE,
                Key::Read | Key::Write if is_granted => READ,
                Key::Connect if is_granted => REACH,
                Key::Execute if is_granted => RUN,
                _ => IDLE,
            };
            // A link is no name to trust.
            let leads = (reach.path != *path && !rule.origin.is_built_in())
                .then(|| format!(" -> {}", reach.path.display()));
            self.add(title, format!("{}{}", path.display(), leads.unwrap_or_default()), rule);
            told.insert(reach.path);
        }
        for node in survey.prepared.plan.nodes.iter().filter(|node| !told.contains(&node.path)) {
            let (Kind::Host(host), reach) = (&node.kind, survey.reach_at(&node.path)) else {
                continue;
            };
            let is_kept = !host.write
                && node.path.parent().is_some_and(|parent| survey.reach_at(parent).of_host().write);
            let source =
                survey.source(&reach, if host.write || is_kept { Key::Write } else { Key::Read });
            let runs = survey.policy.execute.is_some() && host.execute == Execute::Run;
            self.add(
                if host.write {
                    WRITE
                } else if runs {
                    RUN
                } else {
                    READ
                },
                node.path.display(),
                source,
            );
        }
    }

    fn programs(&mut self, Survey { policy, .. }: &Survey) {
        match (&policy.command, policy.digests.first()) {
            (Some(only), Some(pin)) => self.add(
                RUN,
                format!("only {} at first, pinned to {}", only.value.display(), pin.value),
                only,
            ),
            (Some(only), None) => {
                self.add(RUN, format!("only {} at first", only.value.display()), only)
            }
            _ if policy.execute.is_some() => {
                self.add(RUN, "the command", Source::ours("with what it needs to start"))
            }
            _ => {}
        }
        if policy.execute.is_none() {
            self.add(RUN, "whatever it can read", Source::default());
        }
        policy
            .programs
            .iter()
            .for_each(|rule| self.add(READ, format!("the installation of {}", rule.value), rule));
        if policy.git.settings {
            self.add(
                READ,
                "your git identity and ignores",
                Source::ours("a copy, when git or a writable directory is in play"),
            );
        }
    }

    fn network(&mut self, survey: &Survey) -> Result<(), policy::Error> {
        let network = &survey.policy.network;
        network.allow.iter().for_each(|rule| self.add(REACH, &rule.value, rule));
        network
            .resolve
            .iter()
            .for_each(|(name, rule)| self.add(REACH, format!("{name} is at {}", rule.value), rule));
        network
            .forward
            .iter()
            .for_each(|rule| self.add(REACH, format!("the host's 127.0.0.1:{}", rule.value), rule));
        network.certificates.iter().for_each(|rule| {
            self.add(REACH, format!("trusting the CA {}", rule.value.path.display()), rule)
        });
        for rule in survey.routes()? {
            let route = &rule.value.1;

            self.add(REACH, &route.origin, &rule);
            let requests: Vec<_> =
                route.requests.iter().map(|(method, path)| format!("{method} {path}")).collect();
            let how = format!("brokered, for {}", requests.join(", "));
            self.add(REACH, format!("  with your {}", route.key_env), Source::ours(how));
        }
        if survey.prepared.plan.loopback {
            self.add(REACH, "a loopback of its own", Source::ours("not the host's"));
        }
        Ok(())
    }

    fn process(&mut self, survey: &Survey) {
        let Survey { policy, .. } = survey;
        for (rule, allows) in &policy.syscalls.rules {
            let is_idle = *allows
                && policy::syscalls::members(rule)
                    .is_ok_and(|all| !all.iter().any(|name| policy.syscalls.allows(name)));
            let title = if is_idle {
                IDLE
            } else if *allows {
                CALL
            } else {
                NO_CALL
            };
            self.add(
                title,
                &rule.value,
                Source {
                    why: if *allows { reason_of(rule) } else { rule.why.clone() },
                    ..rule.into()
                },
            );
        }
        policy.syscalls.profiles.iter().for_each(|(rule, _)| {
            self.add(CALL, format!("just what {} allows", rule.value.display()), rule)
        });
        for rule in &policy.env {
            let set = if let Variable::Set(_, value) = &rule.value {
                format!("={}", value.display())
            } else {
                String::new()
            };
            self.add(VARIABLES, format!("{}{set}", name_of(&rule.value).display()), rule);
        }
        set_limits(policy).into_iter().for_each(|(name, limit)| {
            self.add(LIMITS, format!("{name} {}", limit.as_f64().unwrap_or(0.0)), Source::default())
        });
    }

    fn gaps(&mut self, survey: &Survey) {
        if !survey.has_landlock {
            self.add(
                UNENFORCED,
                "anything: this host has no Landlock, so a run is refused",
                Source::default(),
            );
        }
        survey.refusal.iter().for_each(|refusal| {
            self.add(UNENFORCED, format!("a run is refused: {refusal}"), Source::default())
        });
        survey.absent.iter().for_each(|&rule| {
            self.add(
                UNENFORCED,
                format!("a run is refused until {} exists", rule.value.path.display()),
                rule,
            )
        });
        for (name, instead) in doctor::landlock_lacks(survey.abi()) {
            self.add(
                UNENFORCED,
                format!("Landlock's {name}"),
                Source::ours(if survey.isolation == Isolation::Full {
                    instead
                } else {
                    "a second seccomp filter holds it"
                }),
            );
        }
        if let Some(rule) = survey
            .policy
            .syscalls
            .grant_of(UNIX_SOCKET)
            .filter(|_| survey.abi() < SOCKET_ABI && survey.policy.syscalls.allows(UNIX_SOCKET))
        {
            self.add(UNENFORCED, "\"connect\": every host socket under a grant is open", rule);
        }
        if survey
            .prepared
            .plan
            .nodes
            .iter()
            .any(|node| matches!(node.kind, Kind::Mask(_)) && !node.path.starts_with("/proc"))
        {
            self.add(
                UNENFORCED,
                "a deny, once the host replaces the file",
                Source::ours("a mask covers one name; keep secrets out of grants"),
            );
        }
        if survey.policy.limits.max_memory_bytes.is_none() {
            self.add(UNENFORCED, "a limit on memory", Source::default());
        }
        if survey.isolation == Isolation::Landlock {
            NOT_HELD
                .iter()
                .for_each(|gap| self.add(UNENFORCED, gap, Source::ours("--isolation landlock")));
            self.add(IDLE, format!("what gives {LACKING}"), Source::ours("--isolation landlock"));
        }
    }
}
