//! A policy with its Plan, for a host that has the paths that the policy needs.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Source;
use super::denies::{self, Denied};
use super::patterns::Patterns;
use crate::host::Caller;
use crate::planner::{self, Error, Isolation, Request, Sealed};
use crate::policy::format::Limits;
use crate::policy::{self, Composer, Origin, PathRule, Policy, Rule, Variable};
use egress::address::Pattern;
use egress::route::Route;
use launcher::plan::Kind;

#[derive(Default, Clone)]
pub struct Options {
    /// In place of this host's.
    pub landlock_abi: Option<u8>,
    pub command: Option<PathBuf>,
    pub isolation: Isolation,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Key {
    Read,
    Write,
    Connect,
    Deny,
    Private,
    Execute,
}

pub struct Survey<'a> {
    pub caller: &'a Caller,
    pub policy: &'a Policy,
    pub prepared: Sealed,
    /// Why a run would be refused, although the Plan can be read.
    pub refusal: Option<Error>,
    /// Paths that a run needs, and this host lacks.
    pub absent: Vec<&'a PathRule>,
    pub has_landlock: bool,
    pub isolation: Isolation,
    pub(super) patterns: Patterns<'a>,
    /// The denied paths that this host has, free of links.
    pub(super) denied: BTreeMap<PathBuf, Denied<'a>>,
    nodes: HashMap<OsString, usize>,
    /// By where their paths lead.
    rules: HashMap<OsString, Vec<(Key, &'a PathRule)>>,
    hosts: BTreeMap<&'a Pattern, &'a Rule<Pattern>>,
}

pub fn load(caller: &Caller, name: &Path) -> Result<Policy, policy::Error> {
    let mut composer = Composer::new(caller);
    composer.add(name, &Origin::Flag("the policy"))?;
    let mut policy = composer.finish();
    // Where a reviewer happens to stand is no fault of the policy's.
    let lists = [&mut policy.read, &mut policy.write, &mut policy.connect]
        .into_iter()
        .chain(&mut policy.execute);
    lists.flatten().chain(&mut policy.home).for_each(|rule| rule.value.relative = false);
    Ok(policy)
}

/// A kept home counts as a write grant. Deny patterns are not among these.
pub fn path_rules(policy: &Policy) -> impl Iterator<Item = (Key, &PathRule)> {
    let lists: [(_, &[PathRule]); 7] = [
        (Key::Read, &policy.read),
        (Key::Write, &policy.write),
        (Key::Write, policy.home.as_slice()),
        (Key::Connect, &policy.connect),
        (Key::Deny, &policy.deny),
        (Key::Private, &policy.private),
        (Key::Execute, policy.execute.as_deref().unwrap_or_default()),
    ];
    lists.into_iter().flat_map(|(key, rules)| rules.iter().map(move |rule| (key, rule)))
}

pub(super) fn is_kept_home(policy: &Policy, rule: &PathRule) -> bool {
    policy.home.as_ref().is_some_and(|home| std::ptr::eq(home, rule))
}

impl<'a> Survey<'a> {
    pub fn new(caller: &'a Caller, policy: &'a Policy, options: &Options) -> Result<Self, Error> {
        // An absent deny is not assumed, so that the planner refuses it as it would in a run.
        let required =
            path_rules(policy).filter(|(key, rule)| !rule.value.optional && *key != Key::Deny);
        let mut absent: Vec<_> =
            required.filter(|(_, rule)| caller.existing(&rule.value.path).is_none()).collect();
        absent.iter().for_each(|(_, rule)| _ = caller.assume(&rule.value.path));

        let found = launcher::usable_abi().ok();
        let abi = options.landlock_abi.or(found).unwrap_or(1);
        let prepare = |lenient| {
            let command = options.command.iter().map(Into::into).collect();
            planner::prepare(
                caller,
                policy,
                Request {
                    command,
                    review: Some(abi),
                    lenient,
                    isolation: options.isolation,
                    ..Request::default()
                },
            )
        };
        let (prepared, refusal) = match prepare(false) {
            Ok(prepared) => (prepared, None),
            Err(refusal) => (prepare(true)?, Some(refusal)),
        };
        let mut rules: HashMap<_, Vec<_>> = HashMap::new();
        for (key, rule) in path_rules(policy) {
            if let Ok(found) = caller.resolve(&rule.value.path) {
                rules.entry(found.path.into()).or_default().push((key, rule));
            }
        }
        let nodes = prepared
            .plan
            .nodes
            .iter()
            .enumerate()
            .map(|(index, node)| (node.path.clone().into(), index))
            .collect();
        let hosts = policy.network.allow.iter().rev().map(|rule| (&rule.value, rule)).collect();
        let has_landlock = options.landlock_abi.or(found).is_some();
        let patterns = Patterns::new(caller, policy);
        let denied = denies::attribute(caller, policy, &patterns, &prepared.denies);
        let mut survey = Self {
            caller,
            policy,
            prepared,
            refusal,
            absent: Vec::new(),
            has_landlock,
            isolation: options.isolation,
            patterns,
            denied,
            nodes,
            rules,
            hosts,
        };
        absent.retain(|(key, rule)| match key {
            // Beneath a grant it needs a mount point on the host.
            Key::Private => {
                rule.value.path.parent().is_some_and(|parent| survey.reach(parent).of_host().read)
            }
            _ => !is_kept_home(policy, rule),
        });
        survey.absent = absent.into_iter().map(|(_, rule)| rule).collect();
        Ok(survey)
    }

    /// The rule to blame for `refusal`, where the refusal says which.
    pub(super) fn refused_rule(&self) -> Source {
        match &self.refusal {
            Some(
                Error::OwnState { origin, .. }
                | Error::DeniedCommand { origin, .. }
                | Error::PartialPin { origin, .. }
                | Error::AbsentDeny { origin, .. },
            ) => origin.into(),
            _ => Source::default(),
        }
    }

