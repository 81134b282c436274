//! The command's home. It has a path of its own, so that a write to the host's home fails and does
//! not vanish. What is granted under the host's home is found in it too.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::DirBuilder;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, readlinkat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

use super::{Environment, Error, Tree, git, grants};
use crate::host::{self, Caller};
use crate::policy::{Origin, PathRule, Policy};
use launcher::plan::Kind;

pub const PRIVATE_HOME: &str = "/.safe-cli/home";
/// Git's carried settings, for a home whose `.gitconfig` is the command's own to keep.
const GIT_SETTINGS: &str = "/.safe-cli/gitconfig";

#[derive(Debug, Clone, PartialEq)]
pub enum Home {
    /// The host's path. The policy grants it, or gives no home.
    Host,
    /// An empty one at `PRIVATE_HOME`.
    Private,
    /// The host's directory that `--home` names, free of links.
    Kept(PathBuf, Origin),
}

/// Whether a `private` rule asks for a private home. A service's `$HOME` can be `/tmp`, whose
/// built-in rule means that directory.
pub(super) fn is_named_by(caller: &Caller, rule: &PathRule) -> bool {
    rule.value.path == caller.home
        && !["/tmp", "/var/tmp", "/dev/shm"].iter().any(|shared| caller.home == Path::new(shared))
}

/// Makes the directory that `--home` names, so that it can be granted.
pub(super) fn create_kept(caller: &Caller, policy: &Policy) -> Result<(), Error> {
    let Some(rule) = &policy.home else { return Ok(()) };
    let create = || {
        let path = caller.absolute(&rule.value.path)?;
        DirBuilder::new().recursive(true).mode(0o700).create(path)
    };
    create().map_err(|error| Error::Unreachable {
        origin: rule.origin.clone(),
        path: rule.value.path.clone(),
        cause: host::describe(&error),
    })
}

impl Home {
    /// Comes after the grants, since one of the host's home takes the place of a private home.
    pub(super) fn add(caller: &Caller, policy: &Policy, tree: &mut Tree) -> Self {
        let real = caller.real_home();
        let mut is_granted = tree.host(real).is_some();
        // A grant of the system's programs is not meant to show a home among them.
        if let Some((grant, Kind::Bind(_))) = tree.cover(real)
            && grant.starts_with("/usr")
            && let Some(about) = caller.existing(real).and_then(|found| found.about)
        {
            is_granted = false;
            if grant != real && about.is_dir() && about.uid() != 0 {
                tree.insert(real, Kind::ParentMount);
            }
        }
        if let Some(rule) = &policy.home {
            let found = caller.resolve(&rule.value.path);
            let path = found.map_or(rule.value.path.clone(), |found| found.path);
            return Self::Kept(path, rule.origin.clone());
        }
        let is_private = |rule: &PathRule| {
            rule.value.path == caller.home && !is_granted
                || rule.value.path == Path::new(PRIVATE_HOME)
        };
        if !policy.private.iter().any(is_private) {
            return Self::Host;
        }
        tree.insert(PRIVATE_HOME, Kind::Tmpfs { execute: policy.execute.is_none() });
        Self::Private
    }

    pub fn path<'a>(&'a self, caller: &'a Caller) -> &'a Path {
        match self {
            Self::Host => &caller.home,
            Self::Private => Path::new(PRIVATE_HOME),
            Self::Kept(path, _) => path,
        }
    }

    /// Puts the user's git settings where git reads them.
    pub(super) fn add_git_settings(
        &self,
        caller: &Caller,
        text: Vec<u8>,
        env: &mut Environment,
        tree: &mut Tree,
    ) {
        if text.is_empty() {
            return;
        }
        // The user's own file may name what is not visible, so the carried settings come after it.
        let own = caller.existing(&caller.home.join(".gitconfig"));
        if let Some(own) = own.filter(|own| tree.shows(own)) {
            if !tree.writable(&own.path) {
                tree.insert(GIT_SETTINGS, Kind::File([git::include(&own.path), text].concat()));
                env.entry("GIT_CONFIG_GLOBAL".into()).or_insert(GIT_SETTINGS.into());
            }
            return;
        }
        match self {
            Self::Private => {
                tree.insert(Path::new(PRIVATE_HOME).join(".gitconfig"), Kind::File(text))
            }
            Self::Host | Self::Kept(..) => {
                let system = git::include(git::SYSTEM_CONFIG.as_ref());
                tree.insert(GIT_SETTINGS, Kind::File([system, text].concat()));
                env.insert("GIT_CONFIG_SYSTEM".into(), GIT_SETTINGS.into());
                env.remove(OsStr::new("GIT_CONFIG_NOSYSTEM"));
            }
        }
    }

