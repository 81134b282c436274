//! Tells the misses that mattered from those that programs only probe, by what each did next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::lack::{Lack, Need, View};
use super::process::{Miss, Process, Target};
use super::{Access, Observations, ahead, scope};
use crate::planner::Home;
use crate::policy::syscalls::groups::{UNFILTERABLE, WITH_FALLBACK};

/// The C library and language runtimes look for these in every program, and do without them.
#[rustfmt::skip]
const ROUTINE: &[&str] = &[
    "/sys", "/run", "/var/run", "/etc/nsswitch.conf", "/etc/resolv.conf", "/etc/host.conf",
    "/etc/gai.conf", "/etc/ld.so.cache", "/etc/ld.so.preload", "/etc/locale.alias", "/etc/timezone",
    "/etc/selinux", "/etc/machine-id", "/etc/inputrc", "/etc/terminfo", "/etc/debian_version",
    "/etc/lsb-release", "/etc/mtab", "/etc/netsvc.conf",
];
/// The same, for names in any directory.
const ROUTINE_NAMES: [&str; 3] = ["__pycache__", "sitecustomize.py", "telemetry"];

/// Where the distribution keeps its files. That only breaks a tie: evidence comes first.
const SYSTEM: [&str; 5] = ["/dev", "/etc", "/usr", "/var/cache", "/var/lib"];

/// How strongly a run points to a miss as the cause of a failure, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    Harmless,
    /// Programs probe it as a routine, yet this one failed right afterwards.
    Routine,
    /// The program succeeded without it.
    Skipped,
    /// The same, for a file of the user's, which is likelier to change a result.
    SkippedUsers,
    /// The program failed later.
    Possible,
    /// The same, for a file of the user's.
    PossibleUsers,
    /// The program tried to use a file of the user's, or a call, and failed later.
    Likely,
    /// The program warned of it, and succeeded.
    Warned,
    /// The program named it in an error, or failed right afterwards.
    Cause,
}

pub(super) struct Finding<'a> {
    pub what: Lacked,
    /// The process that gave the strongest evidence.
    pub by: &'a Process,
    /// Whether the run needs it to pass, as far as the evidence goes.
    pub needed: bool,
    weight: Weight,
}

#[derive(Clone)]
pub(super) enum Lacked {
    Path(Lack),
    /// A file in a home that starts empty. The user's home does not have it either.
    State(PathBuf),
    /// Never a `Target::Path`.
    Call(Target),
}

/// All that the sandbox withheld, once each.
pub(super) fn findings<'a>(seen: &'a Observations, view: &View) -> Vec<Finding<'a>> {
    let mut lacks = HashMap::new();
    let mut all: BTreeMap<Target, Finding> = BTreeMap::new();
    for process in &seen.processes {
        let mut own = Vec::new();
        for (target, &miss) in &process.misses {
            let what = match target {
                Target::Path(inside, access) => {
                    let lack = lacks.entry((inside, *access as u8));
                    match lack.or_insert_with(|| view.lack(inside, *access)).clone() {
                        Some(lack) => Lacked::Path(lack),
                        None if is_lost_state(inside, process, seen, view) => {
                            Lacked::State(view.on_host(inside))
                        }
                        None => continue,
                    }
                }
                call => Lacked::Call(call.clone()),
            };
            own.push((target, what, miss));
        }
        for (what, weight) in weigh(process, own, seen, view) {
            add(&mut all, what, process, weight);
        }
    }
    let failed = || seen.processes.iter().filter(|process| process.failed);
    for process in failed() {
        for lack in ahead::untried(process, view) {
            add(&mut all, Lacked::Path(lack), process, Weight::Cause);
        }
    }
    if seen.failed {
        for process in failed() {
            for lack in ahead::operands(process, view) {
                add(&mut all, Lacked::Path(lack), process, Weight::Likely);
            }
        }
    }
    let weights = all.values().map(|finding| finding.weight);
    let least = match weights.filter(|weight| *weight != Weight::Warned).max() {
        _ if !seen.failed => Weight::Warned,
        Some(Weight::Cause) => Weight::Likely,
        // A program can succeed with a wrong answer, which fails another. So when no failure
        // points to a miss, the next best evidence counts.
        best => best.unwrap_or(Weight::Routine).clamp(Weight::Routine, Weight::PossibleUsers),
    };
    all.into_values()
        .map(|finding| Finding { needed: finding.weight >= least, ..finding })
        .collect()
}

fn add<'a>(all: &mut BTreeMap<Target, Finding<'a>>, what: Lacked, by: &'a Process, weight: Weight) {
    let key = match &what {
        Lacked::Path(lack) => Target::Path(lack.path.clone(), lack.access()),
        Lacked::State(path) => Target::Path(path.clone(), Access::Read),
        Lacked::Call(call) => call.clone(),
    };
    if all.get(&key).is_none_or(|known| known.weight < weight) {
        all.insert(key, Finding { what, by, needed: false, weight });
    }
}

