//! Searches the directories that tools fill. They can hold 100,000 files, so every core takes part.

use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::{fstat, fstatat};

use super::names;
use super::scan::{Entries, has};
use crate::host::sensitive::{CREDENTIAL_FILES, TEMPLATES, is_in};
use crate::host::tree;
use crate::workspace::Error;

/// What is hidden in a directory that tools fill.
#[derive(Clone, Copy, PartialEq)]
pub enum Generated {
    /// Nothing but what its git directories have.
    Packages,
    /// Also the files of credentials.
    BuildOutput,
}

pub enum Found {
    GitDirectory(PathBuf),
    /// A file of credentials, or a directory that cannot be searched for them.
    Secret(PathBuf),
    Packages(PathBuf),
}

pub fn recognise(directory: &Path, entries: &Entries) -> Option<Generated> {
    let name = directory.file_name()?;
    if is_in(names::PACKAGE_DIRECTORIES, name)
        || has(entries, names::ENVIRONMENT_MARKERS)
        || directory.ends_with(".husky/_")
    {
        Some(Generated::Packages)
    } else if is_in(names::BUILD_DIRECTORIES, name) || has(entries, names::BUILD_MARKERS) {
        Some(Generated::BuildOutput)
    } else {
        None
    }
}

/// Build output is searched down to each directory of packages in it, which the caller gets back.
pub fn search(top: &Path, generated: Generated) -> Result<Vec<Found>, Error> {
    let found = tree::each_directory(top, |relative, found| {
        let path: PathBuf = top.iter().chain(relative).collect();
        let (directory, entries) = match tree::list(&path) {
            Err(Errno::ENOENT | Errno::ENOTDIR) => return Ok(Vec::new()),
            // In an overlay, the command could give itself the permission.
            Err(Errno::EACCES) => {
                found.push(Found::Secret(path));
                return Ok(Vec::new());
            }
            listed => listed.map_err(|error| (relative.into(), error.into()))?,
        };
        let is_build_output = generated == Generated::BuildOutput;
        if is_build_output && recognise(&path, &entries) == Some(Generated::Packages) {
            found.push(Found::Packages(path));
            return Ok(Vec::new());
        }
        // Where `st_nlink` counts subdirectories, one with 2 links has none, and so has no `.git`.
        let skips_leaves = !is_build_output && fstat(&directory).is_ok_and(|own| own.st_nlink > 2);
        let mut below = Vec::new();
        for (name, kind) in entries {
            let stat = || fstatat(&directory, &*name, AtFlags::AT_SYMLINK_NOFOLLOW);
            match kind {
                libc::S_IFDIR if name == ".git" => found.push(Found::GitDirectory(path.join(name))),
                libc::S_IFDIR if skips_leaves && stat().is_ok_and(|stat| stat.st_nlink == 2) => {}
                libc::S_IFDIR => below.push(relative.join(name)),
                libc::S_IFREG
                    if is_build_output
                        && is_in(CREDENTIAL_FILES, &name)
                        && !is_in(TEMPLATES, &name) =>
                {
                    found.push(Found::Secret(path.join(name)));
                }
                _ => {}
            }
        }
        Ok(below)
    });
    Ok(found?)
}
