//! Findings as SARIF 2.1.0, which code hosts show beside a change.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{CHECKS, Finding};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// A finding with no line of a file is put at the top of `policy`.
pub fn sarif(findings: &[Finding], policy: &Path) -> Value {
    let result = |finding: &Finding| {
        let place = finding
            .source
            .file
            .clone()
            .zip(finding.source.line)
            .filter(|_| !finding.source.is_built_in);
        let (file, line) = place.unwrap_or_else(|| (policy.to_string_lossy().into(), 1));
        let here = std::env::current_dir().unwrap_or_default();
        let file = Path::new(&file)
            .strip_prefix(here)
            .unwrap_or(Path::new(file.trim_start_matches("./")))
            .to_string_lossy();
        let uri = format!(
            "{}{}",
            if file.starts_with('/') { "file://" } else { "" },
            utf8_percent_encode(&file, ESCAPED)
        );
        // In a message, brackets make a link and braces a placeholder.
        let text = finding
            .message
            .replace('\\', r"\\")
            .replace('[', r"\[")
            .replace(']', r"\]")
            .replace('{', "{{")
            .replace('}', "}}");
        json!({
            "ruleId": finding.id, "level": finding.severity, "message": {"text": format!("{text}; {}", finding.fix)},
            "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}}],
        })
    };
    let rules = CHECKS.iter().map(|check| json!({"id": check.id, "defaultConfiguration": {"level": check.severity}, "help": {"text": check.fix}}));
    let driver = json!({"name": "safe-cli", "version": env!("CARGO_PKG_VERSION"), "rules": rules.collect::<Value>()});
    let mut log = json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [{"tool": {"driver": driver}}]});
    log["runs"][0]["results"] = findings.iter().map(result).collect();
    log
}
