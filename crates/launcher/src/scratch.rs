//! Removes the private directories of `--isolation landlock`, which are on the host's disk.
//!
//! The supervisor runs this with the privileges of the user, and init with no capability.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The command must be dead. It may have left directories that it had closed to their owner.
pub(crate) fn remove(top: &Path) {
    if fs::remove_dir_all(top).is_ok() {
        return;
    }
    let mut directories = vec![top.to_owned()];
    while let Some(directory) = directories.pop() {
        if directory.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            let _ = fs::set_permissions(&directory, Permissions::from_mode(0o700));
            let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
            directories.extend(entries.map(|entry| entry.path()));
        }
    }
    let _ = fs::remove_dir_all(top);
}
