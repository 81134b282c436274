//! The fewest rules that give the paths that were used, and not those beside them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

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
/// In one directory. A list that is longer is read by nobody.
const MAX_DENIES: usize = 50;

/// Each path with its reason.
#[derive(Default)]
pub struct Needs {
    pub read: BTreeMap<PathBuf, &'static str>,
    pub write: BTreeMap<PathBuf, &'static str>,
    pub deny: BTreeMap<PathBuf, &'static str>,
    pub notes: Vec<String>,
}

struct Sorter<'a> {
    caller: &'a Caller,
    /// With every directory above them.
    touched: BTreeSet<PathBuf>,
    ignored: Option<(u64, u64)>,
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
            .chain(reshaped.iter().map(|path| &**path))
            .flat_map(Path::ancestors)
            .map(PathBuf::from);
        let mut sorter = Sorter { caller, touched: touched.collect(), ignored };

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
            } else if sorter.stays_private(path, given) {
                needs.notes.extend(caller.is_home_or_above(path).then(|| {
                    format!(
                        "it made or replaced a file in {}, which cannot be granted; the file will be absent at first, and vanish",
                        path.display()
                    )
                }));
                continue;
            }
            needs.write.insert(path.into(), why);
            needs.deny_unused(&sorter, path);
        }

        let is_lacking = |path: &Path| {
            !is_made(path)
                && !is_under(&needs.write, path)
                && !matches!(given.reach_at(path), reach if reach.read && reach.whose != Whose::Private)
        };
        let opened: BTreeSet<_> = found
            .iter()
            .filter(|(path, _, how)| used.opened.contains(*path) || how.contains(&Access::Execute))
            .map(|(_, found, _)| whole(&found.path))
            .collect();
        let mut read = BTreeSet::new();
        for (path, is_directory) in found
            .iter()
            .filter(|(_, found, _)| found.about.is_some())
            .map(|(_, found, _)| (whole(&found.path), found.is_dir()))
        {
            let is_there_anyway =
                is_directory && (given.node(path).is_some() || path.parent().is_none());
            if !is_lacking(path) || !opened.contains(path) && is_there_anyway {
                continue;
            } else if !opened.contains(path) && is_usual_secret(&caller.home, path) {
                needs.notes.push(format!("{} was only looked at, and is left out", path.display()));
                sorter.touched.remove(path);
            } else {
                read.insert(path);
            }
        }
        for (path, why) in sorter.cover(Path::new("/"), &read.into_iter().collect::<Vec<_>>()) {
            let why = if opened.contains(&*path) || why == MOSTLY {
                why
            } else {
                "it was looked at, and never opened"
            };
            needs.deny_unused(&sorter, &path);
            needs.read.insert(path, why);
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

    fn deny_unused(&mut self, sorter: &Sorter, grant: &Path) {
        match sorter.unused(grant) {
            Some(unused) => self.deny.extend(
                unused.into_iter().map(|path| (path, "it is in a grant, and was not used")),
            ),
            None => self.notes.push(format!(
                "all of {} is granted, with over {MAX_DENIES} entries that were not used",
                grant.display()
            )),
        }
    }
}

impl Sorter<'_> {
    /// The sandbox's own /tmp and home serve for these, and safe-cli's own files cannot be granted.
    fn stays_private(&self, path: &Path, given: &Survey) -> bool {
        let is_cache = path.starts_with(self.caller.home.join(".cache"));
        is_cache
            || given.node(path).is_some() && given.reach_at(path).whose == Whose::Private
            || self.caller.own_directories().iter().any(|own| own.starts_with(path))
    }

    /// What would have to be denied in `directory`, unless that is too much.
    fn unused(&self, directory: &Path) -> Option<Vec<PathBuf>> {
        let mut unused = Vec::new();
        for entry in fs::read_dir(directory)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|_| whole_name(directory).is_none())
        {
            let (path, about) = (entry.path(), entry.metadata().ok()?);
            // A deny would follow a link, which leads nowhere inside anyway.
            if about.is_symlink()
                || is_noise(self.caller, &path)
                || Some((about.dev(), about.ino())) == self.ignored
            {
                continue;
            }
            match self.touched.contains(&path) {
                true if about.is_dir() => unused.extend(self.unused(&path)?),
                true => {}
                false => unused.push(path),
            }
            (unused.len() <= MAX_DENIES).then_some(())?;
        }
        Some(unused)
    }

    /// Read grants for `paths`, which are sorted and at or beneath `place`.
    fn cover(&self, place: &Path, paths: &[&Path]) -> Vec<(PathBuf, &'static str)> {
        let (is_named, depth) = (paths.first() == Some(&place), place.components().count());
        if is_named && (!place.is_dir() || whole_name(place).is_some()) {
            return vec![(place.into(), "it was read")];
        }
        let child = |path: &Path| path.components().take(depth + 1).collect::<PathBuf>();
        let groups =
            paths[usize::from(is_named)..].chunk_by(|one, other| child(one) == child(other));
        let parts: Vec<_> = groups.flat_map(|group| self.cover(&child(group[0]), group)).collect();
        // A directory is there once something in it is.
        let is_only_listed = is_named && parts.is_empty();
        let may_be_whole = depth > 2
            && !self.caller.is_home_or_above(place)
            && (is_only_listed || parts.len() > 3);
        match may_be_whole.then(|| self.unused(place)).flatten() {
            Some(_) if is_only_listed => vec![(place.into(), "it was listed")],
            Some(unused) if 2 * unused.len() + 1 < parts.len() => {
                vec![(place.into(), MOSTLY)]
            }
            _ => parts,
        }
    }
}

fn is_noise(caller: &Caller, path: &Path) -> bool {
    NOISE.iter().any(|noise| path.starts_with(noise))
        || path.iter().any(|name| name == "__pycache__")
        || GIT_SETTINGS.iter().any(|name| path.starts_with(caller.home.join(name)))
}

fn is_under(grants: &BTreeMap<PathBuf, &str>, path: &Path) -> bool {
    path.ancestors().any(|above| grants.contains_key(above))
}

fn whole_name(path: &Path) -> Option<&Path> {
    WHOLE.iter().any(|name| path.ends_with(name)).then_some(path)
}

/// The outermost directory above `path` that is taken whole, or else `path`.
fn whole(path: &Path) -> &Path {
    path.ancestors().filter_map(whole_name).last().unwrap_or(path)
}
