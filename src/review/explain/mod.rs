//! What a policy lets a command do, as sections of rows.

mod files;
mod html;
mod text;

use std::path::Path;

use serde::Serialize;

use super::survey::{name_of, set_limits};
use super::why::reason_of;
use super::{Source, Survey};
use crate::doctor;
use crate::planner::landlock_only::{LACKING, NOT_HELD};
use crate::planner::{Isolation, SOCKET_ABI};
use crate::policy::syscalls::groups::UNIX_SOCKET;
use crate::policy::{self, Variable};
use launcher::plan::Kind;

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
    #[serde(skip)]
    detail: Detail,
}

/// How much of a row a terminal gets, so that an explanation fits a screen.
#[derive(Clone, Copy, PartialEq)]
enum Detail {
    Full,
    /// It shares its line with others of its layer, and loses its reason.
    Name,
    /// It is only counted.
    Count,
}

const REFUSED: &str = "Is refused here";
const HOME: &str = "Has as its home";
const CLOSED: &str = "Cannot list or write";
const NO_RUN: &str = "Cannot run";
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
const TITLES: [&str; 16] = [
    REFUSED, READ, WRITE, HOME, PRIVATE, CLOSED, DENIED, RUN, NO_RUN, REACH, CALL, NO_CALL,
    VARIABLES, LIMITS, IDLE, UNENFORCED,
];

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
        let source = source.into();
        let is_minor = source.is_built_in && [CALL, VARIABLES, IDLE].contains(&title);
        self.add_with(title, what, source, if is_minor { Detail::Name } else { Detail::Full });
    }

    fn add_with(&mut self, title: &str, what: impl ToString, source: Source, detail: Detail) {
        self.rows(title).push(Row { what: what.to_string(), source, detail });
    }

    fn programs(&mut self, survey: &Survey) {
        let policy = survey.policy;
        for (_, name) in survey.failing_programs() {
            let why = "yours on PATH is not granted, so the name fails and says what to add";
            self.add_with(NO_RUN, name.display(), Source::ours(why), Detail::Name);
        }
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
            self.add(REFUSED, format!("a run is refused: {refusal}"), survey.refused_rule())
        });
        survey.absent.iter().for_each(|&rule| {
            self.add(
                REFUSED,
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
