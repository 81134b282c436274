//! Rules that do nothing, and rules with no reason. Built-in ones are not the reader's to change.

use std::collections::BTreeSet;
use std::path::Path;

use super::files::steers_git;
use super::{DEAD, Linter, REASON};
use crate::policy::syscalls::members;
use crate::policy::{PathRule, Rule};
use crate::review::Source;
use crate::review::files::Whose;
use crate::review::survey::{Key, Variables, is_kept_home, name_of, path_rules};
use crate::review::why::reason_of;
use launcher::plan::Kind;

impl Linter<'_> {
    pub(super) fn tidiness(&mut self) {
        let (survey, policy) = (self.survey, self.survey.policy);
        let granted = survey.rules_paths(&[Key::Read, Key::Write, Key::Connect, Key::Execute]);
        let above_grants: BTreeSet<_> = granted.iter().flat_map(|path| path.ancestors()).collect();
        for (key, rule) in path_rules(policy) {
            let dead = (!rule.origin.is_built_in())
                .then(|| self.why_dead(key, rule, &above_grants))
                .flatten();
            self.judge(rule, rule.value.path.display(), dead);
        }
        let in_use: Vec<_> = survey.patterns.denying().flat_map(|(_, later)| later).collect();
        for rule in &policy.deny_patterns {
            let is_dead =
                rule.value.is_exception && !in_use.iter().any(|one| std::ptr::eq(one.rule, rule));
            let dead = is_dead.then(|| "no pattern comes before it in its file".into());
            self.judge(rule, &rule.value.text, dead);
        }
        for rule in &policy.network.allow {
            let other = rule
                .value
                .and_wider()
                .filter_map(|wider| survey.host_rule(&wider))
                .find(|other| !std::ptr::eq(*other, rule));
            self.judge(
                rule,
                &rule.value,
                other.map(|other| format!("{} allows it already", other.origin)),
            );
        }
        for (name, rule) in &policy.network.resolve {
            self.judge(
                rule,
                name,
                (!policy.network.has_egress()).then(|| "no host is allowed".into()),
            );
        }
        for (rule, allows) in &policy.syscalls.rules {
            let (all, selection) = (members(rule).unwrap_or_default(), &policy.syscalls);
            let is_new = |name: &&str| {
                selection.grant_of(name).is_some_and(|first| std::ptr::eq(first, rule))
            };
            let dead = match () {
                () if !allows || rule.origin.is_built_in() => None,
                () if !all.iter().any(|name| selection.allows(name)) => Some("it is denied too"),
                () => (!all.iter().any(is_new)).then_some("it is allowed already"),
            };
            self.judge(
                &Rule { why: reason_of(rule), ..rule.clone() },
                &rule.value,
                dead.map(String::from),
            );
        }
        let variables = Variables::new(policy);
        for rule in &policy.env {
            let name = name_of(&rule.value);
            let later = variables
                .rule_for(name.as_encoded_bytes())
                .filter(|last| !std::ptr::eq(*last, rule) && name_of(&last.value) == name);
            self.judge(
                rule,
                name.display(),
                later.map(|later| format!("{} overrides it", later.origin)),
            );
        }
        policy.programs.iter().for_each(|rule| self.judge(rule, &rule.value, None));
        policy.network.forward.iter().for_each(|rule| self.judge(rule, rule.value, None));
        policy
            .network
            .certificates
            .iter()
            .for_each(|rule| self.judge(rule, rule.value.path.display(), None));
        policy.network.broker.iter().for_each(|(name, rule)| self.judge(rule, name, None));
        policy
            .syscalls
            .profiles
            .iter()
            .for_each(|(rule, _)| self.judge(rule, rule.value.display(), None));
    }

    fn judge<T>(&mut self, rule: &Rule<T>, name: impl std::fmt::Display, dead: Option<String>) {
        if let Some(because) = dead.filter(|_| !rule.origin.is_built_in()) {
            self.add(&DEAD, format!("{name} has no effect: {because}"), rule);
        } else if rule.why.as_ref().is_none_or(|why| why.trim().is_empty()) {
            self.add(&REASON, format!("{name} has no reason"), Source::from(rule));
        }
    }

    fn why_dead(
        &self,
        key: Key,
        rule: &PathRule,
        above_grants: &BTreeSet<&Path>,
    ) -> Option<String> {
        let survey = self.survey;
        let found = survey.caller.resolve(&rule.value.path).ok()?;
        let (path, reach) = (&*found.path, survey.reach_at(&found.path));
        let earlier = || {
            survey
                .rules_over(path)
                .take_while(|(place, ..)| *place == path)
                .take_while(|(.., other)| !std::ptr::eq(*other, rule))
        };
        let above = || survey.rules_over(path).filter(|(place, ..)| *place != path);
        let is_plain = |other: &PathRule| other.value.path == rule.value.path;
        if key != Key::Deny
            && let Some(origin) = survey.prepared.denies.origin(path)
        {
            return Some(format!("{origin} denies it"));
        } else if is_kept_home(survey.policy, rule) {
            return None;
        } else if let Some((.., twin)) =
            earlier().find(|&(_, other_key, other)| other_key == key && is_plain(other))
        {
            return Some(format!("{} says the same", twin.origin));
        } else if let Some((.., deny)) =
            survey.rules_over(path).find(|&(place, other, _)| other == Key::Deny && place != path)
        {
            return Some(format!("{} denies it", deny.origin));
        }
        // A grant through a link also brings the link.
        let is_needless = found.about.is_some()
            && found.links.is_empty()
            && reach.whose == Whose::Hosts
            && !matches!(survey.node(path), Some(Kind::Bind(_)));
        match key {
            // The one lifts git's protection, and the other brings it.
            Key::Write if steers_git(path) || path.join(".git").exists() => None,
            Key::Read if reach.of_host().write => Some("it is granted for writing too".into()),
            Key::Read | Key::Write if is_needless => above()
                .find(|(_, other, _)| *other == key)
                .map(|(.., wider)| format!("{} grants it already", wider.origin)),
            Key::Deny
                if !above_grants.contains(path)
                    && reach.whose != Whose::Masked
                    && !survey.reach_at(path.parent()?).of_host().read =>
            {
                Some("nothing grants it".into())
            }
            _ => None,
        }
    }
}
