//! Executables: finding one, what it needs to start, and pinning all that by digest.

mod cache;
mod chain;
mod elf;
mod libraries;
mod package;
mod pin;
mod runtime;
mod vet;

pub use chain::{Inspector, Program, Role};
pub use pin::{Coverage, Digest, Pin};

use std::path::PathBuf;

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

fn unreadable(path: &std::path::Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::Unreadable { path: path.into(), cause: crate::host::describe(&error) }
}
