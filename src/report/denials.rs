//! Words for what a command lacked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::observe::{Access, Denial, Flag, Remedy, Subject};
use crate::text::quoted;
use crate::{policy, report};
use egress::{self, Summary};

/// The report has them all.
const MAX_ROWS: usize = 40;
const MAX_PROBES: usize = 6;
const MAX_HOSTS: usize = 20;

pub(super) fn for_report(denial: &Denial) -> report::Denial {
    let (path, syscall) = match &denial.subject {
        Subject::Path(path) => (Some(path.to_string_lossy().into()), None),
        Subject::Syscall(name) => (None, Some(*name)),
    };
    report::Denial {
        access: denial.access,
        path,
        syscall,
        network: None,
        fix: Some(fix(&denial.remedy)),
    }
}

/// The flags that the run needs and that are safe to paste.
pub(super) fn flags(denials: &[Denial]) -> BTreeSet<&Flag> {
    let lists = denials.iter().filter_map(|denial| match &denial.remedy {
        Remedy::Flags(flags) if denial.needed => Some(flags),
        _ => None,
    });
    lists.flatten().collect()
}

/// What mattered least comes first, so that the flags to add are the last line.
pub fn lines(denials: &[Denial], incomplete: bool) -> Vec<String> {
    let mut lines = Vec::new();
    if denials.is_empty() {
        lines.push("no denied path or system call was observed".into());
    }
    if incomplete {
        lines.push("more paths failed than could be kept, so the list is incomplete".into());
    }
    let (needed, probed): (Vec<_>, Vec<_>) = denials.iter().partition(|denial| denial.needed);
    let (mended, apart): (Vec<_>, Vec<_>) =
        needed.into_iter().partition(|denial| matches!(denial.remedy, Remedy::Flags(_)));
    lines.extend(section("the command went on without:", &probed, MAX_PROBES));
    lines.extend(section("the command lacked:", &mended, MAX_ROWS));
    lines.extend(section("no flag is suggested for these, which it needed:", &apart, MAX_ROWS));
    if !mended.is_empty() {
        lines.push(format!("run it again with: {}", joined(flags(denials))));
    }
    lines
}

/// One row for each fix, with the first thing that it is for.
fn section(heading: &str, denials: &[&Denial], most: usize) -> Vec<String> {
    let mut rows: BTreeMap<_, Vec<&Denial>> = BTreeMap::new();
    for denial in denials {
        // The user's own files come before the system's.
        let is_system = matches!(&denial.subject, Subject::Path(path)
            if ["/etc", "/sys", "/usr"].iter().any(|top| path.starts_with(top)));
        rows.entry((is_system, &denial.remedy)).or_default().push(denial);
    }
    let mut lines = Vec::from_iter((!rows.is_empty()).then(|| heading.to_owned()));
    for ((_, remedy), denials) in rows.iter().take(most) {
        let first = denials.iter().max_by_key(|denial| denial.access).unwrap_or(&denials[0]);
        let name = match &first.subject {
            Subject::Path(path) => path.to_string_lossy(),
            Subject::Syscall(name) => (*name).into(),
        };
        let others = BTreeSet::from_iter(denials.iter().map(|denial| &denial.subject)).len() - 1;
        let others = if others > 0 { format!(" and {others} more") } else { String::new() };
        lines.push(format!("  {:<7} {name}{others}: {}", verb(first.access), fix(remedy)));
    }
    if rows.len() > most {
        lines.push(format!("  and {} more, which --report lists", rows.len() - most));
    }
    lines
}

fn joined<'a>(flags: impl IntoIterator<Item = &'a Flag>) -> String {
    flags.into_iter().map(Flag::to_string).collect::<Vec<_>>().join(" ")
}

pub fn network_lines(summary: &Summary) -> Vec<String> {
    let line = |(egress::Denial { host, reason }, count): (&egress::Denial, &u64)| {
        let times = if *count > 1 { format!(" ({count} times)") } else { String::new() };
        format!(
            "{host}: {reason}{times}{}",
            reason.fix().map_or(String::new(), |fix| format!("; to allow it: {fix}"))
        )
    };
    let more = summary.denials.len().saturating_sub(MAX_HOSTS);
    let more = (more > 0).then(|| format!("and {more} more, which --report lists"));
    summary.denials.iter().take(MAX_HOSTS).map(line).chain(more).collect()
}

fn verb(access: Access) -> &'static str {
    match access {
        Access::Read => "read",
        Access::Write | Access::Reshape => "write",
        Access::Execute => "execute",
        Access::Connect => "connect",
        Access::Call => "syscall",
    }
}

fn fix(remedy: &Remedy) -> String {
    let line = |key, path: &Path| {
        let path = serde_json::Value::from(policy::literal(path));
        format!("\"filesystem\": {{\"{key}\": [{path}]}}")
    };
    match remedy {
        Remedy::Flags(flags) => joined(flags),
        Remedy::Secret(flag) => format!("{flag} can expose secrets; add it only if you mean to"),
        Remedy::Obeyed(flag) => {
            format!("{flag} can change what runs outside the sandbox; add it only if you mean to")
        }
        Remedy::Broad(flag) => format!("{flag} grants much else; name what is needed in it"),
        Remedy::Surplus(flag) => format!("{flag}, or a directory that has it and the others"),
        Remedy::InTheWay(path, flag) => format!("move {} away, then {flag}", quoted(path)),
        Remedy::Create(path) => format!("create it, then --write {}", quoted(path)),
        Remedy::Refused(reason) => reason.clone(),
        Remedy::Execute(path) => line("execute", path),
        Remedy::Connect(path) => line("connect", path),
        Remedy::Home => {
            "each run has a new home; if an earlier run makes this, give both --home DIR".into()
        }
        Remedy::Denied(origin) => format!("denied by {origin}"),
        Remedy::Untraced => {
            "a debugger or sanitizer cannot attach under --explain-denials; leave that out".into()
        }
        Remedy::Foreign => "a process was killed, as it is for any 32-bit system call; \
            no grant can allow those, so use a 64-bit build"
            .into(),
        Remedy::Impossible => "no grant can allow this".into(),
    }
}
