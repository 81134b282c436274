//! Checks that only root and the user could change a file, as sshd's StrictModes does.

use std::cell::OnceCell;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{Error, unreadable};
use crate::host::{Caller, Resolved};
use launcher::{hooks, sys};

pub(super) struct Vetter<'a> {
    caller: &'a Caller,
    own_group_is_private: OnceCell<bool>,
}

impl<'a> Vetter<'a> {
    pub fn new(caller: &'a Caller) -> Self {
        Self { caller, own_group_is_private: OnceCell::new() }
    }

    /// The file, each link on the way to it, and every directory above any of them.
    pub fn route(&self, found: &Resolved) -> Result<(), Error> {
        for link in &found.links {
            self.entry(&link.path, &link.about)?;
        }
        for directory in found.places().flat_map(|place| place.ancestors().skip(1)) {
            let resolved = self.caller.resolve(directory).map_err(unreadable(directory))?;
            // In root's sticky directory, only its owner can replace an entry, and that is vetted.
            if let Some(about) = resolved
                .about
                .filter(|about| !hooks::is_root(about.uid()) || about.mode() & 0o1000 == 0)
            {
                self.entry(directory, &about)?;
            }
        }
        found.about.as_ref().map_or(Ok(()), |about| self.entry(&found.path, about))
    }

    pub fn entry(&self, path: &Path, about: &Metadata) -> Result<(), Error> {
        let problem = if !hooks::is_root(about.uid()) && about.uid() != self.caller.account.uid {
            format!(
                "is owned by uid {}, who could change it; install it as root or as yourself",
                about.uid()
            )
        } else if about.is_symlink() {
            return Ok(());
        } else if about.mode() & 0o002 != 0 {
            "is writable by everyone; fix that with chmod o-w".into()
        } else if about.mode() & 0o020 != 0 && !self.is_private_group(about.gid(), path) {
            format!("is writable by group {}; fix that with chmod g-w", about.gid())
        } else {
            return Ok(());
        };
        Err(Error::Unsafe { path: path.into(), problem })
    }

    /// With an access control list, the group's bits stand for other users too.
    fn is_private_group(&self, gid: u32, path: &Path) -> bool {
        let account = &self.caller.account;
        gid == account.gid
            && *self.own_group_is_private.get_or_init(|| account.is_only_member(gid))
            && !sys::has_access_list(path)
    }
}
