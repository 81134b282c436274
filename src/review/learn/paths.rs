//! The fewest rules that give the paths that were used, and not those beside them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::unused::{Deny, MAX_UNUSED, Usage};
use crate::host::Caller;
use crate::observe::{Access, Used};
use crate::review::Survey;
use crate::review::files::Whose;
use crate::review::lint::is_usual_secret;

/// Runtimes read these if they can, and do without them.
const NOISE: [&str; 9] = [
    "/etc/locale.alias",
    "/etc/nsswitch.conf",
    "/etc/resolv.conf",
    "/etc/host.conf",
    "/etc/gai.conf",
    "/sys/fs/cgroup",
    "/sys/devices/system",
    "/sys/kernel/mm",
    "/.safe-cli",
];
/// `default` carries over what is harmless in them.
const GIT_SETTINGS: [&str; 2] = [".gitconfig", ".config/git"];
/// Which of their files a run uses changes from run to run.
const WHOLE: [&str; 2] = [".git", "node_modules"];
const MOSTLY: &str = "most of it was read";
const LISTED: &str = "it was listed";

/// Each path with its reason.
#[derive(Default)]
pub struct Needs {
    pub read: BTreeMap<PathBuf, &'static str>,
    pub write: BTreeMap<PathBuf, &'static str>,
    pub deny: BTreeMap<PathBuf, Deny>,
    pub notes: Vec<String>,
}

struct Sorter<'a> {
    given: &'a Survey<'a>,
    usage: Usage<'a>,
    /// The paths that were opened, and not just looked at.
    opened: BTreeSet<&'a Path>,
}

impl Needs {
    /// `given` has what the command gets anyway.
    pub fn new(given: &Survey, used: &Used, ignored: Option<(u64, u64)>) -> Self {
        let (caller, mut needs) = (given.caller, Self::default());
        let found = used
            .paths
            .iter()
            .filter_map(|(path, how)| Some((path, caller.resolve(path).ok()?, how)));
        let found: Vec<_> = found
            .filter(|(path, found, _)| {
                !is_noise(caller, path)
                    && !is_noise(caller, &found.path)
                    && !path.starts_with("/proc")
                    && !path.starts_with("/dev/fd")
            })
            .collect();
        let reshaped: BTreeSet<_> = found
            .iter()
            .filter(|(.., how)| how.contains(&Access::Reshape))
            .filter_map(|(path, ..)| {
                Some(caller.resolve(path.parent()?).ok()?.path.join(path.file_name()?))
            })
            .collect();
        let touched = found
            .iter()
            .flat_map(|(_, found, _)| found.places())
            .chain(reshaped.iter().map(|path| &**path));
        let opened = found
            .iter()
            .filter(|(path, _, how)| {
                used.opened.contains(*path) || how.iter().any(|access| *access != Access::Read)
            })
            .map(|(_, found, _)| whole(&found.path))
            .collect();
        let mut sorter = Sorter { given, usage: Usage::new(given, touched, ignored), opened };

        let is_made = |path: &Path| path.ancestors().any(|above| reshaped.contains(above));
        let parents = reshaped
            .iter()
            .filter_map(|path| path.parent())
            .map(|parent| (parent, "entries were made or removed in it"));
        let written = found
            .iter()
            .filter(|(.., how)| how.contains(&Access::Write))
            .map(|(_, found, _)| (&*found.path, "it was written"));
        let mut changed: Vec<_> = parents
            .chain(written)
            .filter(|(path, _)| !is_made(path))
            .map(|(path, why)| (whole(path), why))
            .collect();
        changed.sort_unstable();
        for (path, why) in changed {
            let reach = given.reach_at(path);
            if is_under(&needs.write, path) || reach.write && reach.whose != Whose::Private {
                continue;
            } else if sorter.stays_private(path) {
                needs.notes.extend(caller.is_home_or_above(path).then(|| {
                    format!(
                        "it made or replaced a file in {}, which cannot be granted; by way of $HOME it goes to the private home, which vanishes, and a \"home\" in the policy would keep it",
                        path.display()
                    )
                }));
                continue;
            }
            needs.write.insert(path.into(), why);
        }

        let is_lacking = |path: &Path| {
            !is_made(path)
                && !is_under(&needs.write, path)
                && !matches!(given.reach_at(path), reach if reach.read && reach.whose != Whose::Private)
        };
        let mut read = BTreeSet::new();
        for (path, is_directory) in found
            .iter()
            .filter(|(_, found, _)| found.about.is_some())
            .map(|(_, found, _)| (whole(&found.path), found.is_dir()))
        {
            let (is_opened, reach) = (sorter.opened.contains(path), given.reach_at(path));
            let is_own = reach.whose == Whose::Private && given.node(path).is_some();
            let can_be_entered = reach.whose == Whose::Parent || caller.is_home_or_above(path);
            // A read grant would keep the command from writing its cache.
            let is_cache = is_directory
                && path.starts_with(caller.home.join(".cache"))
                && reshaped.iter().any(|made| made.starts_with(path));
            let is_secret = is_usual_secret(&caller.home, path) || path.ends_with(".git");
            let is_used_within = || {
                found.iter().any(|(_, inner, _)| inner.path.starts_with(path) && inner.path != path)
            };
            if is_secret
                && !is_opened
                && !is_made(path)
                && !reach.of_host().read
                && !is_used_within()
            {
                needs.notes.push(format!("{} was only looked at, and is left out", path.display()));
                sorter.usage.leave_out(path);
            } else if !is_lacking(path) || is_own || is_cache || !is_opened && can_be_entered {
                continue;
            } else if caller.is_home_or_above(path) && !sorter.is_home_and_cwd(path) {
                needs.notes.push(format!(
                    "it opened {}, which is too much to grant; listing it will fail",
                    path.display()
                ));
            } else {
                read.insert(path);
            }
        }

        needs.notes.extend(sorter.usage.need_committed_files());
        let covers = sorter.cover(Path::new("/"), &read.into_iter().collect::<Vec<_>>());
        needs.read.extend(covers);
        for grant in needs.read.keys().chain(needs.write.keys()) {
            let unused = sorter.usage.unused(grant);
            needs.deny.extend(unused.denies);
            needs.notes.extend(unused.left_open.iter().map(|directory| {
                format!(
                    "{} is granted with over {MAX_UNUSED} entries that were not used; only the usual secrets are denied",
                    directory.display()
                )
            }));
        }
        needs.notes.dedup();
        needs
    }

