//! Where the cache may be.

use crate::stand_in;
use crate::subject::{Bed, with};
use crate::support::Run;

fn configure(bed: &Bed, cache: &str) {
    bed.w.write(
        "~/.config/safe-cli/config.json",
        format!(r#"{{"version": 1, "cache": {{{cache}}}}}"#),
    );
}

#[test]
fn a_cache_outside_its_roots_needs_the_flag() {
    with(stand_in, |bed| {
        bed.w.link("~/.cache/way-out", bed.w.path("../outside"));
        let outside = [
            r#""path": "~/elsewhere""#,
            r#""path": "~/.cache/../elsewhere""#,
            r#""path": "~/.cache/way-out/cache""#,
            r#""path": "~/.cache-two""#,
            r#""allowed_roots": ["/srv"]"#,
            r#""allowed_roots": []"#,
        ];
        for cache in outside {
            configure(bed, cache);
            let ran = bed.command("-p Hi").env("SAFE_CLI_ALLOW_OUTSIDE_CACHE_ROOT", "1").run();
            assert!(
                bed.failed(ran, "invalid_config").contains("--allow-outside-cache-root"),
                "{cache}"
            );
            bed.w.sh("", "true").refused(&["allowed_roots"]);
        }
        assert!(
            bed.run("--allow-outside-cache-root --output-format json")
                .ok()
                .contains("cache_outside_root")
        );
        bed.w.sh("--allow-outside-cache-root", "true").ok();

        configure(bed, r#""path": "~/elsewhere", "allow_outside_cache_root": true"#);
        assert!(bed.failed(bed.run(""), "invalid_config").contains("unknown key"));
    });
}

#[test]
fn digests_go_to_the_configured_cache_which_no_sandbox_can_write() {
    with(stand_in, |bed| {
        configure(bed, r#""path": "~/kept/cache", "allowed_roots": ["~/kept"]"#);
        bed.w.write("~/kept/other/file", "");
        bed.w.cli("pin ../bin/claude").run().ok();
        assert!(bed.w.exists("~/kept/cache/digests") && !bed.w.exists("~/.cache"));
        bed.run("").ok();
        bed.w.sh(&format!("--write {}", bed.w.name("~/kept")), "true").refused(&["safe-cli's own"]);
        bed.w.sh(&format!("--write {}", bed.w.name("~/kept/other")), "true").ok();
    });
}
