//! `safe-cli doctor`.

use serde_json::json;

use super::print::{inert, out};
use crate::doctor::{self, Check};

pub fn run(json: bool) -> u8 {
    let checks = doctor::examine();
    let ok = checks.iter().all(|check| check.ok || !check.required);
    let line = |Check { name, ok, required, detail, fix }: &Check| {
        let fix =
            fix.as_ref().map_or(String::new(), |fix| format!("        fix: {}\n", inert(fix)));
        format!(
            "{:<7} {name}: {}\n{fix}",
            if *ok {
                "ok"
            } else if *required {
                "MISSING"
            } else {
                "absent"
            },
            inert(detail)
        )
    };
    let text = match json {
        true => format!("{}\n", json!({"schema_version": 1, "ok": ok, "checks": checks})),
        false => checks.iter().map(line).collect(),
    };
    out(&text).max(u8::from(!ok))
}
