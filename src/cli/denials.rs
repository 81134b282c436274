//! Words for what a command lacked.

use std::path::Path;

use super::print::quoted;
use crate::egress::{self, Summary};
use crate::observe::{Access, Denial, Remedy, Subject};
use crate::{policy, report};

/// Programs probe many system paths that they do without. The report has them all.
const MAX_SYSTEM_PATHS: usize = 15;
const MAX_HOSTS: usize = 20;

pub fn for_report(denial: &Denial) -> report::Denial {
    let (path, syscall) = match &denial.subject {
        Subject::UserPath(path) | Subject::SystemPath(path) | Subject::HardwarePath(path) => {
            (Some(path.to_string_lossy().into()), None)
        }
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

pub fn lines(denials: &[Denial], incomplete: bool) -> Vec<String> {
    let mut lines = Vec::new();
    let (system, others): (Vec<_>, Vec<_>) = denials.iter().partition(|denial| {
        matches!(denial.subject, Subject::SystemPath(_) | Subject::HardwarePath(_))
    });
    if denials.is_empty() {
        lines.push("no denied path or system call was observed".into());
    }
    let groups = [
        ("the command lacked:", others, usize::MAX),
        ("it also tried these system paths, often harmlessly:", system, MAX_SYSTEM_PATHS),
    ];
    for (heading, group, most) in groups.into_iter().filter(|(_, group, _)| !group.is_empty()) {
        lines.push(heading.into());
        for denial in group.iter().take(most) {
            let report::Denial { access, path, syscall, .. } = for_report(denial);
            let fix = fix(&denial.remedy);
            lines.push(format!(
                "  {:<7} {}: {fix}",
                verb(access),
                path.as_deref().or(syscall).unwrap_or("")
            ));
        }
        if group.len() > most {
            lines.push(format!("  and {} more, which --report lists", group.len() - most));
        }
    }
    if incomplete {
        lines.push("more paths failed than could be kept, so the list is incomplete".into());
    }
    lines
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
        Remedy::Read(path) => format!("--read {}", quoted(path)),
        Remedy::Write(path) => format!("--write {}", quoted(path)),
        Remedy::Create(path) => format!("create it, then --write {}", quoted(path)),
        Remedy::Execute(path) => line("execute", path),
        Remedy::Connect(path) => line("connect", path),
        Remedy::Syscall(name) => format!("--allow-syscall {name}"),
        Remedy::Denied(origin) => format!("denied by {origin}"),
        Remedy::Impossible => "no grant can allow this".into(),
    }
}
