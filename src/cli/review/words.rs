//! The review tools' results, for a terminal. Every line is made inert, as a policy wrote part of it.

use crate::cli::print::inert;
use crate::review::Source;
use crate::review::diff::{Change, Diff};
use crate::review::lint::Finding;
use crate::review::verify::{Check, Verification};
use crate::review::why::Answer;

fn page(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| inert(&line) + "\n").collect()
}

fn source(source: &Source) -> String {
    source.place().into_iter().chain(source.why.clone()).collect::<Vec<_>>().join(": ")
}

pub fn answer(answer: &Answer) -> String {
    let by = if answer.rule.place().is_some() { " by" } else { ":" };
    let verdict = format!(
        "{}{by} {}",
        if answer.allowed { "allowed" } else { "denied" },
        source(&answer.rule)
    );
    let verdict = match answer.absent.join(", ") {
        absent if absent.is_empty() => vec![verdict],
        absent => vec![
            format!("a run is refused here, since this host lacks {absent}"),
            format!("on a host that lacks nothing, {verdict}"),
        ],
    };
    page(verdict.into_iter().chain(answer.notes.iter().map(|note| format!("  {note}"))))
}

pub fn findings(findings: &[Finding]) -> String {
    let lines = |finding: &Finding| {
        let place = finding.source.place().map_or(String::new(), |place| place + ": ");
        let severity = format!("{:?}", finding.severity).to_lowercase();
        format!("{place}{severity} {}: {}", finding.id, finding.message)
    };
    let alike = findings.chunk_by(|one, other| one.id == other.id);
    page(
        alike
            .flat_map(|alike| alike.iter().map(lines).chain([format!("  fix: {}", alike[0].fix)]))
            .chain(findings.is_empty().then(|| "no findings".into())),
    )
}

pub fn diff(diff: &Diff) -> String {
    let line = |sign, change: &Change| {
        let rule = Some(source(&change.rule))
            .filter(|rule| !rule.is_empty())
            .map(|rule| format!("  ({rule})"));
        format!("{sign} {:<12} {}{}", change.area, change.example, rule.unwrap_or_default())
    };
    let verdict = match diff.gained.len() {
        0 => "the new policy grants nothing more".into(),
        count => format!("the new policy grants more: {count} marked +"),
    };
    let (lost, gained) = (
        diff.lost.iter().map(|change| line('-', change)),
        diff.gained.iter().map(|change| line('+', change)),
    );
    let shared = diff
        .shared
        .iter()
        .map(|file| format!("both read {file}, so a change to that file does not show"));
    page(lost.chain(gained).chain(shared).chain([verdict]))
}

pub fn verification(Verification { ok, checks, not_checked }: &Verification) -> String {
    let line = |Check { area, claim, expected, observed, detail, ok }: &Check| {
        let detail = if detail.is_empty() { String::new() } else { format!(" ({detail})") };
        match ok {
            true => format!("ok      {area:<12} {claim}: {observed}{detail}"),
            false => format!(
                "FAILED  {area:<12} {claim}: expected {expected}, observed {observed}{detail}"
            ),
        }
    };
    // There are hundreds, which --json lists.
    let (calls, others): (Vec<_>, Vec<_>) =
        checks.iter().partition(|check| check.ok && check.area == "syscalls");
    let allowed = calls.iter().filter(|check| check.claim.starts_with("can ")).count();
    let calls = format!(
        "ok      {:<12} {allowed} allowed and {} refused, as claimed",
        "syscalls",
        calls.len() - allowed
    );
    let left =
        (!not_checked.is_empty()).then(|| format!("not checked: {}", not_checked.join("; ")));
    let failed = checks.iter().filter(|check| !check.ok).count();
    let verdict = if *ok {
        format!("all {} claims hold", checks.len())
    } else {
        format!("{failed} of {} claims are false", checks.len())
    };
    page(others.into_iter().map(line).chain([calls]).chain(left).chain([verdict]))
}
