//! `safe-cli pin` and `safe-cli doctor`.

use std::path::Path;

use serde_json::json;

use super::print::{inert, out, say};
use super::refusal::Refusal;
use crate::binary::{Inspector, Pin};
use crate::doctor::{self, Check};
use crate::host::Caller;
use crate::policy;

pub fn pin(command: &Path, json: bool) -> u8 {
    let caller = &Caller::current();
    let inspector = Inspector {
        caller,
        interpreter_path: &caller.search_path(),
        system_granted: true,
        granted: &|_| false,
    };
    let pinned = inspector
        .inspect(command)
        .and_then(|program| Ok((Pin::new(caller, &program)?.digest()?.0, program.path)));
    match pinned.map_err(Refusal::from) {
        Ok((digest, path)) if json => {
            let path = policy::literal(&path);
            out(&format!("{}\n", json!({"path": path, "sha256": digest.to_string()})))
        }
        Ok((digest, path)) => out(&format!("{digest}  {}\n", inert(&path.to_string_lossy()))),
        Err(Refusal(status, reason)) => {
            say(reason);
            status
        }
    }
}

pub fn doctor(json: bool) -> u8 {
    let checks = doctor::examine();
    let ok = checks.iter().all(|check| check.ok);
    let line = |Check { name, ok, detail, fix }: &Check| {
        let fix =
            fix.as_ref().map_or(String::new(), |fix| format!("        fix: {}\n", inert(fix)));
        format!("{:<7} {name}: {}\n{fix}", if *ok { "ok" } else { "MISSING" }, inert(detail))
    };
    let text = match json {
        true => format!("{}\n", json!({"schema_version": 1, "ok": ok, "checks": checks})),
        false => checks.iter().map(line).collect(),
    };
    out(&text).max(u8::from(!ok))
}
