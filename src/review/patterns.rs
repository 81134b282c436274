//! Deny patterns one at a time: what one matches, how a policy spells it, and which covers which.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::host::Caller;
use crate::policy::{self, DenyPattern, Policy, Rule};

const WILDCARDS: [char; 3] = ['*', '?', '['];

pub struct Pattern<'a> {
    pub rule: &'a Rule<DenyPattern>,
    /// As a line of a `.gitignore` in the root directory, without an exception's `!`.
    line: String,
    matcher: Gitignore,
}

/// The patterns of a policy, in its order.
pub struct Patterns<'a>(pub Vec<Pattern<'a>>);

impl<'a> Pattern<'a> {
    fn new(caller: &Caller, rule: &'a Rule<DenyPattern>) -> Self {
        let line = rule.value.line(caller).expect("the planner has accepted the pattern");
        let mut builder = GitignoreBuilder::new("/");
        let built = builder.add_line(None, &line).and_then(|builder| builder.build());
        Self { rule, line, matcher: built.expect("the planner has accepted the pattern") }
    }

    /// Whether it matches `path`, which is free of links, or a directory above it.
    pub fn matches(&self, path: &Path, is_directory: bool) -> bool {
        let path = DenyPattern::normalize(path);
        self.matcher.matched_path_or_any_parents(path, is_directory).is_ignore()
    }

    /// Whether it is sure to match all that `other` does, on any host. A pattern with no base
    /// applies only to the user's grants, so it is not compared with one that has a base.
    fn covers(&self, other: &Self) -> bool {
        let (mut ours, mut theirs) = (self.line.split('/'), other.line.split('/'));
        self.rule.value.base.is_some() == other.rule.value.base.is_some()
            && ours.clone().count() == theirs.clone().count()
            && ours.all(|name| theirs.next().is_some_and(|other| name_covers(name, other)))
    }
}

impl<'a> Patterns<'a> {
    pub fn new(caller: &Caller, policy: &'a Policy) -> Self {
        Self(policy.deny_patterns.iter().map(|rule| Pattern::new(caller, rule)).collect())
    }

    /// Each pattern that denies, with the exceptions that can take it back.
    pub fn denying(&self) -> impl Iterator<Item = (&Pattern<'a>, Vec<&Pattern<'a>>)> {
        let denying = self.0.iter().enumerate().filter(|(_, one)| !one.rule.value.is_exception);
        denying.map(|(index, pattern)| {
            let later = self.0[index..].iter();
            let layer =
                later.take_while(|other| other.rule.origin.is_same_layer(&pattern.rule.origin));
            (pattern, layer.filter(|other| other.rule.value.is_exception).collect())
        })
    }

    /// The nearest place at or above `path` that a pattern matches and no exception takes back,
    /// with that pattern.
    pub fn denier<'p>(
        &self,
        path: &'p Path,
        is_directory: bool,
    ) -> Option<(&'p Path, &Pattern<'a>)> {
        path.ancestors().find_map(|place| {
            let is_directory = is_directory || place != path;
            let normal = DenyPattern::normalize(place);
            let is_at = |one: &Pattern| one.matcher.matched(&normal, is_directory).is_ignore();
            let holding = self.denying().filter(|(pattern, exceptions)| {
                is_at(pattern) && !exceptions.iter().any(|exception| is_at(exception))
            });
            Some((place, holding.last()?.0))
        })
    }

    /// The exception that takes `path` back from a pattern.
    pub fn exception(&self, path: &Path, is_directory: bool) -> Option<&Pattern<'a>> {
        let matching = self.denying().filter(|(pattern, _)| pattern.matches(path, is_directory));
        matching.flat_map(|(_, exceptions)| exceptions).find(|one| one.matches(path, is_directory))
    }

    /// Each of these patterns that `new` is not sure to uphold, and the exception of `new` that is
    /// to blame, if one is.
    pub fn weakened_in<'s>(
        &'s self,
        new: &'s Self,
    ) -> Vec<(&'s Pattern<'a>, Option<&'s Pattern<'a>>)> {
        let mut weakened = Vec::new();
        for (old, old_exceptions) in self.denying() {
            let is_added = |one: &&Pattern| !old_exceptions.iter().any(|had| had.covers(one));
            let added: Vec<_> = new
                .denying()
                .filter(|(pattern, _)| pattern.covers(old))
                .map(|(_, exceptions)| exceptions.into_iter().find(is_added))
                .collect();
            if added.iter().all(Option::is_some) {
                weakened.push((old, added.into_iter().flatten().next()));
            }
        }
        weakened
    }
}

/// For one name of each pattern. Only `*` is understood; anything else has to be the same in both.
fn name_covers(wide: &str, narrow: &str) -> bool {
    let is_simple = |name: &str| {
        !name.is_empty() && !name.contains("**") && !name.contains(['[', '{', '\\', ' '])
    };
    if wide == narrow || !is_simple(wide) || !is_simple(narrow) {
        return wide == narrow;
    }
    let Some((start, rest)) = wide.split_once('*') else { return false };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = narrow.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    let after = |text, part| Some(str::split_once(text, part)?.1);
    between.and_then(|between| middle.split('*').try_fold(between, after)).is_some()
}

/// A deny of `path`, which is spelled as in a policy. A deny is a pattern from its first name with
/// a wildcard in it, so the rest is escaped.
pub fn spell_path(path: &str) -> String {
    let Some(wildcard) = path.find(WILDCARDS) else { return path.into() };
    let (base, rest) = path.split_at(path[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
    format!("{base}{}", DenyPattern::escape(rest))
}

/// The pattern as any policy file can have it, wherever that file is.
pub fn spell(pattern: &DenyPattern) -> String {
    let Some(base) = &pattern.base else { return pattern.text.clone() };
    let sign = if pattern.is_exception { "!" } else { "" };
    format!("{sign}{}/{}", spell_path(policy::literal(base).trim_end_matches('/')), pattern.glob)
}
