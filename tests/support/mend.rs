//! Uses `--explain-denials` as a person does: run, paste its last line, and run again.

use super::{Ran, World};

/// A command that fails in the sandbox. Its parts are shell text.
#[derive(Default)]
pub struct Job<'a> {
    /// What comes before `safe-cli`, such as `cd sub;` or `PATH=...`.
    pub before: &'a str,
    pub flags: &'a str,
    pub command: &'a str,
}

impl Job<'_> {
    pub fn run(&self, w: &World, more: &str) -> Ran {
        let Self { before, flags, command } = self;
        w.host(&format!("{before} $SAFE_CLI exec --timeout 300 {flags} {more} -- {command}"))
    }

    /// Checks that the command fails, and then prints `expected` with the suggested flags. Returns
    /// them, with `~` for home and `ROOT` for the world.
    #[track_caller]
    pub fn mend(&self, w: &World, expected: &str) -> String {
        let first = self.run(w, "--explain-denials");
        assert!(![0, 125].contains(&first.code), "{first:?}");
        let line = suggestion(&first).unwrap_or_else(|| panic!("{}", first.err));
        let second = self.run(w, line);
        assert!(second.code == 0, "{}\n{}", first.err, second.err);
        assert_eq!(second.out.trim_end(), expected, "{}", first.err);
        line.replace(w.home.to_str().unwrap(), "~").replace(w.root.to_str().unwrap(), "ROOT")
    }
}

pub fn suggestion(ran: &Ran) -> Option<&str> {
    ran.err.lines().find_map(|line| line.strip_prefix("safe-cli: run it again with: "))
}

#[track_caller]
pub fn mend(w: &World, flags: &str, command: &str, expected: &str) -> String {
    Job { before: "", flags, command }.mend(w, expected)
}
