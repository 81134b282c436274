//! Moves aside what git on the host must not obey. Nothing is deleted.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::guard::{Blocked, Writable};
use crate::host;

const SUFFIX: &str = ".blocked-";

pub(super) fn is_moved_aside(name: &OsStr) -> bool {
    memchr::memmem::find(name.as_encoded_bytes(), SUFFIX.as_bytes()).is_some()
}

/// For use once the command is dead, when nothing of its own can swap a path for a link.
pub(super) struct Quarantine<'a> {
    writable: &'a Writable,
    blocked: Vec<Blocked>,
    /// The modes to put back, in the order that they were changed.
    modes: Vec<(PathBuf, u32)>,
    unlocked: BTreeSet<PathBuf>,
}

impl<'a> Quarantine<'a> {
    pub fn new(writable: &'a Writable) -> Self {
        Self { writable, blocked: Vec::new(), modes: Vec::new(), unlocked: BTreeSet::new() }
    }

    /// Makes `path` and the way to it readable, as the command may have taken the owner's
    /// permissions to hide its work. False if a step is absent or a link.
    pub fn unlock(&mut self, path: &Path) -> bool {
        if self.unlocked.contains(path) {
            return true;
        }
        let reachable = path.parent().is_none_or(|parent| self.unlock(parent));
        if !reachable || !self.add_permissions(path, 0) {
            return false;
        }
        self.unlocked.insert(path.into());
        true
    }

    fn add_permissions(&mut self, path: &Path, more: u32) -> bool {
        let Some(metadata) = path.symlink_metadata().ok().filter(|found| !found.is_symlink())
        else {
            return false;
        };
        let (mode, needed) =
            (metadata.mode(), more | if metadata.is_dir() { 0o500 } else { 0o400 });
        if mode & needed != needed
            && self.writable.contains(path)
            && fs::set_permissions(path, Permissions::from_mode(mode | needed)).is_ok()
        {
            self.modes.push((path.into(), mode));
        }
        true
    }

    /// Renames `path`, whose directory is free of links. `detail` says what in it is at fault.
    pub fn move_aside(&mut self, path: &Path, detail: &str) {
        self.replace(path, detail, None);
    }

    /// As `move_aside`, and then writes `harmless` in its place if there is any.
    pub fn replace(&mut self, path: &Path, detail: &str, harmless: Option<&[u8]>) {
        let parent = path.parent().unwrap_or(path);
        if self.unlock(parent) {
            self.add_permissions(parent, 0o200);
        }
        let mut message = format!("the command wrote {}, which git would obey", path.display());
        if !detail.is_empty() {
            message += &format!(" ({detail})");
        }
        let aside = name_aside(path);
        if let Err(error) = fs::rename(path, &aside) {
            let cause = host::describe(&error);
            return self.report(format!("{message}, and moving it failed: {cause}; remove it"));
        }
        self.unlocked.retain(|unlocked| !unlocked.starts_with(path));
        for (changed, _) in &mut self.modes {
            if let Ok(rest) = changed.strip_prefix(path) {
                *changed = aside.iter().chain(rest).collect();
            }
        }
        message += &format!("; it is now {}", aside.display());
        match harmless.map(|text| write_like(path, &aside, text)) {
            Some(Ok(())) => message += ", and the rest of it is back in place",
            Some(Err(error)) => {
                message +=
                    &format!(", and putting back the rest failed: {}", host::describe(&error));
            }
            None => {}
        }
        self.blocked.push(Blocked { message, moved_to: Some(aside) });
    }

    pub fn report(&mut self, message: String) {
        self.blocked.push(Blocked { message, moved_to: None });
    }

    pub fn finish(self) -> Vec<Blocked> {
        for (path, mode) in self.modes.into_iter().rev() {
            // At worst the owner keeps a permission on a file of their own.
            let _ = fs::set_permissions(path, Permissions::from_mode(mode));
        }
        self.blocked
    }
}

/// The command cannot foresee the nanosecond, so it cannot take the name first.
fn name_aside(path: &Path) -> PathBuf {
    let mut name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    while name.len() > 200 {
        name.pop();
    }
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    path.with_file_name(format!("{name}{SUFFIX}{now}"))
}

/// A config can hold a token, so the new file is no more readable than the old.
fn write_like(path: &Path, old: &Path, text: &[u8]) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.set_permissions(Permissions::from_mode(old.symlink_metadata()?.mode() & 0o664 | 0o600))?;
    file.write_all(text)
}
