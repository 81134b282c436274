//! Questions about a path.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Answer;
use crate::planner::{Home, PRIVATE_HOME};
use crate::review::denies::Cause;
use crate::review::files::{Reach, Whose};
use crate::review::history::{committed, repository_of};
use crate::review::survey::Key;
use crate::review::{Source, Survey};

impl Survey<'_> {
    pub(super) fn why_file(&self, path: &Path, key: Key) -> Answer {
        let path = self.caller.absolute(path).unwrap_or_else(|_| path.into());
        let reach = self.reach(&path);
        let allowed = match key {
            Key::Read => reach.read,
            Key::Write => reach.write,
            Key::Execute => reach.execute,
            _ => reach.connect,
        };
        let mut answer = Answer::new(allowed, self.source(&reach, key));
        if reach.path != path {
            answer = answer.noting(format!("it leads to {}", reach.path.display()));
        }
        answer = match reach.whose {
            Whose::Private => self.in_private_directory(answer, &reach.path, key),
            Whose::Hosts => self.in_grant(answer, &reach.path, key),
            _ => answer,
        };
        answer.notes.extend(self.note_on_denies(&reach));
        if key == Key::Write {
            answer.notes.extend(self.note_on_home(&reach));
        }
        if key == Key::Read && self.policy.git.hide_secrets && !path.is_dir() {
            answer.notes.extend(repository_of(self.caller, &reach.path).map(|_| {
                "with --repo, and in agent mode, a file that git does not track is hidden if it is \
                 ignored or looks like a secret, unless --read names it"
                    .into()
            }));
        }
        if key == Key::Execute {
            answer.notes.extend(self.note_on_search_path(&path));
        }
        if key == Key::Read && !answer.allowed {
            answer = self.by_another_way(answer, &reach.path);
        }
        answer
    }

    fn in_private_directory(&self, answer: Answer, path: &Path, key: Key) -> Answer {
        let is_absent_at_first = self.node(path).is_none();
        if path.starts_with(PRIVATE_HOME) {
            let allowed = answer.allowed && (key == Key::Write || !is_absent_at_first);
            Answer { allowed, ..answer }.noting(
                "the private home starts with little but links to what is granted, and vanishes",
            )
        } else if is_absent_at_first && (key != Key::Write || path.symlink_metadata().is_ok()) {
            Answer { allowed: false, ..answer }.noting(
                "the host's is hidden; the command can make one of that name, which vanishes",
            )
        } else {
            answer.noting("it is in a directory of the sandbox's own, which vanishes")
        }
    }

    fn in_grant(&self, answer: Answer, path: &Path, key: Key) -> Answer {
        if key == Key::Write && self.prepared.guards.paths().any(|guard| path.starts_with(guard)) {
            answer.noting("git would obey it, so it is moved aside after the run")
        } else if answer.allowed && key == Key::Execute && self.policy.execute.is_some() {
            answer.noting(
                "its loader and libraries must be allowed too, as they are for a file that is listed",
            )
        } else if key != Key::Write && path.symlink_metadata().is_err() {
            answer.noting("it does not exist on this host")
        } else {
            answer
        }
    }

    /// How a deny comes to cover the path, or why one that seems to does not.
    fn note_on_denies(&self, reach: &Reach) -> Option<String> {
        let path = &*reach.path;
        if let Some(denied) = self.denial(path) {
            return match &denied.cause {
                Cause::Named => None,
                Cause::Matched(rule) => Some(format!(
                    "the pattern {} matches it now; a file made after a run starts is not covered",
                    rule.value.text
                )),
                Cause::HardLink(file) => Some(format!("it is a hard link of {}", file.display())),
                Cause::Unsearchable => {
                    Some("a directory that cannot be searched for matches is denied whole".into())
                }
            };
        } else if reach.whose != Whose::Hosts {
            return None;
        }
        const LATER: &str = "only if it exists when a run starts; one made later is not covered";
        let is_directory = path.is_dir();
        if let Some(origin) = self.prepared.denies.origin(path) {
            Some(format!("{origin} denies it {LATER}"))
        } else if let Some((place, pattern)) = self.patterns.denier(path, is_directory) {
            let (origin, pattern) = (&pattern.rule.origin, &pattern.rule.value);
            if pattern.base.is_none() && !self.is_in_users_grant(path) {
                Some(format!("{origin}: {} applies only to your own grants", pattern.text))
            } else {
                let is_absent = place.symlink_metadata().is_err();
                is_absent.then(|| format!("{origin}: {} denies it {LATER}", pattern.text))
            }
        } else {
            let exception = self.patterns.exception(path, is_directory)?.rule;
            Some(format!("{}: {} excepts it from a deny", exception.origin, exception.value.text))
        }
    }

    fn note_on_home(&self, reach: &Reach) -> Option<String> {
        let home = &self.prepared.home;
        match home {
            Home::Kept(kept, _) if reach.write && reach.path.starts_with(kept) => {
                Some("it is in the command's home, which lasts between runs".into())
            }
            Home::Host => None,
            _ if reach.whose == Whose::Hosts || reach.write => None,
            _ => reach.path.starts_with(self.caller.real_home()).then(|| {
                let own = home.path(self.caller).display();
                format!("your home takes no write outside a grant; the command's HOME is {own}")
            }),
        }
    }

    fn note_on_search_path(&self, path: &Path) -> Option<String> {
        let (_, name) = self.failing_programs().find(|(_, name)| path.file_name() == Some(name))?;
        let name = name.display();
        Some(format!("the name {name} on PATH fails, and says which grant your {name} lacks"))
    }

    /// What cannot be opened may still be read from git, or by another name.
    fn by_another_way(&self, mut answer: Answer, path: &Path) -> Answer {
        let has_other_names = path.metadata().is_ok_and(|file| file.is_file() && file.nlink() > 1);
        if has_other_names && !self.denied.contains_key(path) {
            answer =
                answer.noting("it has hard links, which only a deny of the file itself covers");
        }
        let Some((root, git)) = repository_of(self.caller, path) else { return answer };
        // A directory above a grant has committed files that are meant to be read.
        if self.prepared.tree.has_grant_beneath(path)
            || !self.reach(&git.common.join("objects")).of_host().read
        {
            return answer;
        }
        let (name, store) = (path.strip_prefix(root).unwrap_or(path), git.common.display());
        let has_copy = if git.tracked().any(|(tracked, _)| tracked.starts_with(name)) {
            Ok(true)
        } else {
            committed(self, &git.common, Some(name)).map(|names| !names.is_empty())
        };
        match has_copy {
            Ok(true) => {
                let why = format!("git has a copy, which the command can read from {store}");
                Answer { allowed: true, rule: Source::ours(why), ..answer }
                    .noting("the file itself cannot be opened")
            }
            Ok(false) => answer,
            Err(cause) => answer
                .noting(format!("git may have a copy in {store}; searching it failed: {cause}")),
        }
    }
}
