//! Checks the state of an unfinished rebase or cherry-pick.

use std::path::Path;

use super::{Age, Vetter};
use crate::planner::git::config::{self, Setting};

/// The files in a git directory that can name a program.
pub const TODO_LIST: &str = "rebase-merge/git-rebase-todo";
const REBASE_STRATEGY: &str = "rebase-merge/strategy";
const SEQUENCER_OPTIONS: &str = "sequencer/opts";

impl Vetter<'_, '_> {
    /// `git rebase --continue` and `git cherry-pick --continue` go on with what the command began.
    pub(super) fn unfinished_work(&mut self, directory: &Path, age: Age) {
        // Moving a directory into place leaves the times of its files as they were.
        let read = |vetter: &mut Self, name: &str| {
            let path = directory.join(name);
            let parent = path.parent()?.symlink_metadata().ok()?;
            let is_new = vetter.is_commands(path.parent()?, &parent, age);
            let (file, text, is_commands) =
                vetter.read(&path, if is_new { Age::New } else { age })?;
            is_commands.then_some((file, text))
        };
        if let Some((file, text)) = read(self, TODO_LIST) {
            let is_new_exec = |line: &[u8]| {
                let command = line.trim_ascii();
                (command.starts_with(b"exec") || command.starts_with(b"x"))
                    && !self.baseline.todo_lines.contains(command)
            };
            let lines = || text.split_inclusive(|&byte| byte == b'\n');
            if lines().any(is_new_exec) {
                let kept: Vec<_> = lines().filter(|line| !is_new_exec(line)).collect();
                self.quarantine.replace(&file, "an exec line", Some(&kept.concat()));
            }
        }
        if let Some((file, text)) = read(self, REBASE_STRATEGY)
            && !is_built_in_strategy(text.trim_ascii_end())
        {
            self.quarantine.move_aside(&file, "a merge strategy that is a program");
        }
        if let Some((file, text)) = read(self, SEQUENCER_OPTIONS) {
            let config::Parsed { settings, is_valid } = config::parse(&text);
            let is_program = |setting: &Setting| {
                setting.name == "options.strategy" && !is_built_in_strategy(&setting.value)
            };
            if !is_valid
                || settings.iter().any(|setting| is_program(setting) || setting.is_include())
            {
                self.quarantine.move_aside(&file, "a merge strategy that is a program");
            }
        }
    }
}

fn is_built_in_strategy(name: &[u8]) -> bool {
    matches!(name, b"ort" | b"recursive" | b"resolve" | b"octopus" | b"ours" | b"subtree")
}
