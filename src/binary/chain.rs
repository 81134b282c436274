//! Follows a command as the kernel will: target, interpreters, loader.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::elf::Elf;
use super::libraries::Libraries;
use super::{Error, runtime};
use crate::host::{self, Caller, Resolved};

/// The kernel reads this much of a `#!` line, and follows this many.
const FIRST_LINE: u64 = 256;
const MAX_INTERPRETERS: usize = 5;

/// A command, and what it needs to start.
#[derive(Debug, Default)]
pub struct Program {
    /// As it was found, links and all: programs find their files from this name.
    pub path: PathBuf,
    /// Every file that is executed, the command's own first.
    pub stages: Vec<(Role, Resolved)>,
    pub libraries: Vec<Resolved>,
    /// The RUNPATH directories, where a new file would be taken for a library.
    pub library_directories: Vec<Resolved>,
    /// The code of its package and of that package's dependencies.
    pub package: Vec<Resolved>,
    /// A package that is not installed but checked out. It is pinned, and never granted.
    pub checkout: Vec<Resolved>,
    /// Other files of a recognised runtime.
    pub runtime: Vec<Resolved>,
    /// Variables that tell the runtime where those are.
    pub variables: Vec<&'static str>,
    pub is_script: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Target,
    Interpreter,
    Loader,
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Target => "the target",
            Self::Interpreter => "its interpreter",
            Self::Loader => "its loader",
        })
    }
}

impl Program {
    pub fn target(&self) -> &Resolved {
        &self.stages[0].1
    }

    pub fn needs(&self) -> impl Iterator<Item = &Resolved> {
        let stages = self.stages.iter().map(|(_, file)| file);
        stages.chain(&self.libraries).chain(&self.package).chain(&self.runtime)
    }
}

pub struct Inspector<'a> {
    pub caller: &'a Caller,
    /// The `PATH` on which `#!/usr/bin/env` will search.
    pub interpreter_path: &'a OsStr,
    /// Whether the system's libraries are all granted already, and need not be listed.
    pub system_granted: bool,
    /// Whether a package at this path is granted already, and need not be read.
    pub granted: &'a dyn Fn(&Path) -> bool,
}

