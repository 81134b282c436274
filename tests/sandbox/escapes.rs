//! What of a command's output reaches a terminal.

use crate::support::World;
use crate::support::pty::Terminal;

const CLIPBOARD: &str = "\x1b]52;c;ZXZpbA==\x07";

fn screen(w: &World, line: &str) -> String {
    let mut terminal = Terminal::start(w, line);
    assert_eq!(terminal.finish(), 0, "{:?}", terminal.screen);
    terminal.screen.clone()
}

/// What is shown of `output` when it is written at once, and when it is written byte by byte to
/// stdout and stderr in turn.
fn shown(output: &[u8]) -> String {
    let w = World::new();
    w.write("output", output);
    w.write(
        "split.py",
        "import os, time\nfor at, byte in enumerate(open('output', 'rb').read()):\n  os.write(1 + at % 2, bytes([byte])); time.sleep(0.0002)",
    );
    let whole = screen(&w, "$SAFE_CLI exec --read . -- cat output");
    assert_eq!(screen(&w, "$SAFE_CLI exec --read . -- python3 split.py"), whole);
    whole
}

#[test]
fn text_colours_modes_titles_links_and_queries_pass_unchanged() {
    let output = "plain Ý ✳ 😝\t\x07\x08\x1b[1;38:2::1:2:3mred\x1b[m\x1b(B\x1b[2J\x1b[3;4H\x1b7\x1b8\x1bM\x1b=\
        \x1b[?1049h\x1b[?1006;1000h\x1b[?2004l\x1b[?2026$p\x1b[2 q\x1b[>4;2m\x1b[>1u\x1b[<u\x1b[?u\
        \x1b[6n\x1b[c\x1b[>c\x1b[>q\x1b[18t\x1b[22;0;0t\x1b]0;✳ title\x07\x1b]11;?\x1b\\\
        \x1b]8;;https://example.test/\x1b\\link\x1b]8;;\x1b\\\x1b]9;4;1;50\x07\x1bP$qm\x1b\\end";
    assert_eq!(shown(output.as_bytes()), output);
}

#[test]
fn clipboard_transfer_passthrough_and_echoing_sequences_are_dropped() {
    let long = format!("\x1b]52;c;{}\x07", "QUFB\n".repeat(20));
    let dropped = [
        CLIPBOARD,
        &long,
        "\x1b]52;c;?\x1b\\",
        "\x1b]052;c;QQ==\x07",
        "\x1b]5\x002;c;QQ==\x07",
        "\x1b\x1b]52;c;QQ==\x07",
        "\x1b]5522;type=write\x1b\\",
        "\x1b]5113;ac=send\x1b\\",
        "\x1b]1337;File=name=eA==:QQ==\x07",
        "\x1b]50;?\x07",
        "\x1b]9;7;calc\x07",
        "\x1bPtmux;\x1b\x1b]52;c;QQ==\x07\x1b\\",
        "\x1b_Ga=T,t=f;L2V0Yw==\x1b\\",
        "\x1bP$qtyped\x1b\\",
        "\x1bP+q6c73\x1b\\",
        "\x1b[21t",
        "\x1b[5i",
        "\x1b[?2l",
        "\x1b%@",
        "\x1b G",
        "\x05",
        "\x18",
    ];
    assert_eq!(shown(dropped.join(".").as_bytes()), ".".repeat(dropped.len() - 1));
    assert_eq!(screen(&World::new(), &format!("printf '{CLIPBOARD}'")), CLIPBOARD);
}

#[test]
fn eight_bit_controls_become_text() {
    let output = b"\x9d52;c;QQ==\x9c \xc2\x9d52;c;QQ==\xc2\x9c \x1b]0;title\xc2\x9c\xc2\x9b21t";
    assert_eq!(shown(output), "?52;c;QQ==? ?52;c;QQ==? ??21t".replace('?', "\u{fffd}"));
}

#[test]
fn no_run_leaves_a_sequence_for_the_next_to_finish() {
    let line = r"$SAFE_CLI exec --read . -- printf 'a\033]'
        $SAFE_CLI exec --read . --max-stdout 3 -- printf 'b\033]0;title\007' 2>/dev/null
        $SAFE_CLI exec --read . -- printf '52;c;QQ=='";
    assert_eq!(screen(&World::new(), line), "ab52;c;QQ==");
}

#[test]
fn every_way_to_a_terminal_is_filtered() {
    let w = World::new();
    let print = format!("printf \"a{CLIPBOARD}b\"");
    for line in [
        format!("$SAFE_CLI exec --read . --keep-fd 3 -- sh -c '{print} >&3' 3>/dev/tty"),
        format!("$SAFE_CLI exec --read . -- sh -c '{print} >/dev/tty' >/dev/null 2>&1"),
        format!("$SAFE_CLI exec --read . -- sh -c '{print} >&2' </dev/null >/dev/null"),
    ] {
        assert_eq!(screen(&w, &line), "ab", "{line}");
    }
    let mut second = Terminal::start(&w, "read");
    screen(&w, &format!("$SAFE_CLI exec --read . -- {print} >{}", second.name.display()));
    assert_eq!(second.expect("b"), "a");
}

#[test]
fn output_to_a_pipe_or_a_file_is_not_filtered() {
    let w = World::new();
    let print = format!("$SAFE_CLI exec --read . -- printf '{CLIPBOARD}'");
    screen(&w, &format!("{print} >file; {print} | cat >>file"));
    assert_eq!(w.read("file"), CLIPBOARD.repeat(2));
}