    /// A link that leads to a granted file is there only if a rule names it.
    pub fn add_other_names(&mut self, draft: &Survey, used: &Used) {
        for path in used
            .paths
            .keys()
            .filter(|path| !draft.reach(path).read && !is_noise(draft.caller, path))
        {
            let Some(found) = draft.caller.existing(path) else { continue };
            let (target, is_planted) = (
                draft.reach_at(&found.path).of_host(),
                found.links.iter().any(|link| is_under(&self.write, &link.path)),
            );
            if target.read && !is_planted {
                if target.write { &mut self.write } else { &mut self.read }
                    .insert(path.clone(), "it was used by this name");
            }
        }
    }
}

impl Sorter<'_> {
    /// The sandbox's own /tmp and home serve for these, and safe-cli's own files cannot be granted.
    fn stays_private(&self, path: &Path) -> bool {
        let given = self.given;
        path.starts_with(given.caller.home.join(".cache"))
            || given.node(path).is_some() && given.reach_at(path).whose == Whose::Private
            || given.caller.own_directories().iter().any(|own| own.starts_with(path))
    }

    fn is_home_and_cwd(&self, path: &Path) -> bool {
        let caller = self.given.caller;
        path == caller.real_home() && caller.cwd.as_deref() == Some(path)
    }

    /// Read grants for `paths`, which are sorted and at or beneath `place`.
    fn cover(&self, place: &Path, paths: &[&Path]) -> Vec<(PathBuf, &'static str)> {
        let (is_named, depth) = (paths.first() == Some(&place), place.components().count());
        let is_leaf = !place.is_dir() || whole_name(place).is_some();
        // Without a grant of its own, a directory cannot be listed.
        if is_named && self.opened.contains(place) {
            return vec![(place.into(), if is_leaf { "it was read" } else { LISTED })];
        }
        let child = |path: &Path| path.components().take(depth + 1).collect::<PathBuf>();
        let groups =
            paths[usize::from(is_named)..].chunk_by(|one, other| child(one) == child(other));
        let parts: Vec<_> = groups.flat_map(|group| self.cover(&child(group[0]), group)).collect();
        // A directory can be entered once something in it is granted.
        if is_named && parts.is_empty() {
            return vec![(place.into(), "it was looked at, and never opened")];
        }
        let may_be_whole = depth > 2 && !self.given.caller.is_home_or_above(place);
        if may_be_whole && parts.len() > 3 && 2 * self.usage.unused(place).count + 1 < parts.len() {
            return vec![(place.into(), MOSTLY)];
        }
        parts
    }
}

pub(super) fn is_noise(caller: &Caller, path: &Path) -> bool {
    NOISE.iter().any(|noise| path.starts_with(noise))
        || path.iter().any(|name| name == "__pycache__")
        || GIT_SETTINGS.iter().any(|name| path.starts_with(caller.home.join(name)))
}

fn is_under(grants: &BTreeMap<PathBuf, &str>, path: &Path) -> bool {
    path.ancestors().any(|above| grants.contains_key(above))
}

pub(super) fn whole_name(path: &Path) -> Option<&Path> {
    WHOLE.iter().any(|name| path.ends_with(name)).then_some(path)
}

/// The outermost directory above `path` that is taken whole, or else `path`.
fn whole(path: &Path) -> &Path {
    path.ancestors().filter_map(whole_name).last().unwrap_or(path)
}
