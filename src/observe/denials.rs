//! Turns what failed into what the policy lacks. A hidden file gives the same error as an absent
//! one, so only paths that exist on the host count.

use std::collections::BTreeSet;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::unistd::AccessFlags;

use super::{Access, Observations};
use crate::host::{Caller, Resolved};
use crate::plan::{Execute, Kind};
use crate::policy::syscalls::groups::UNFILTERABLE;
use crate::policy::{Origin, Policy};
use crate::resolve::{Prepared, UNGRANTED};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Denial {
    pub subject: Subject,
    pub access: Access,
    pub remedy: Remedy,
}

/// In the order that people want them.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    UserPath(PathBuf),
    Syscall(&'static str),
    SystemPath(PathBuf),
    /// Under /sys, which runtimes probe all the time.
    HardwarePath(PathBuf),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    Read(PathBuf),
    Write(PathBuf),
    /// Its directory cannot be granted, so it has to exist first.
    Create(PathBuf),
    Execute(PathBuf),
    Connect(PathBuf),
    Syscall(&'static str),
    /// This rule denies it, and no grant can lift that.
    Denied(String),
    Impossible,
}

pub fn explain(seen: &Observations, policy: &Policy, prepared: &Prepared) -> Vec<Denial> {
    // The run has changed the host, so it is looked at anew.
    let caller = &Caller::current();
    let denies = policy
        .deny
        .iter()
        .filter_map(|rule| Some((caller.existing(&rule.value.path)?.path, &rule.origin)));
    let judge = Judge { caller, prepared, denies: denies.collect() };

    let mut denials = BTreeSet::new();
    for (path, accesses) in &seen.paths {
        let outside = path.strip_prefix(UNGRANTED).ok();
        let path = outside.map_or(path.clone(), |rest| Path::new("/").join(rest));
        let Some(found) =
            caller.resolve(&path).ok().filter(|found| !found.path.starts_with("/proc"))
        else {
            continue;
        };
        let remedy = |&access: &Access| {
            Some((access, judge.remedy(&path, &found, access, outside.is_some())?))
        };
        // A write grant is a read grant too, so the strongest access stands for all.
        if let Some((access, remedy)) = accesses.iter().rev().find_map(remedy) {
            let subject = if found.path.starts_with("/sys") {
                Subject::HardwarePath(path)
            } else if judge.is_users(&found) {
                Subject::UserPath(path)
            } else {
                Subject::SystemPath(path)
            };
            denials.insert(Denial { subject, access, remedy });
        }
    }
    for &(call, permission) in &seen.calls {
        let denied = permission.and_then(|name| policy.syscalls.denial_of(name));
        let remedy = match (denied, permission) {
            (Some(rule), _) => Remedy::Denied(rule.origin.to_string()),
            _ if UNFILTERABLE.iter().any(|(name, _)| *name == call) => Remedy::Impossible,
            (None, Some(name)) if !policy.syscalls.allows(name) => Remedy::Syscall(name),
            _ => Remedy::Impossible,
        };
        denials.insert(Denial { subject: Subject::Syscall(call), access: Access::Call, remedy });
    }
    denials.into_iter().collect()
}

struct Judge<'a> {
    caller: &'a Caller,
    prepared: &'a Prepared,
    denies: Vec<(PathBuf, &'a Origin)>,
}

impl Judge<'_> {
    /// `None` if the sandbox was not the reason.
    fn remedy(
        &self,
        path: &Path,
        found: &Resolved,
        access: Access,
        in_view: bool,
    ) -> Option<Remedy> {
        let tree = &self.prepared.tree;
        let changes_parent =
            access == Access::Reshape || access == Access::Write && found.about.is_none();
        let parent = || self.caller.existing(found.path.parent()?).filter(Resolved::is_dir);
        let needed =
            if changes_parent { parent()? } else { found.about.as_ref().map(|_| found.clone())? };
        if let Some((_, origin)) =
            self.denies.iter().find(|(denied, _)| found.path.starts_with(denied))
        {
            return Some(Remedy::Denied(origin.to_string()));
        }
        let host = tree.host(&needed.path).filter(|_| tree.shows(found) || changes_parent);
        match access {
            Access::Write | Access::Reshape
                if nix::unistd::access(&needed.path, AccessFlags::W_OK).is_err() =>
            {
                None
            }
            Access::Write | Access::Reshape
                if !in_view
                    && matches!(tree.cover(&needed.path), Some((own, Kind::Private { .. })) if own == needed.path) =>
            {
                None
            }
            Access::Write | Access::Reshape if self.is_off_limits(&needed.path) => {
                let hopeless = found.about.is_some() || self.is_off_limits(&found.path);
                Some(if hopeless { Remedy::Impossible } else { Remedy::Create(path.into()) })
            }
            Access::Write | Access::Reshape if !host.is_some_and(|host| host.write) => {
                Some(Remedy::Write(if changes_parent { needed.path } else { path.into() }))
            }
            // Git's config and the like are replaced by a rename, which their mounts refuse.
            Access::Reshape if found.about.is_some() && !tree.writable(&found.path) => {
                Some(Remedy::Write(path.into()))
            }
            Access::Connect if needed.about.as_ref()?.file_type().is_socket() => {
                (!host.is_some_and(|host| host.connect)).then(|| Remedy::Connect(path.into()))
            }
            Access::Read | Access::Execute if host.is_none() => Some(Remedy::Read(path.into())),
            Access::Execute if host?.execute != Execute::Run => Some(Remedy::Execute(path.into())),
            _ => None,
        }
    }

    fn is_off_limits(&self, path: &Path) -> bool {
        self.caller
            .own_directories()
            .iter()
            .any(|own| own.starts_with(path) || path.starts_with(own))
    }

    fn is_users(&self, found: &Resolved) -> bool {
        let of_system = ["/etc", "/usr", "/var/lib", "/run", "/dev"]
            .iter()
            .any(|top| found.path.starts_with(top));
        let uid = self.caller.account.uid;
        !of_system || uid != 0 && found.about.as_ref().is_some_and(|about| about.uid() == uid)
    }
}
