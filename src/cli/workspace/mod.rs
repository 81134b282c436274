//! `safe-cli workspace`.

mod omitted;
pub mod suggest;
mod text;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Read, Write, stdout};

use clap::{Args, Subcommand};

use super::print::{Patient, inert, out, say};
use crate::headless::Lines;
use crate::host::{self, Caller};
use crate::settings::Source;
use crate::workspace::manage::{Code, Failure, Manager, Reply};

pub const FAILED: u8 = 1;

const HELP: &str = "\
`exec --repo` and `run --allow-tools` keep a workspace if the command changed anything.

Exit status: 0; 1 for any failure.

Example: safe-cli workspace diff ID | less && safe-cli workspace apply ID";

#[derive(Args)]
#[command(after_help = HELP)]
#[command(mut_arg("config", |arg| arg.global(true)))]
#[command(mut_arg("allow_outside_cache_root", |arg| arg.global(true)))]
pub struct Tool {
    #[command(subcommand)]
    which: Which,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

#[derive(Subcommand)]
enum Which {
    /// List the kept workspaces, the newest first
    List,
    /// Print the pending changes as a git patch, or else those of the last apply
    Diff {
        /// As `safe-cli workspace list` shows it
        id: String,
        /// List every path with its class, in place of the patch
        #[arg(long)]
        name_status: bool,
    },
    /// Bring the pending changes to the repository
    Apply {
        /// As `safe-cli workspace list` shows it
        id: String,
        /// Also bring files that tools run on their own, such as .envrc
        #[arg(long)]
        autorun: bool,
        /// Leave what git ignores pending
        #[arg(long)]
        skip_ignored: bool,
        /// Overwrite what you have changed since the run; undo brings that back
        #[arg(long)]
        force: bool,
    },
    /// Take back the last apply; its changes are then pending again
    Undo {
        /// As `safe-cli workspace list` shows it
        id: String,
        /// Go on if you have edited its files since; your edits move into the workspace
        #[arg(long)]
        force: bool,
    },
    /// Remove workspaces, with their refs
    Remove {
        /// As `safe-cli workspace list` shows them
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
        /// Even one that is damaged, or has the only copy of some of your own work
        #[arg(long)]
        force: bool,
    },
}

pub fn run(tool: Tool) -> u8 {
    suggest::remember(&tool.source);
    let mut reply = Reply::default();
    let patch = tool.act(&mut reply).unwrap_or_else(|failure| {
        reply.errors.push(failure);
        None
    });
    if tool.json {
        return print_json(reply);
    }
    let is_printed = tool.print(&reply, patch);
    reply.errors.iter().for_each(say);
    if is_printed && reply.errors.is_empty() { 0 } else { FAILED }
}

/// Reports a command line with `--json` that cannot be parsed.
pub fn misused(problem: String) -> u8 {
    print_json(Reply { errors: vec![Code::Failed.because(problem)], ..Reply::default() })
}

fn print_json(reply: Reply) -> u8 {
    let reply = Reply { schema_version: 1, ..reply };
    let is_printed = out(&(Lines::text(&reply) + "\n")) == 0;
    reply.errors.iter().for_each(say);
    if is_printed && reply.errors.is_empty() { 0 } else { FAILED }
}

impl Tool {
    /// Fills in `reply`, and returns the patch if that is still to be printed.
    fn act(&self, reply: &mut Reply) -> Result<Option<File>, Failure> {
        let mut caller = Caller::current();
        self.source.open(&mut caller).map_err(|error| Code::Failed.because(error))?;
        let manager = Manager::new(&caller)?;
        manager.tidy(self.which.ids()).iter().for_each(say);
        match &self.which {
            Which::List => reply.workspaces = Some(manager.list()?),
            Which::Diff { id, name_status } => {
                let (mut diff, mut patch) = manager.diff(id, !name_status)?;
                if let Some(mut patch) = patch.take_if(|_| self.json) {
                    patch.read_to_end(&mut diff.patch).map_err(|error| {
                        let cause = host::describe(&error);
                        Code::Failed.because(format!("reading the patch of {id} failed: {cause}"))
                    })?;
                }
                reply.diff = Some(diff);
                return Ok(patch);
            }
            Which::Apply { id, autorun, skip_ignored, force } => {
                reply.outcome = Some(manager.apply(id, *autorun, *skip_ignored, *force)?);
            }
            Which::Undo { id, force } => reply.outcome = Some(manager.undo(id, *force)?),
            Which::Remove { ids, force } => {
                let removed = reply.removed.insert(Vec::new());
                for id in ids {
                    match manager.remove(id, *force) {
                        Ok(one) => removed.push(one),
                        Err(failure) => reply.errors.push(failure),
                    }
                }
            }
        }
        Ok(None)
    }

    /// Returns whether standard output took it all, or has no reader.
    fn print(&self, reply: &Reply, patch: Option<File>) -> bool {
        let command =
            |words: &str| format!("safe-cli workspace {words} {}", self.which.ids().join(" "));
        let text = match (&self.which, reply) {
            (_, Reply { workspaces: Some(all), .. }) => text::list(all),
            (Which::Diff { name_status: true, .. }, Reply { diff: Some(diff), .. }) => {
                text::name_status(&diff.changes)
            }
            (_, Reply { diff: Some(diff), .. }) => {
                let is_printed = patch.is_none_or(print_patch);
                omitted::sentences(diff).iter().for_each(say);
                return is_printed;
            }
            (Which::Apply { skip_ignored, .. }, Reply { outcome: Some(outcome), .. }) => {
                text::applied(outcome, *skip_ignored, command)
            }
            (_, Reply { outcome: Some(outcome), .. }) => text::undone(outcome, command),
            (_, Reply { removed: Some(all), .. }) => {
                all.iter().filter_map(|one| one.warning.as_ref()).for_each(say);
                all.iter().map(text::removed).collect()
            }
            _ => String::new(),
        };
        out(&suggest::complete(&text)) == 0
    }
}

impl Which {
    fn ids(&self) -> &[String] {
        match self {
            Self::List => &[],
            Self::Diff { id, .. } | Self::Apply { id, .. } | Self::Undo { id, .. } => {
                std::slice::from_ref(id)
            }
            Self::Remove { ids, .. } => ids,
        }
    }
}

/// A command wrote what is in the patch, so a terminal gets it with its controls escaped.
fn print_patch(mut patch: File) -> bool {
    let mut to = BufWriter::with_capacity(64 << 10, Patient(stdout()));
    let mut copy = || {
        if stdout().is_terminal() {
            for line in BufReader::new(&patch).split(b'\n') {
                let parts: Vec<_> =
                    String::from_utf8_lossy(&line?).split('\t').map(inert).collect();
                writeln!(to, "{}", parts.join("\t"))?;
            }
        } else {
            io::copy(&mut patch, &mut to)?;
        }
        to.flush()
    };
    match copy() {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            say(format_args!("printing the patch failed: {}", host::describe(&error)));
            false
        }
        _ => true,
    }
}
