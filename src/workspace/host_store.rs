//! Adds files to a git directory of the user's, with the modes that git would give them.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use nix::unistd::{AccessFlags, access, geteuid};

use crate::planner::GitSettings;

/// What `core.sharedRepository` does to the mode that the umask gives.
#[derive(Clone, Copy)]
pub enum Sharing {
    Umask,
    Add(u32),
    Exactly(u32),
}

/// Whether we may add to `directory`. Root could write anywhere, and would leave files that the
/// owner cannot remove.
pub fn is_ours(directory: &Path) -> bool {
    directory.metadata().is_ok_and(|metadata| metadata.uid() == geteuid().as_raw())
        && access(directory, AccessFlags::W_OK).is_ok()
}

impl Sharing {
    pub fn of(settings: &GitSettings) -> Self {
        let value = settings.value("core.sharedrepository").unwrap_or_default();
        match &*String::from_utf8_lossy(value).to_lowercase() {
            "group" | "true" | "yes" | "on" | "1" => Self::Add(0o660),
            "all" | "world" | "everybody" | "2" => Self::Add(0o664),
            other => match u32::from_str_radix(other, 8) {
                Ok(mode @ 0o600..) => Self::Exactly(mode & 0o666),
                _ => Self::Umask,
            },
        }
    }

    /// Creates `path` whole or not at all. `fill` writes the contents to a temporary file in
    /// `drafts`, under a name that git's own cleaning removes if we are killed.
    pub fn create(
        self,
        path: &Path,
        mode: u32,
        drafts: &Path,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        self.create_directory(drafts)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix("tmp_").permissions(Permissions::from_mode(mode));
        let mut draft = builder.tempfile_in(drafts)?;
        fill(draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        self.adjust(draft.path())?;
        self.create_directory(path.parent().unwrap_or(path))?;
        draft.persist(path).map(drop).map_err(|failed| failed.error)
    }

    pub fn create_directory(self, path: &Path) -> io::Result<()> {
        if let Some(parent) = path.parent().filter(|parent| !parent.exists()) {
            self.create_directory(parent)?;
        }
        match fs::create_dir(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            Err(error) => Err(error),
            Ok(()) => self.adjust(path),
        }
    }

    /// Follows git's `calc_shared_perm`.
    fn adjust(self, path: &Path) -> io::Result<()> {
        let metadata = path.metadata()?;
        let (mut mode, mut added) = match self {
            Self::Umask => return Ok(()),
            Self::Add(bits) => (metadata.mode() & 0o7777, bits),
            Self::Exactly(bits) => (metadata.mode() & 0o7000, bits),
        };
        if metadata.mode() & libc::S_IWUSR == 0 {
            added &= !0o222;
        }
        mode |= added;
        if metadata.is_dir() {
            mode |= (mode & 0o444) >> 2 | if mode & 0o060 != 0 { libc::S_ISGID } else { 0 };
        }
        fs::set_permissions(path, Permissions::from_mode(mode))
    }
}