    /// The deny at `path` or above it. `path` is free of links.
    pub(super) fn denial(&self, path: &Path) -> Option<&Denied<'a>> {
        path.ancestors().find_map(|above| self.denied.get(above))
    }

    /// The scripts at the front of `PATH` that fail in place of programs that are not granted.
    pub(super) fn failing_programs(&self) -> impl Iterator<Item = (&Path, &OsStr)> {
        self.prepared.plan.nodes.iter().flat_map(|node| {
            let scripts = if let Kind::Scripts(scripts) = &node.kind { &scripts[..] } else { &[] };
            scripts.iter().map(|(name, _)| (&*node.path, &**name))
        })
    }

    /// Each link in the private home, with the host's path that it leads to.
    pub(super) fn home_links(&self) -> impl Iterator<Item = (&Path, &Path)> {
        self.prepared.plan.nodes.iter().filter_map(|node| match &node.kind {
            Kind::Link(target) | Kind::View { of: target, .. }
                if node.path.starts_with(planner::PRIVATE_HOME) =>
            {
                Some((&*node.path, &**target))
            }
            _ => None,
        })
    }

    pub fn abi(&self) -> u8 {
        self.prepared.plan.landlock_abi
    }

    pub(super) fn node(&self, path: &Path) -> Option<&Kind> {
        Some(&self.prepared.plan.nodes[*self.nodes.get(path.as_os_str())?].kind)
    }

    /// The rules at `path` and above it, the nearest first. `path` is free of links.
    pub(super) fn rules_over<'s>(
        &'s self,
        path: &'s Path,
    ) -> impl Iterator<Item = (&'s Path, Key, &'a PathRule)> {
        let at = |place: &'s Path| {
            self.rules
                .get(place.as_os_str())
                .into_iter()
                .flatten()
                .map(move |&(key, rule)| (place, key, rule))
        };
        path.ancestors().flat_map(at)
    }

    /// Whether a pattern with no base applies at `path`: a grant that is not built in is above it.
    pub(super) fn is_in_users_grant(&self, path: &Path) -> bool {
        self.rules_over(path).any(|(_, key, rule)| {
            [Key::Read, Key::Write].contains(&key) && !rule.origin.is_built_in()
        })
    }

    /// Where the rules with these keys lead.
    pub(super) fn rules_paths(&self, keys: &[Key]) -> Vec<&Path> {
        let wanted =
            self.rules.iter().filter(|(_, rules)| rules.iter().any(|(key, _)| keys.contains(key)));
        wanted.map(|(path, _)| Path::new(path)).collect()
    }

    /// The first rule that allows all that `pattern` does.
    pub(super) fn host_rule(&self, pattern: &Pattern) -> Option<&'a Rule<Pattern>> {
        pattern.and_wider().find_map(|entry| self.hosts.get(&entry).copied())
    }

    /// Each route in use, with the origin that its key goes to.
    pub(super) fn routes(&self) -> Result<Vec<Rule<(&'a str, Route)>>, policy::Error> {
        let network = &self.policy.network;
        let route = |(name, rule): (&'a String, &Rule<Option<_>>)| {
            let mut route = network.route(name, &rule.origin)?;
            route.origin = rule.value.clone().unwrap_or(route.origin);
            Ok(Rule { value: (&**name, route), why: rule.why.clone(), origin: rule.origin.clone() })
        };
        network.broker.iter().map(route).collect()
    }

    /// Those in force, by their keys in a policy.
    pub(super) fn limits(&self) -> BTreeMap<String, f64> {
        let mut limits = set_limits(self.policy);
        let of_network = [
            ("max_requests", Limits::REQUESTS),
            ("max_connections", Limits::CONNECTIONS),
            ("max_body_bytes", Limits::BODY_BYTES),
        ];
        for (name, usual) in
            of_network.into_iter().chain([("max_private_bytes", Limits::PRIVATE_BYTES)])
        {
            limits.entry(name.into()).or_insert(usual.into());
        }
        limits.into_iter().filter_map(|(name, limit)| Some((name, limit.as_f64()?))).collect()
    }
}

pub(super) fn set_limits(policy: &Policy) -> BTreeMap<String, Value> {
    let Ok(Value::Object(all)) = serde_json::to_value(policy.limits) else {
        return BTreeMap::new();
    };
    all.into_iter().filter(|(_, limit)| !limit.is_null()).collect()
}

/// The rules on variables, for asking about any name.
pub(super) struct Variables<'a> {
    /// The place of the last rule for each name, or prefix and `*`.
    last: BTreeMap<&'a [u8], usize>,
    rules: &'a [Rule<Variable>],
}

impl<'a> Variables<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let last = policy
            .env
            .iter()
            .enumerate()
            .map(|(index, rule)| (name_of(&rule.value).as_encoded_bytes(), index))
            .collect();
        Self { last, rules: &policy.env }
    }

    /// The rule that decides `name`, for a caller who has that variable.
    pub fn rule_for(&self, name: &[u8]) -> Option<&'a Rule<Variable>> {
        let prefixes =
            (0..=name.len()).filter_map(|end| self.last.get(&*[&name[..end], b"*"].concat()));
        let passes =
            prefixes.filter(|&&index| matches!(self.rules[index].value, Variable::Pass(_)));
        Some(&self.rules[*passes.chain(self.last.get(name)).max()?])
    }
}

pub(super) fn name_of(variable: &Variable) -> &OsStr {
    let (Variable::Pass(name) | Variable::Set(name, _)) = variable;
    name
}
