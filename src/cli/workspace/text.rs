//! What `safe-cli workspace` prints for a person.

use crate::text::{inert, quoted};
use crate::workspace::manage::names::{first_of, some_of};
use crate::workspace::manage::{Change, Class, Outcome, Ref, Removed, State, Summary};

const HEADINGS: [&str; 9] =
    ["ID", "STATE", "LAST USED", "SIZE", "PENDING", "APPLIED", "REFS", "PROGRAM", "REPOSITORY"];

pub fn list(all: &[Summary]) -> String {
    if all.is_empty() {
        return String::new();
    }
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(all.iter().map(row));
    let widths: [usize; HEADINGS.len()] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let mut text = String::new();
    for row in &rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}"));
        text += cells.collect::<Vec<_>>().join("  ").trim_end();
        text += "\n";
    }
    text
}

fn row(summary: &Summary) -> [String; HEADINGS.len()] {
    let state = match summary.state {
        State::Running => "running",
        State::Pending => "pending",
        State::Applied => "applied",
        State::PartlyApplied => "partly applied",
        State::NoChanges => "no changes",
        State::Damaged => "damaged",
    };
    // Only a record has the counts.
    let known = |text: String| if summary.repository.is_some() { text } else { "-".into() };
    let name = |name: &Option<String>| known(quoted(name.as_deref().unwrap_or("").as_ref()));
    [
        summary.id.clone(),
        state.into(),
        summary.last_used.clone(),
        size(summary.bytes),
        known(summary.pending.to_string()),
        known(summary.applied.to_string()),
        known(summary.refs.len().to_string()),
        name(&summary.program),
        name(&summary.repository),
    ]
}

/// Rounded up, as `du -h` has it.
fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{}K", bytes.div_ceil(1 << 10)),
        0x10_0000..0x4000_0000 => format!("{}M", bytes.div_ceil(1 << 20)),
        _ => format!("{:.1}G", bytes as f64 / f64::from(1 << 30)),
    }
}

/// A line for each path: git's letter for the change, the class, the state and the path, between tabs.
pub fn name_status(changes: &[Change]) -> String {
    let line = |change: &Change| {
        let letter = match (change.old_mode, change.new_mode) {
            (None, _) => 'A',
            (_, None) => 'D',
            (Some(old), Some(new)) if (old ^ new) & libc::S_IFMT != 0 => 'T',
            _ => 'M',
        };
        let class = match change.class {
            Class::Source => "source",
            Class::Ignored => "ignored",
            Class::Git => "git",
            Class::Protected => "protected",
        };
        let state = if change.is_applied { "applied" } else { "pending" };
        let is_directory = super::omitted::is_directory(change.new_mode.or(change.old_mode));
        let slash = if is_directory { "/" } else { "" };
        format!("{letter}\t{class}\t{state}\t{}{slash}\n", quoted(change.path.as_ref()))
    };
    changes.iter().map(line).collect()
}

/// `command` makes the command line of a subcommand for the same workspace.
pub fn applied(outcome: &Outcome, skip_ignored: bool, command: impl Fn(&str) -> String) -> String {
    let repository = quoted(outcome.repository.as_ref());
    let mut lines = vec![match outcome.changed_files.len() as u64 {
        0 => format!("Nothing was applied to {repository}."),
        count => format!(
            "Applied {} to {repository}; `{}` takes that back.",
            paths(count),
            command("undo")
        ),
    }];
    if !outcome.autorun.is_empty() {
        lines.push(format!(
            "Left, as tools run them on their own: {}; read them, and `{}` brings them.",
            some_of(&outcome.autorun),
            command("apply --autorun")
        ));
    }
    if !outcome.ignored_conflicts.is_empty() {
        lines.push(format!(
            "Left, as ignored files there have changed since the run: {}; `{}` overwrites them.",
            some_of(&outcome.ignored_conflicts),
            command("apply --force")
        ));
    }
    let named = (outcome.autorun.len() + outcome.ignored_conflicts.len()) as u64;
    if skip_ignored && outcome.pending > named {
        let skipped = paths(outcome.pending - named);
        lines.push(format!("Left {skipped} that git ignores; `{}` brings them.", command("apply")));
    }
    if !outcome.protected.is_empty() {
        lines.push(format!("{PROTECTED}: {}.", some_of(&outcome.protected)));
    }
    if !outcome.refs.is_empty() {
        lines.push(format!(
            "Your branches are as they were; the commits are in {}.",
            refs(&outcome.refs)
        ));
    }
    lines.iter().map(|line| inert(line) + "\n").collect()
}

const PROTECTED: &str = "Never applied, as git would obey them or the policy denies them";

pub fn undone(outcome: &Outcome, command: impl Fn(&str) -> String) -> String {
    let mut text = format!(
        "Restored {} in {}; `{}` brings the changes again.\n",
        paths(outcome.changed_files.len() as u64),
        quoted(outcome.repository.as_ref()),
        command("apply")
    );
    if !outcome.ignored_conflicts.is_empty() {
        text += &format!(
            "Left, as these ignored files have changed since the apply: {}.\n",
            some_of(&outcome.ignored_conflicts)
        );
    }
    if let Some(saved) = &outcome.saved {
        let saved = quoted(saved.as_ref());
        text += &format!("Your versions that no undo brings back are in {saved}.\n");
    }
    text
}

pub fn removed(removed: &Removed) -> String {
    let deleted = |one: &Ref| format!("Deleted {} (was {}).\n", ref_name(one), inert(&one.object));
    let refs: String = removed.refs.iter().map(deleted).collect();
    format!("{refs}Removed the workspace {}.\n", removed.id)
}

pub fn paths(count: u64) -> String {
    format!("{count} {}", if count == 1 { "path" } else { "paths" })
}

pub fn refs(all: &[Ref]) -> String {
    first_of(all.iter().map(ref_name))
}

fn ref_name(one: &Ref) -> String {
    match &*one.work_tree {
        "" => inert(&one.name),
        work_tree => format!("{} of {}", inert(&one.name), quoted(work_tree.as_ref())),
    }
}
