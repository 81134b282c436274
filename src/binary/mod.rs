//! Executables: finding one, what it needs to start, and pinning all that by digest.

mod cache;
mod chain;
mod elf;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod libraries;
mod package;
mod pin;
mod runtime;
mod vet;

pub use chain::{Inspector, Program, Role};
pub use pin::{Coverage, Digest, Pin};

use std::path::PathBuf;

use crate::host::{Caller, Resolved};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: command not found on PATH; install it, or give its full path", .0.display())]
    NotOnPath(PathBuf),
    #[error("{} cannot start: {role} {} {problem}", command.display(), path.display())]
    Missing { command: PathBuf, role: Role, path: PathBuf, problem: String },
    #[error("{} cannot start: {role} {} {problem}", command.display(), path.display())]
    NotExecutable { command: PathBuf, role: Role, path: PathBuf, problem: String },
    #[error("cannot pin: {} {problem}", path.display())]
    Unsafe { path: PathBuf, problem: String },
    #[error("cannot pin: reading {} failed: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error("cannot pin: {} changed while it was being read; try again", .0.display())]
    Changing(PathBuf),
    #[error("cannot pin: the package has over {0} files; pin a smaller installation")]
    TooManyFiles(usize),
}

impl Error {
    /// For a file that was vetted, and not to pin it.
    pub fn cause(&self) -> String {
        self.to_string().trim_start_matches("cannot pin: ").into()
    }
}

/// Checks that only root and the user could change a file.
pub fn vet(caller: &Caller, file: &Resolved) -> Result<(), Error> {
    vet::Vetter::new(caller).route(file)
}

fn unreadable(path: &std::path::Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::Unreadable { path: path.into(), cause: crate::host::describe(&error) }
}