impl Inspector<'_> {
    /// A name without a slash is looked up on the caller's `PATH`.
    pub fn inspect(&self, command: &Path) -> Result<Program, Error> {
        let path = self.find(command, &self.caller.search_path());
        let path = path.ok_or_else(|| Error::NotOnPath(command.into()))?;
        let mut program = Program { path: path.clone(), ..Program::default() };
        let mut libraries = Libraries::new(self.caller, self.system_granted);
        self.follow(&path, Role::Target, &mut program, &mut libraries)?;
        runtime::recognise(self, &mut program, &mut libraries);
        (program.libraries, program.library_directories) = libraries.finish();
        Ok(program)
    }

    pub fn find(&self, name: &Path, search_path: &OsStr) -> Option<PathBuf> {
        if name.as_os_str().as_bytes().contains(&b'/') {
            return Some(self.caller.absolute(name).unwrap_or_else(|_| name.into()));
        }
        let candidates =
            || self.caller.search_directories(search_path).map(|directory| directory.join(name));
        // As in a shell, a broken candidate is named only when there is no working one.
        let working =
            candidates().find(|path| access(path, AccessFlags::X_OK).is_ok() && path.is_file());
        working.or_else(|| {
            candidates().find(|path| path.symlink_metadata().is_ok_and(|about| !about.is_dir()))
        })
    }

    fn follow(
        &self,
        path: &Path,
        role: Role,
        program: &mut Program,
        libraries: &mut Libraries,
    ) -> Result<(), Error> {
        let command = program.path.clone();
        let missing = |path: &Path, role, problem: &str| Error::Missing {
            command: command.clone(),
            role,
            path: path.into(),
            problem: problem.into(),
        };
        let unusable = |path: &Path, problem: &str| Error::NotExecutable {
            command: command.clone(),
            role,
            path: path.into(),
            problem: problem.into(),
        };
        let file = self.caller.resolve(path).map_err(|error| {
            unusable(path, &format!("cannot be reached: {}", host::describe(&error)))
        })?;
        let found = file.path.clone();
        if file.about.is_none() {
            return Err(match path.as_os_str().as_bytes().ends_with(b"\r") {
                true => {
                    missing(path, role, "does not exist; save the script with Unix line endings")
                }
                false => missing(&found, role, "does not exist"),
            });
        } else if !file.is_file() {
            return Err(unusable(&found, "is not a regular file"));
        } else if access(&found, AccessFlags::X_OK).is_err() {
            return Err(unusable(
                &found,
                "is not executable; check its mode, and its mount for noexec",
            ));
        } else if program.stages.len() > 2 * MAX_INTERPRETERS {
            return Err(unusable(
                &found,
                "is one of too many interpreters; check the #! lines for a loop",
            ));
        }
        program.stages.push((role, file));
        if role == Role::Loader {
            return Ok(());
        }

        let mut start = Vec::with_capacity(FIRST_LINE as usize);
        let opened = match host::open_regular(&found) {
            // The kernel can run a program that its user cannot read.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
            opened => opened
                .and_then(|file| (&file).take(FIRST_LINE).read_to_end(&mut start).and(Ok(file))),
        };
        let opened = opened.map_err(|error| {
            unusable(&found, &format!("cannot be read: {}", host::describe(&error)))
        })?;

        if let Some((interpreter, argument)) = shebang(&start) {
            program.is_script = true;
            self.follow(interpreter, Role::Interpreter, program, libraries)?;
            if let Some(name) = env_command(interpreter, argument) {
                let path = self.find(name.as_ref(), self.interpreter_path);
                let path = path
                    .ok_or_else(|| missing(name.as_ref(), Role::Interpreter, "is not on PATH"))?;
                self.follow(&path, Role::Interpreter, program, libraries)?;
            }
        } else if start.starts_with(b"\x7fELF") {
            let elf = Elf::read(opened)
                .ok_or_else(|| unusable(&found, "is not a 64-bit program for this machine"))?;
            if let Some(loader) = &elf.loader {
                self.follow(loader, Role::Loader, program, libraries)?;
            }
            libraries.add_for(&found, elf);
        } else {
            return Err(unusable(
                &found,
                "is neither a program nor a script; start it with a #! line",
            ));
        }
        Ok(())
    }
}

/// The interpreter of a script, and the one argument that the kernel gives it.
pub(super) fn shebang(start: &[u8]) -> Option<(&Path, &[u8])> {
    let line = start.strip_prefix(b"#!")?.split(|byte| b"\n\0".contains(byte)).next()?;
    let (interpreter, argument) = first_word(line);
    (!interpreter.is_empty()).then(|| (Path::new(OsStr::from_bytes(interpreter)), argument))
}

fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    let blank = |byte: &u8| b" \t".contains(byte);
    let text = &text[text.iter().take_while(|byte| blank(byte)).count()..];
    text.split_at(text.iter().position(blank).unwrap_or(text.len()))
}

/// The program that `#!/usr/bin/env NAME` or `#!/usr/bin/env -S NAME ...` goes on to run.
pub(super) fn env_command(interpreter: &Path, mut argument: &[u8]) -> Option<OsString> {
    interpreter.file_name().filter(|name| *name == "env")?;
    loop {
        let word;
        (word, argument) = first_word(argument);
        match word {
            [] => return None,
            b"-u" | b"-C" => argument = first_word(argument).1,
            [b'-', b'S', name @ ..] if !name.is_empty() => {
                return Some(OsStr::from_bytes(name).into());
            }
            _ if word[0] == b'-' || word.contains(&b'=') => {}
            _ => return Some(OsStr::from_bytes(word).into()),
        }
    }
}