    /// Makes what is granted under the host's home reachable under the same name in this one.
    /// `is_real` is false for a Plan that is only reviewed, which changes nothing on the host.
    /// Returns those names.
    pub(super) fn link_grants(
        &self,
        caller: &Caller,
        policy: &Policy,
        is_real: bool,
        tree: &mut Tree,
    ) -> Result<BTreeSet<PathBuf>, Error> {
        let real = caller.real_home();
        if let Ok(found) = caller.resolve(&caller.home) {
            tree.route(&found);
        }
        let users = grants::of_user(caller, policy);
        let names = granted_names(real, self.path(caller), tree);
        for name in &names {
            let (link, target) = (self.path(caller).join(name), real.join(name));
            match self {
                Self::Private if !tree.uses(&link) => {
                    // A toolchain is only ever passed through, and a link costs less than a mount.
                    let grant = users.iter().find(|grant| grant.path == target);
                    let kind = match grant.filter(|_| tree.host(&target).is_some()) {
                        Some(grant) if grant.is_dir() || grant.is_file() => {
                            Kind::View { of: target, directory: grant.is_dir() }
                        }
                        _ => Kind::Link(target),
                    };
                    tree.insert(link, kind);
                }
                Self::Kept(home, origin) if is_real => {
                    link_on_host(home, real, name).map_err(|cause| Error::HomeLink {
                        origin: origin.clone(),
                        link,
                        target,
                        cause,
                    })?
                }
                _ => {}
            }
        }
        Ok(names)
    }
}

/// The paths from `real` that get a link in `home`. Programs keep their state beside a grant in a
/// dot directory, so there the grant alone is linked. Any other directory holds the user's work, and
/// is linked at its top, which takes no write.
fn granted_names(real: &Path, home: &Path, tree: &Tree) -> BTreeSet<PathBuf> {
    if tree.host(real).is_some() && real.starts_with("/usr") {
        return BTreeSet::new();
    }
    // A denied path is linked too, so that it gives EACCES under both names.
    let granted = tree.beneath(real).filter(|(path, kind)| match kind {
        Kind::Mask(_) | Kind::Ungranted(_) => home == Path::new(PRIVATE_HOME),
        Kind::Bind(_) | Kind::Tmpfs { .. } | Kind::Link(_) => !path.starts_with(home),
        _ => false,
    });
    let mut names = BTreeSet::new();
    for name in granted.filter_map(|(path, _)| path.strip_prefix(real).ok()) {
        let is_state = name.as_os_str().as_encoded_bytes().starts_with(b".");
        names.insert(name.iter().take(if is_state { usize::MAX } else { 1 }).collect::<PathBuf>());
    }
    let is_top = |name: &&PathBuf| !name.ancestors().skip(1).any(|above| names.contains(above));
    names.iter().filter(is_top).cloned().collect()
}

/// Earlier commands have written `home`, so no link in it is followed, and only ours are replaced.
fn link_on_host(home: &Path, real: &Path, name: &Path) -> nix::Result<()> {
    let is_link_to = |directory: &OwnedFd, part: &OsStr, target: &Path| {
        readlinkat(directory, part).is_ok_and(|found| found == target.as_os_str())
    };
    let mut directory = host::tree::open(home, OFlag::O_PATH | OFlag::O_DIRECTORY)?;
    let mut target = real.to_owned();
    for part in name.parent().into_iter().flatten() {
        target.push(part);
        if is_link_to(&directory, part, &target) {
            unlinkat(&directory, part, UnlinkatFlags::NoRemoveDir)?;
        }
        match mkdirat(&directory, part, Mode::S_IRWXU) {
            Ok(()) | Err(Errno::EEXIST) => {}
            Err(error) => return Err(error),
        }
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        directory = openat(&directory, part, flags, Mode::empty())?;
    }
    let (last, target) = (name.file_name().ok_or(Errno::EINVAL)?, real.join(name));
    match symlinkat(&target, &directory, last) {
        Err(Errno::EEXIST) if is_link_to(&directory, last, &target) => Ok(()),
        made => made,
    }
}
