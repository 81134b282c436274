//! The sections on files: each rule as the Plan has it, and then what the Plan has by no rule.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{CLOSED, DENIED, Detail, Explanation, HOME, IDLE, PRIVATE, REACH, READ, RUN};
use super::{UNENFORCED, WRITE};
use crate::planner::{Error, Home, Isolation, PRIVATE_HOME};
use crate::policy::PathRule;
use crate::review::denies::Cause;
use crate::review::files::Whose;
use crate::review::survey::{Key, path_rules};
use crate::review::{Source, Survey};
use launcher::plan::{Execute, Kind};

impl Explanation {
    pub(super) fn files(&mut self, survey: &Survey) {
        let mut told = BTreeSet::new();
        for (key, rule) in path_rules(survey.policy).filter(|(key, _)| *key != Key::Deny) {
            told.insert(self.rule(survey, key, rule));
        }
        for node in survey.prepared.plan.nodes.iter().filter(|node| !told.contains(&node.path)) {
            let (Kind::Bind(host), reach) = (&node.kind, survey.reach_at(&node.path)) else {
                continue;
            };
            let is_kept = !host.write
                && node.path.parent().is_some_and(|parent| survey.reach_at(parent).of_host().write);
            let source =
                survey.source(&reach, if host.write || is_kept { Key::Write } else { Key::Read });
            let title = match host.execute {
                _ if host.write => WRITE,
                Execute::Run if survey.policy.execute.is_some() => RUN,
                _ => READ,
            };
            self.add(title, node.path.display(), source);
        }
        self.home(survey);
        self.parents(survey);
        self.denies(survey);
    }

    /// Returns where the rule leads.
    fn rule(&mut self, survey: &Survey, key: Key, rule: &PathRule) -> PathBuf {
        let (path, reach) = (&rule.value.path, survey.reach(&rule.value.path));
        let exists = survey.caller.existing(path).is_some();
        let is_root = reach.path.parent().is_none();
        let is_granted = exists && (reach.whose == Whose::Hosts || is_root);
        let is_home = survey.private_home_rule().is_some_and(|home| home.value.path == *path);
        let title = match key {
            Key::Private if is_home && survey.prepared.home == Home::Private => return reach.path,
            Key::Private if reach.whose == Whose::Private => PRIVATE,
            Key::Private if reach.whose == Whose::Parent && !is_home => {
                let why = "it is not private, since a read-only grant is beneath it";
                self.add(CLOSED, path.display(), Source::ours(why));
                return reach.path;
            }
            Key::Write if is_granted && (reach.write || is_root) => WRITE,
            Key::Read if is_granted && reach.write => IDLE,
            Key::Read | Key::Write if is_granted => READ,
            Key::Connect if is_granted => REACH,
            Key::Execute if is_granted => RUN,
            _ => IDLE,
        };
        let detail = match title {
            _ if !rule.origin.is_built_in() => Detail::Full,
            IDLE if !exists => Detail::Count,
            IDLE => Detail::Name,
            _ if path.starts_with(&survey.caller.home) => Detail::Full,
            READ | PRIVATE => Detail::Name,
            WRITE if path.starts_with("/dev") => Detail::Name,
            _ => Detail::Full,
        };
        // A link is no name to trust.
        let what = if reach.path == *path || rule.origin.is_built_in() {
            path.display().to_string()
        } else {
            format!("{} -> {}", path.display(), reach.path.display())
        };
        self.add_with(title, what, rule.into(), detail);
        reach.path
    }

    fn home(&mut self, survey: &Survey) {
        let home = &survey.prepared.home;
        let (rule, why) = match home {
            Home::Private => (survey.private_home_rule(), "it is private, and vanishes"),
            Home::Kept(..) => (
                survey.policy.home.as_ref(),
                "it lasts between runs, and gets links to what is granted in yours",
            ),
            Home::Host => (None, "your own, as far as it is granted"),
        };
        let rule = rule.map(Source::from).unwrap_or_default();
        // Rows of built-in policies are sorted last, and this one belongs above its links.
        let source = Source { why: Some(why.into()), is_built_in: false, ..rule };
        if *home == Home::Private && survey.isolation == Isolation::Landlock {
            self.add(HOME, "a temporary directory", source);
        } else {
            self.add(HOME, home.path(survey.caller).display(), source);
        }
        for (link, target) in survey.home_links() {
            let name = link.strip_prefix(PRIVATE_HOME).unwrap_or(link).display();
            let why = format!("a link to {}", target.display());
            self.add(HOME, format!("$HOME/{name}"), Source::ours(why));
        }
    }

    fn parents(&mut self, survey: &Survey) {
        let home = survey.caller.real_home();
        if !matches!(survey.reach_at(home).whose, Whose::Hosts | Whose::Private) {
            self.add(CLOSED, home.display(), Source::ours("your home is not granted"));
        }
        if let Some(cwd) = survey.prepared.ungranted_cwd.as_deref().filter(|cwd| *cwd != home) {
            self.add(CLOSED, cwd.display(), Source::ours("the working directory is not granted"));
        }
        let why = match survey.isolation {
            Isolation::Full => "they can only be entered, but /, /usr and /dev list their names",
            Isolation::Landlock => "they can only be entered",
        };
        self.add(CLOSED, "the directories above a grant", Source::ours(why));
    }

    fn denies(&mut self, survey: &Survey) {
        // No deny is listed as holding if git defeats one, since the refusal names only the first.
        let title = if matches!(survey.refusal, Some(Error::History(_))) { IDLE } else { DENIED };
        for rule in &survey.policy.deny {
            let (path, reach) = (rule.value.path.display(), survey.reach(&rule.value.path));
            match survey.caller.existing(&rule.value.path) {
                Some(found) if found.path == rule.value.path => self.add(title, path, rule),
                Some(found) => self.add(title, format!("{path} -> {}", found.path.display()), rule),
                None if reach.of_host().write && rule.value.optional => {
                    let what =
                        format!("the deny of {path}: it is absent, so the command can create it");
                    self.add(UNENFORCED, what, rule);
                }
                None => self.add(IDLE, path, rule),
            }
        }
        for rule in &survey.policy.deny_patterns {
            let text = &rule.value.text;
            if rule.value.is_exception {
                self.add(title, format!("except {}", &text[1..]), rule);
                continue;
            }
            let matched = survey.denied.iter().filter(
                |(_, denied)| matches!(denied.cause, Cause::Matched(by) if std::ptr::eq(by, rule)),
            );
            let matched: Vec<_> = matched.map(|(path, _)| path).collect();
            self.add(title, format!("{text}, which matches {} now", matched.len()), rule);
            for path in matched {
                self.add(title, format!("  {}", path.display()), Source::default());
            }
        }
        for (path, denied) in &survey.denied {
            let why = match &denied.cause {
                Cause::HardLink(file) => format!("a hard link of {}", file.display()),
                Cause::Unsearchable => "it cannot be searched for what is denied".into(),
                Cause::Named | Cause::Matched(_) => continue,
            };
            self.add(title, path.display(), Source { why: Some(why), ..denied.source.clone() });
        }
        if survey.policy.git.hide_secrets {
            let what = "with --repo, the ignored and untracked files that may be secrets";
            self.add(DENIED, what, Source::ours("\"hide_secrets\"; --read PATH grants one"));
        }
        if survey.patterns.denying().next().is_some() {
            let why = Source::ours("it covers what it matches when a run starts");
            self.add(UNENFORCED, "a pattern, for a file made later", why);
        }
    }
}
