//! Access changes only at a node of a Plan, so the nodes of both are all the places to look.

use std::collections::BTreeSet;
use std::path::Path;

use super::Gains;
use crate::planner::{Home, PRIVATE_HOME};
use crate::review::files::{Reach, Whose};
use crate::review::survey::{Key, path_rules};
use crate::review::{Source, Survey};
use launcher::plan::Kind;

type Right = (&'static str, Key, fn(&Reach) -> bool);

const RIGHTS: [Right; 6] = [
    ("read", Key::Read, |reach| reach.read),
    ("write", Key::Write, |reach| reach.write),
    ("execute", Key::Execute, |reach| reach.execute),
    ("load code from", Key::Execute, |reach| reach.load),
    ("connect to", Key::Connect, |reach| reach.connect),
    ("open devices in", Key::Read, |reach| reach.devices),
];

impl Gains<'_> {
    fn gained_at(&self, path: &Path) -> Vec<&'static Right> {
        let (old, new) = (self.old.reach_at(path), self.new.reach_at(path));
        let (old, new) = match new.whose {
            // Taking a grant away can lay a private directory bare, which is no gain.
            Whose::Private if old.whose == Whose::Hosts || self.was_private(path) => {
                return Vec::new();
            }
            Whose::Private => (Reach::default(), new),
            _ => (old.of_host(), new.of_host()),
        };
        RIGHTS.iter().filter(|(.., has)| has(&new) && !has(&old)).collect()
    }

    /// Whether the old policy asks for a private directory there, even if a grant displaces it.
    fn was_private(&self, path: &Path) -> bool {
        if path.starts_with(PRIVATE_HOME) {
            return self.old.private_home_rule().is_some() || self.old.policy.home.is_some();
        }
        let is_home = |place: &Path| place == self.old.caller.real_home();
        self.old.rules_over(path).any(|(place, key, _)| key == Key::Private && !is_home(place))
    }

    pub(super) fn files(&mut self) {
        let runs_all = self.new.policy.execute.is_none();
        if runs_all && self.old.policy.execute.is_some() {
            self.add(
                "files",
                "execute whatever it can read or write, such as /tmp/downloaded".into(),
                Source::default(),
            );
        }
        let nodes = self.old.prepared.plan.nodes.iter().chain(&self.new.prepared.plan.nodes);
        let places: BTreeSet<_> = nodes
            .filter(|node| {
                !matches!(node.kind, Kind::Directory | Kind::Link(_) | Kind::View { .. })
            })
            .map(|node| node.path.as_os_str())
            .collect();
        for path in places.into_iter().map(Path::new) {
            let (mut gained, reach) = (self.gained_at(path), self.new.reach_at(path));
            gained.retain(|right| !(runs_all && right.1 == Key::Execute));
            if gained.is_empty() {
                continue;
            }
            // What the parent gained has been said.
            let above = path
                .parent()
                .filter(|parent| self.new.reach_at(parent).whose == reach.whose)
                .map(|parent| self.gained_at(parent))
                .unwrap_or_default();
            gained.retain(|right| !above.iter().any(|other| other.0 == right.0));
            let implied = |right: &Right| match right.0 {
                "load code from" => reach.execute,
                "open devices in" => true,
                _ => false,
            };
            let verbs: Vec<_> = gained
                .iter()
                .enumerate()
                .filter(|(index, right)| *index == 0 || !implied(right))
                .map(|(_, right)| right.0)
                .collect();
            let Some(&&(_, key, _)) =
                gained.iter().find(|right| right.1 == Key::Write).or(gained.first())
            else {
                continue;
            };
            let own = if reach.whose == Whose::Private { "a private " } else { "" };
            self.add(
                "files",
                format!("{} {own}{}", verbs.join(", "), path.display()),
                self.new.source(&reach, key),
            );
        }
        self.made_optional();
        self.patterns();
        self.out_of_patterns_reach();
        self.kept_home();
    }

    /// A pattern counts whether or not it matches anything on this host.
    fn patterns(&mut self) {
        let (old, new) = (self.old, self.new);
        for (pattern, exception) in old.patterns.weakened_in(&new.patterns) {
            let (text, origin) = (&pattern.rule.value.text, &pattern.rule.origin);
            match exception.map(|exception| exception.rule) {
                Some(rule) => {
                    let example = format!("open what {} takes back from {text}", rule.value.text);
                    self.add("files", example, rule);
                }
                None => {
                    let example = format!("open a file that matches {text}, which {origin} denies");
                    self.add("files", example, Source::default());
                }
            }
        }
    }

    /// A pattern with no base stops applying to a directory once only a built-in policy grants it.
    fn out_of_patterns_reach(&mut self) {
        let (old, new) = (self.old, self.new);
        let mut patterns = old.patterns.denying().map(|(pattern, _)| &pattern.rule.value);
        let Some(pattern) = patterns.find(|pattern| pattern.base.is_none()) else { return };
        let nodes = new.prepared.plan.nodes.iter().map(|node| &*node.path);
        let places: BTreeSet<_> = nodes.chain(old.rules_paths(&[Key::Read, Key::Write])).collect();
        for place in places {
            let reach = new.reach_at(place).of_host();
            if reach.read
                && old.is_in_users_grant(place)
                && !new.is_in_users_grant(place)
                && old.caller.existing(place).is_some_and(|found| found.is_dir())
            {
                let example = format!("open what matches {} in {}", pattern.text, place.display());
                self.add("files", example, new.source(&reach, Key::Read));
            }
        }
    }

    /// Programs obey the files in their home, so this is more than the write grant.
    fn kept_home(&mut self) {
        if let (Home::Kept(path, _), Some(rule)) = (&self.new.prepared.home, &self.new.policy.home)
            && self.old.prepared.home.path(self.old.caller) != path
        {
            self.add("files", format!("keep its home between runs in {}", path.display()), rule);
        }
    }

    /// On a host that lacks the path, a rule that kept the command from it now holds nothing.
    fn made_optional(&mut self) {
        let (old, new) = (self.old, self.new);
        let required = |survey: &Survey| -> BTreeSet<_> {
            let rules = path_rules(survey.policy).filter(|(key, rule)| {
                !rule.value.optional && [Key::Deny, Key::Read, Key::Private].contains(key)
            });
            rules
                .filter_map(|(_, rule)| Some(survey.caller.resolve(&rule.value.path).ok()?.path))
                .collect()
        };
        let still = required(new);
        for path in required(old).into_iter().filter(|path| !still.contains(path)) {
            let is_held = |survey: &Survey| {
                !survey.reach_at(&path).of_host().write
                    && path.parent().is_some_and(|parent| survey.reach_at(parent).of_host().write)
            };
            if is_held(old)
                && is_held(new)
                && let Some((.., rule)) = new.rules_over(&path).find(|(place, ..)| *place == path)
            {
                self.add("files", format!("create {}, where it is absent", path.display()), rule);
            }
        }
    }
}
