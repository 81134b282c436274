//! Paths that git would obey, and that no mount can hold because they do not exist.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use crate::host;

/// What is checked once the command is dead.
#[derive(Default)]
pub struct Guards(pub(super) Vec<Guard>);

/// A change that was meant for git on the host, and does not stand.
pub struct Blocked {
    pub message: String,
    /// Where the command's file is now.
    pub moved_to: Option<PathBuf>,
}

impl Guards {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|guard| &*guard.path)
    }

    /// For a tree that git on the host never reads, such as a workspace.
    pub fn forget_beneath(&mut self, directory: &Path) {
        self.0.retain(|guard| !guard.path.starts_with(directory));
    }

    pub fn check(&self) -> Vec<Blocked> {
        let blocked = self.0.iter().filter_map(|guard| {
            let made = format!("the command made {}, which git would obey", guard.path.display());
            Some(match guard.check().transpose()? {
                Ok(aside) => Blocked {
                    message: format!("{made}; it is now {}", aside.display()),
                    moved_to: Some(aside),
                },
                Err(error) => Blocked {
                    message: format!(
                        "{made}, and moving it failed: {}; remove it",
                        host::describe(&error)
                    ),
                    moved_to: None,
                },
            })
        });
        blocked.collect()
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Guard {
    pub path: PathBuf,
    /// The first step on the way that was absent. Those above it were held, so are what they were.
    pub(super) first_absent: PathBuf,
}

impl Guard {
    /// If the command has created the path, moves it aside and says where.
    fn check(&self) -> io::Result<Option<PathBuf>> {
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
