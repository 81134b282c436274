//! Which program runs: stored pins, vetting, and npm's launchers.

use crate::subject::{Bed, KEY, with};
use crate::support::{Ran, Run};
use crate::{described, stand_in};

fn run(bed: &Bed, flags: &str) -> Ran {
    let line =
        format!("run -p Hi --base-url http://127.0.0.1:8080 --audit-log ../audit.jsonl {flags}");
    bed.w.cli(&line).env("ANTHROPIC_API_KEY", KEY).run()
}

#[test]
fn a_changed_cli_is_refused_until_the_named_command_pins_it_again() {
    with(stand_in, |bed| {
        assert!(bed.failed(run(bed, ""), "binary_missing").contains("`safe-cli pin claude`"));
        bed.w.cli("pin claude").env("PATH", bed.w.path("../bin")).run().ok();
        assert_eq!(run(bed, "").ok(), "Hello from mock.");

        bed.w.host("echo '# changed' >> ../bin/claude").ok();
        for flags in ["--sandbox flags", "--binary ../bin/claude"] {
            bed.failed(run(bed, flags), "binary_changed");
        }
        let message = bed.failed(run(bed, ""), "binary_changed");
        assert_eq!(bed.vendor.calls().len(), 1);
        bed.w.host(&message.split('`').nth(1).unwrap().replacen("safe-cli", "$SAFE_CLI", 1)).ok();
        run(bed, "").ok();
    });
}

#[test]
fn pinning_keeps_the_rest_of_the_config_as_it_was_typed() {
    with(described("messages", "anthropic", "plain"), |bed| {
        let typed = "\u{feff}{\r\n  // Ours.\r\n  \"version\": 1,\r\n  \"prices\": {\"plain\": {\"input\": 1, \"output\": 2}},\r\n}\r\n";
        bed.w.write("../my config.json", typed);
        bed.w
            .host(
                "$SAFE_CLI pin --config '../my config.json' --adapter ../other.json ../bin/claude",
            )
            .ok();
        bed.w.host("$SAFE_CLI pin --config '../my config.json' ../bin/claude && mv '../my config.json' ../config.json").ok();
        let stored = bed.w.read("../config.json");
        assert!(
            ["// Ours.\r\n", "\"output\": 2", "\"other\"", "\"claude-code\""]
                .iter()
                .all(|part| stored.contains(part)),
            "{stored}"
        );
        run(bed, "--config ../config.json --adapter ../other.json").ok();
        assert!(!bed.w.exists("~/.config"));
    });
}

#[test]
fn only_an_agent_cli_is_stored_and_only_if_wanted() {
    with(stand_in, |bed| {
        let printed = bed.w.cli("pin --no-store ../bin/claude").run().ok();
        bed.w.cli("pin true").run().ok();
        assert!(!bed.w.exists("~/.config"));
        assert_eq!(bed.w.cli("pin ../bin/claude").run().ok(), printed);
        assert_eq!(
            bed.w.json("~/.config/safe-cli/config.json")["pins"]["claude-code"]["sha256"],
            printed[..64]
        );
    });
}

#[test]
fn a_cli_or_a_config_that_others_could_change_is_refused() {
    with(stand_in, |bed| {
        bed.w.cli("pin ../bin/claude").run().ok();
        bed.w.chmod("~/.config/safe-cli/config.json", 0o666);
        assert!(bed.failed(run(bed, ""), "invalid_config").contains("chmod o-w"));
        bed.w.chmod("~/.config/safe-cli/config.json", 0o644);
        run(bed, "").ok();
        bed.w.chmod("../bin", 0o777);
        for flags in ["", "--sandbox flags", "--config ../config.json --binary ../bin/claude"] {
            assert!(bed.failed(run(bed, flags), "binary_unsafe").contains("chmod o-w"));
        }
    });
}

#[test]
fn a_broken_config_names_its_line_and_is_not_overwritten() {
    with(stand_in, |bed| {
        let broken = "{\"version\": 1,\n\"pin\": {}}";
        bed.w.write("../config.json", broken);
        assert!(
            bed.failed(run(bed, "--config ../config.json"), "invalid_config")
                .contains("config.json:2: unknown key \"pin\"")
        );
        bed.w.cli("pin --config ../config.json ../bin/claude").run().refused(&["config.json:2"]);
        assert_eq!(bed.w.read("../config.json"), broken);
        bed.failed(run(bed, "--config ../absent.json"), "invalid_config");
    });
}

#[test]
fn the_program_behind_npms_link_is_the_one_that_runs() {
    with(stand_in, |bed| {
        let arch = if cfg!(target_arch = "x86_64") { "x64" } else { "arm64" };
        let package = "../lib/node_modules/@anthropic-ai/claude-code";
        let real = bed.w.copy(
            "../bin/claude",
            &format!("{package}/node_modules/@anthropic-ai/claude-code-linux-{arch}/claude"),
        );
        bed.w.link("../npm/claude", bed.w.script(&format!("{package}/bin/claude.exe"), "exit 126"));
        run(bed, "--binary ../npm/claude").ok();
        assert_eq!(bed.last_audit()["argv"][0], real.to_str().unwrap());
        bed.w.chmod("../npm", 0o777);
        bed.failed(run(bed, "--binary ../npm/claude"), "binary_unsafe");
    });
}