fn weigh(
    process: &Process,
    misses: Vec<(&Target, Lacked, Miss)>,
    seen: &Observations,
    view: &View,
) -> Vec<(Lacked, Weight)> {
    let paths = misses.iter().filter_map(|(_, what, _)| match what {
        Lacked::Path(lack) => Some(lack.path.clone()),
        _ => None,
    });
    let paths: BTreeSet<_> = paths.collect();
    let is_harmless = |target: &Target, what: &Lacked, miss: &Miss| {
        is_on_the_way(what, miss, &paths, view) || is_replaced(target, seen, view)
    };
    let is_named = |target: &Target, what: &Lacked, miss: &Miss| {
        let Target::Path(inside, _) = target else { return false };
        (process.failed || miss.before_message)
            && names(&process.output, inside, miss.is_last())
            && !is_harmless(target, what, miss)
    };
    let names_a_cause = misses.iter().any(|(target, what, miss)| is_named(target, what, miss));
    let has_users_last = misses.iter().any(|(target, what, miss)| {
        miss.is_last()
            && is_users(what, view)
            && !is_harmless(target, what, miss)
            && !is_routine(what)
    });
    let blamed = if process.failed { Weight::Cause } else { Weight::Warned };
    let mut weighed = Vec::new();
    for (target, what, miss) in misses {
        let is_read = matches!(&what, Lacked::Path(lack) if lack.access() <= Access::Execute);
        let weight = if is_named(target, &what, &miss) {
            blamed
        } else if is_harmless(target, &what, &miss) {
            Weight::Harmless
        } else if is_routine(&what) {
            if miss.before_failure && miss.is_use { Weight::Routine } else { Weight::Harmless }
        } else if miss.is_last() && !names_a_cause && (!has_users_last || is_users(&what, view)) {
            blamed
        } else if process.failed {
            match (is_users(&what, view), miss.is_use) {
                (true, true) => Weight::Likely,
                (true, false) => Weight::PossibleUsers,
                (false, _) => Weight::Possible,
            }
        } else if !is_read {
            Weight::Harmless
        } else if is_users(&what, view) {
            Weight::SkippedUsers
        } else {
            Weight::Skipped
        };
        weighed.push((what, weight));
    }
    weighed
}

/// Whether `output` has `path` as a word: whole, or by its last name. A bare name such as `config`
/// is too common a word to count, unless the output came right after the miss.
fn names(output: &[u8], path: &Path, is_recent: bool) -> bool {
    let name = path.file_name().filter(|name| is_recent || name.as_bytes().contains(&b'.'));
    // A module is named without its file's extension.
    let module = path.with_extension("");
    [path.as_os_str(), module.as_os_str()].into_iter().chain(name).any(|it| has_word(output, it))
}

fn has_word(output: &[u8], word: &OsStr) -> bool {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    memchr::memmem::find_iter(output, word.as_bytes()).any(|at| {
        let (before, after) = (&output[..at], &output[at + word.len()..]);
        let after = after.strip_prefix(b".").unwrap_or(after);
        !before.last().is_some_and(is_in_name)
            && !after.first().is_some_and(|byte| is_in_name(byte) || *byte == b'/')
    })
}

/// Programs walk down to a file one directory at a time, and `mkdir -p` tries to make each.
fn is_on_the_way(what: &Lacked, miss: &Miss, others: &BTreeSet<PathBuf>, view: &View) -> bool {
    let Lacked::Path(Lack { path, found, need }) = what else { return false };
    let is_walk = !miss.is_use || *need == Need::WriteParent;
    let next = others.range(path.clone()..).nth(1);
    let goes_deeper = *need == Need::Read && next.is_some_and(|next| next.starts_with(path));
    is_walk && found.is_dir() && (goes_deeper || scope::is_broad(&found.path, view))
}

/// Whether the command made its own in place of what it missed, or is filling that cache anew.
fn is_replaced(target: &Target, seen: &Observations, view: &View) -> bool {
    let Target::Path(inside, _) = target else { return false };
    let caches = view.home.map(|home| home.join(".cache"));
    let cache = inside.ancestors().find(|above| above.parent() == caches.as_deref());
    seen.made_directories.contains(inside)
        || seen.has_written(cache.filter(|_| caches.is_some()).unwrap_or(inside))
}

fn is_routine(what: &Lacked) -> bool {
    match what {
        Lacked::Path(Lack { path, found, .. }) => {
            ROUTINE.iter().copied().any(|top| path.starts_with(top) || found.path == Path::new(top))
                || path.iter().any(|part| ROUTINE_NAMES.iter().any(|name| part == *name))
        }
        Lacked::Call(Target::Call(call, by)) => {
            WITH_FALLBACK.contains(call)
                || UNFILTERABLE.iter().any(|(name, _)| name == call)
                || *call == "socket" && by.is_none()
        }
        _ => false,
    }
}

/// The user's own settings change what a program does, also when it then stops at something else.
fn is_users(what: &Lacked, view: &View) -> bool {
    let Lacked::Path(Lack { found, .. }) = what else { return true };
    let is_systems = SYSTEM.iter().any(|top| found.path.starts_with(top));
    !is_systems
        || found.path.starts_with(view.caller.real_home())
        || scope::project(view).is_some_and(|project| found.path.starts_with(project))
}

/// Whether a program failed over a file at home that only an earlier run could have left there.
fn is_lost_state(inside: &Path, process: &Process, seen: &Observations, view: &View) -> bool {
    process.failed
        && view.prepared.home == Home::Private
        && view.home.is_some_and(|home| inside.starts_with(home))
        && !seen.has_written(inside)
        && !seen.made_directories.contains(inside)
        && has_word(&process.output, inside.as_os_str())
        && view.caller.existing(&view.on_host(inside)).is_none()
}

impl Observations {
    /// Whether the command wrote a file at `inside` or beneath it.
    pub(super) fn has_written(&self, inside: &Path) -> bool {
        let mut later = self.written.range(inside.to_owned()..);
        later.next().is_some_and(|path| path.starts_with(inside))
    }
}
