//! Whether git inside can reach what its settings name. It passes over a hook, an include or an
//! attributes file that it cannot find, so for each of those we make it fail.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::config::{self, Setting};
use super::{hooks, keys};
use crate::host::{Caller, Resolved};
use crate::planner::Tree;
use crate::planner::deny::Denies;
use launcher::plan::{Execute, Kind};

const OWN_DIRECTORY: &str = "/.safe-cli/git";

/// The sandbox's tree, as git will see it.
pub(super) struct View<'a> {
    pub caller: &'a Caller,
    pub denies: &'a Denies,
    pub tree: &'a mut Tree,
    pub files: usize,
}

impl View<'_> {
    pub fn is_denied(&self, found: &Resolved) -> bool {
        found.places().any(|place| self.denies.origin(place).is_some())
    }

    /// Whether the host's file is there inside, by the name that it was looked up by.
    pub fn reaches(&mut self, found: &Resolved) -> bool {
        let is_visible = self.tree.host(&found.path).is_some() && !self.is_denied(found);
        if is_visible {
            self.tree.route(found);
        }
        is_visible
    }

    /// Shows `found` read-only, unless it is denied or is the home. True if it is visible then.
    pub fn show(&mut self, found: &Resolved) -> bool {
        // A link in a write grant may be an earlier command's, so it leads to nothing new.
        let is_planted = found.links.iter().any(|link| self.tree.writable(&link.path));
        if !self.is_denied(found) && !is_planted && !self.caller.is_home_or_above(&found.path) {
            self.tree.expose(found);
        }
        self.reaches(found)
    }

    /// The hooks that git on the host would run from `directory`.
    pub fn hooks_in(&self, directory: &Path) -> Vec<(PathBuf, Resolved)> {
        let named = hooks::files(directory).into_iter().filter(|path| hooks::is_hook(path));
        let found = named.filter_map(|path| Some((path.clone(), self.caller.existing(&path)?)));
        let is_executable = |found: &Resolved| {
            found.about.as_ref().is_some_and(|about| about.is_file() && about.mode() & 0o111 != 0)
        };
        found.filter(|(_, found)| is_executable(found)).collect()
    }

    /// If git inside would skip a hook in `directory`, returns a directory to use in its place.
    /// There that hook fails, and each of the others runs the original.
    pub fn failing_hooks(&mut self, directory: &Path) -> Option<PathBuf> {
        let own = self.caller.existing(directory)?;
        let (mut scripts, mut any_fails) = (Vec::new(), false);
        for (path, hook) in self.hooks_in(&own.path) {
            let name = path.file_name()?;
            let script = hooks::husky_scripts(&own.path)
                .and_then(|scripts| self.caller.existing(&scripts.join(name)));
            let runs = self.tree.host(&hook.path).is_some_and(|host| host.execute == Execute::Run);
            let mut needed = [&own, &hook].into_iter().chain(&script);
            let problem = match needed.find(|found| !self.reaches(found)) {
                Some(hidden) => Some(self.advice(hidden)),
                None if runs => None,
                None => Some(format!("git needs {} in the execute list", hook.path.display())),
            };
            any_fails |= problem.is_some();
            let command = match problem {
                Some(problem) => failing_command(&problem),
                None => format!("exec {} \"$@\"", quote(&path.to_string_lossy())),
            };
            scripts.push((name.into(), format!("#!/bin/sh\n{command}\n").into()));
        }
        if !any_fails {
            return None;
        }
        scripts.sort();
        let path = self.next_path();
        self.tree.insert(&path, Kind::Scripts(scripts));
        Some(path)
    }

    pub fn advice(&self, hidden: &Resolved) -> String {
        match self.is_denied(hidden) {
            true => format!("git needs the denied {}", hidden.path.display()),
            false => format!("git needs --read {}", hidden.path.display()),
        }
    }

    /// A setting at which git stops: it includes an invalid file, whose path says why.
    pub fn failure(&mut self, problem: &str) -> Vec<u8> {
        let names = problem.split('/').filter(|name| !["", ".", ".."].contains(name));
        let mut path = self.next_path();
        path.extend(names.map(|name| name.chars().take(60).collect::<String>()));
        self.tree.insert(&path, Kind::File(b"!\n".into()));
        config::include(&path)
    }

    /// Makes a file of the sandbox's own.
    pub fn add(&mut self, contents: Vec<u8>) -> PathBuf {
        let path = self.next_path();
        self.tree.insert(&path, Kind::File(contents));
        path
    }

    fn next_path(&mut self) -> PathBuf {
        self.files += 1;
        Path::new(OWN_DIRECTORY).join(self.files.to_string())
    }

    /// A program that a pipeline or a list starts, and that is not there inside. The shell would
    /// go on without it, and could exit with 0.
    pub fn hidden_program(&mut self, setting: &Setting) -> Option<Resolved> {
        let is_separator = |byte: &u8| b"|;&(`\n".contains(byte);
        if !setting.value.iter().any(is_separator) {
            return None;
        }
        let (caller, list) = (self.caller, self.caller.search_path());
        let mut programs = setting.value.split(is_separator).filter_map(|command| {
            let mut words = command.split(|byte| b" \t\"'".contains(byte));
            let word = words.find(|word| !word.is_empty() && !word.contains(&b'='))?;
            let word = keys::expand_home(Path::new(OsStr::from_bytes(word)), &caller.home);
            caller.search_directories(&list).find_map(|bin| caller.existing(&bin.join(&word)))
        });
        programs.find(|program| program.is_file() && !self.reaches(program))
    }
}

/// A shell command that takes any arguments, prints `problem` and fails.
pub(super) fn failing_command(problem: &str) -> String {
    format!("echo {} >&2; false", quote(&format!("safe-cli: {problem}")))
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
