//! The second filter of a workspace that has overlaid paths. It refuses nothing, and the kernel
//! ranks an error from the policy's filter above a notification from this one.

use super::rules::{always, has_any, is, is_not};
use super::{Arch, Case, Decision, Table, Test, UPPER, Verdict};

/// `has_files` says that a single file is overlaid, so that `unlink` can meet a mount point.
pub fn table(has_files: bool, arch: Arch) -> Table {
    let notify_if = |tests: &[Test]| Decision {
        cases: vec![Case { tests: tests.into(), verdict: Verdict::Ask, by: None }],
        otherwise: Verdict::Allow,
    };
    let mut decisions = Vec::new();
    for (number, name) in arch.calls() {
        decisions.resize(number as usize, always(Verdict::Allow));
        decisions.push(match name {
            "rename" | "renameat" | "renameat2" | "link" | "linkat" | "rmdir" => {
                always(Verdict::Ask)
            }
            "unlink" | "unlinkat" if has_files => always(Verdict::Ask),
            "unlinkat" => notify_if(&[has_any(2, libc::AT_REMOVEDIR)]),
            // Only the form that git uses on a pack: with a path, and with null for the times.
            "utime" => notify_if(&[is(1, 0), is(1 + UPPER, 0)]),
            "utimensat" => notify_if(&[is(2, 0), is(2 + UPPER, 0), is_not(1, 0)]),
            _ => always(Verdict::Allow),
        });
    }
    Table { arch, decisions }
}
