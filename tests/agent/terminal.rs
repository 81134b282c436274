//! An agent's own terminal interface.

use crate::subject::KEY;
use crate::support::{Run, eventually, tools};
use crate::{script, with};

#[test]
fn claude_code_answers_in_its_terminal_interface_and_its_work_becomes_a_patch() {
    with("claude-code", |bed| {
        script(bed, &["echo two > a.txt"]);
        let claude = tools("agents/node_modules/@anthropic-ai/claude-code-linux-x64/claude");
        let line = format!(
            "$SAFE_CLI exec --policy claude-code-terminal --repo . -- {} --allowedTools Bash --permission-mode default; sleep 99",
            claude.display()
        );
        let tmux = |args: &[&str]| {
            let mut tmux = bed.w.command("tmux");
            tmux.env("ANTHROPIC_API_KEY", KEY)
                .env("ANTHROPIC_BASE_URL", "http://127.0.0.1:8080")
                .env("LANG", "C.UTF-8");
            tmux.arg("-S").arg(bed.w.path("../tmux")).args(args).run().ok()
        };
        tmux(&["new", "-d", "-x200", "-y50", &line]);
        let steps = [
            ("Yes, I trust", "Up"),
            ("❯ Yes", "Enter"),
            ("Claude Code v", "Go"),
            ("Go", "Enter"),
            ("Hello from mock.", "/exit"),
            ("/exit", "Enter"),
            ("the work is in", "C-c"),
        ];
        for (shown, key) in steps {
            let mut last = String::new();
            eventually(shown, || {
                let screen = tmux(&["capture-pane", "-p"]);
                if screen != last {
                    eprintln!("{screen}");
                }
                last = screen;
                last.contains(shown)
            });
            // It drops a key that comes before it listens.
            std::thread::sleep(std::time::Duration::from_millis(700));
            tmux(&["send-keys", key]);
        }
        assert!(
            bed.vendor
                .calls()
                .iter()
                .all(|call| call.head.contains(KEY) && !call.head.contains("placeholder"))
        );
        assert_eq!(
            bed.w
                .host(
                    "cat a.txt; git apply ~/.cache/safe-cli/workspaces/*/changes.patch; cat a.txt"
                )
                .ok(),
            "one\ntwo"
        );
    });
}
