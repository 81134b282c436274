//! Paths that git would obey, and that no mount can hold because they do not exist.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Guard {
    pub path: PathBuf,
    /// The first step on the way that was absent. Those above it were held, so are what they were.
    pub(super) first_absent: PathBuf,
}

impl Guard {
    /// If the command has created the path, moves it aside and says where.
    pub fn check(&self) -> io::Result<Option<PathBuf>> {
        for step in self.path.ancestors().collect::<Vec<_>>().into_iter().rev().skip(1) {
            let parent = step.parent().unwrap_or(step);
            let about = match with_permission(parent, || step.symlink_metadata()) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    break;
                }
                about => about?,
            };
            if step == self.path || about.is_symlink() && step.starts_with(&self.first_absent) {
                let mut aside = step.as_os_str().to_owned();
                aside.push(format!(
                    ".blocked-{}",
                    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()
                ));
                return with_permission(parent, || fs::rename(step, &aside))
                    .and(Ok(Some(aside.into())));
            }
        }
        Ok(None)
    }
}

/// The command may have taken the owner's permissions from the directory, to hide its work.
fn with_permission<T>(directory: &Path, act: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match act() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let mode = directory.metadata()?.permissions().mode();
            fs::set_permissions(directory, Permissions::from_mode(mode | 0o700))
                .and_then(|()| act())
        }
        done => done,
    }
}
