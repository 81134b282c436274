//! On a terminal: alone, where it goes raw, and shared with a script or a pipeline.

use nix::sys::signal::Signal;

use crate::support::pty::Terminal;
use crate::support::{Run, World, eventually, signal};

/// safe-cli as a job of its own, and as a step of a script.
fn both_ways(flags: &str, line: &str, check: impl Fn(&World, Terminal)) {
    for wrapper in ["exec @", "trap : INT; @; exit $?"] {
        let w = World::new();
        w.write("line", line);
        let command = format!("$SAFE_CLI exec --write . {flags} -- bash line");
        check(&w, Terminal::start(&w, &wrapper.replace('@', &command)));
    }
}

#[test]
fn the_command_has_a_terminal_of_its_own() {
    both_ways(
        "",
        "test -t 0 -a -t 1 -a -t 2 && stty size && echo a > /dev/tty && echo b > /dev/stdout; stat -Lc %d /dev/stdin > device",
        |w, mut t| {
            assert_eq!((t.finish(), &*t.screen), (0, "24 80\r\na\r\nb\r\n"));
            assert_ne!(
                w.read("device").trim(),
                w.command("stat").args(["-c", "%d"]).arg(&t.name).run().ok()
            );
        },
    );
}

#[test]
fn lines_are_edited_echoed_once_and_ended_by_ctrl_d() {
    both_ways("", "echo ready; cat > typed", |w, mut t| {
        t.expect("ready\r\n");
        t.send("onx\x7fe\rtwo\r\x04");
        assert_eq!(
            (t.finish(), &*w.read("typed"), t.screen.matches("two").count()),
            (0, "one\ntwo\n", 1)
        );
    });
}

#[test]
fn a_password_is_not_echoed_and_single_keys_arrive() {
    both_ways(
        "",
        "read -sp 'password: ' word; read -n1 -p 'key: ' key; echo \"[${#word} $key]\"",
        |_, mut t| {
            t.expect("password: ");
            t.send("hidden\r");
            assert_eq!(t.expect("key: "), "");
            t.send("k");
            t.expect("[6 k]");
            assert!(t.finish() == 0 && t.is_as_it_was());
        },
    );
}

#[test]
fn resize_and_ctrl_c_reach_the_command() {
    both_ways(
        "",
        "trap 'stty size' WINCH; trap 'echo caught; exit 3' INT; echo ready; while :; do sleep 0.05; done",
        |w, mut t| {
            t.expect("ready");
            w.command("stty").arg("-F").arg(&t.name).args(["rows", "50"]).run().ok();
            t.expect("50 80");
            t.send("\x03");
            t.expect("caught");
            assert!(t.finish() == 3 && t.is_as_it_was());
        },
    );
}

#[test]
fn the_terminal_is_restored_on_every_ending() {
    for (flags, ending, code) in [
        ("", "exit 5", 5),
        ("", "kill -KILL $$", 137),
        ("--timeout 2", "sleep 600", 124),
        ("--max-stdout 1K", "yes", 123),
    ] {
        both_ways(flags, &format!("stty raw -echo; echo ready; read -n1; {ending}"), |_, mut t| {
            t.expect("ready");
            assert!(!t.is_as_it_was());
            t.send("k");
            assert!(t.finish() == code && t.is_as_it_was(), "{ending}");
        });
    }
}

#[test]
fn the_terminal_is_restored_when_the_launcher_is_killed() {
    for sent in [Signal::SIGTERM, Signal::SIGKILL] {
        let w = World::new();
        let mut t = Terminal::start(
            &w,
            &format!("exec $SAFE_CLI exec -- sh -c 'echo ready; sleep 600; :' {}", w.marker()),
        );
        t.expect("ready");
        assert!(!t.is_as_it_was());
        signal(&t.child, sent);
        t.finish();
        eventually("it is restored, and all are dead", || t.is_as_it_was() && w.survivors() == 0);
    }
}

#[test]
fn ctrl_z_stops_the_job_and_fg_resumes_it() {
    for job in ["@", "@ | cat", "sh -c \"@; true\""] {
        let w = World::new();
        w.write("line", "echo ready; read word; echo \"got $word\"");
        let mut t = Terminal::start(&w, "exec bash --norc -i");
        t.send(&format!("{}\r", job.replace('@', "$SAFE_CLI exec --read . -- bash line")));
        t.expect("ready");
        t.send("\x1a");
        t.expect("Stopped");
        // An `sh` stops at once, so bash can say that before `safe-cli` has stopped.
        t.send("until ps -o stat=,comm= | grep -q '^T.*safe'; do :; done; echo $((6*7))nd\r");
        t.expect("42nd");
        t.send("fg\r");
        t.expect("bash line");
        t.send("word\r");
        t.expect("got word");
    }
}

#[test]
fn a_shell_inside_has_job_control() {
    let w = World::new();
    let mut t = Terminal::start(&w, "exec $SAFE_CLI exec --env 'PS1=inner> ' -- bash --norc -i");
    assert!(!t.expect("inner> ").contains("job control"));
    t.send("sh -c 'echo re\"\"ady; exec sleep 600'\r");
    t.expect("ready");
    t.send("\x1a");
    t.expect("Stopped");
    t.send("kill -KILL %1; wait; exit 9\r");
    t.expect("exit");
    t.send("exit 9\r");
    assert_eq!(t.finish(), 9);
}

#[test]
fn a_background_job_leaves_the_terminal_alone() {
    let w = World::new();
    let mut t = Terminal::start(
        &w,
        "set -m; $SAFE_CLI exec --write . -- sh -c 'stty raw; echo ready; sleep 600' & read word; echo got $word; kill %1; wait",
    );
    t.expect("ready");
    assert!(t.is_as_it_was());
    t.send("word\r");
    t.expect("got word");
}

#[test]
fn a_pager_after_it_and_a_reader_before_it_keep_the_keyboard() {
    let w = World::new();
    let mut t = Terminal::start(&w, "$SAFE_CLI exec -- seq 1000000 | less");
    t.expect("23");
    t.send(" ");
    t.expect("46");
    t.send("q");
    assert!(t.finish() == 0 && t.is_as_it_was());

    let mut t = Terminal::start(&w, "cat | $SAFE_CLI exec -- sh -c 'echo ready; wc -l'");
    t.expect("ready");
    t.send("a\rb\rc\r\x04");
    t.expect("3");
}

#[test]
fn redirected_output_stays_exact_on_a_terminal() {
    let w = World::new();
    let mut t =
        Terminal::start(&w, "$SAFE_CLI exec --read . -- sh -c 'echo out; echo err >&2' > file");
    assert_eq!((t.finish(), &*w.read("file"), &*t.screen), (0, "out\n", "err\r\n"));
}

#[test]
fn the_command_cannot_type_into_the_users_terminal() {
    let w = World::new();
    w.write("push.py", "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b'x')");
    let mut t = Terminal::start(
        &w,
        "$SAFE_CLI exec --read . -- python3 push.py; read -t 0.2 -n1 key; echo \"[$key]\"",
    );
    t.expect("not permitted");
    t.expect("[]");
}

#[test]
fn a_person_is_told_which_flag_grants_the_directory() {
    let w = World::new();
    let mut t = Terminal::start(&w, "$SAFE_CLI exec -- touch result");
    t.expect("--write .");
    let mut t = Terminal::start(&w, "$SAFE_CLI exec --write . -- touch result");
    assert_eq!((t.finish(), &*t.screen), (0, ""));
}

#[test]
fn ctrl_c_ends_the_calling_loop() {
    let w = World::new();
    let turn = "for i in 1 2; do $SAFE_CLI exec -- sh -c \"echo re\\ady; exec sleep 600\"; done";
    for line in [turn.to_owned(), format!("bash -c '{turn}'")] {
        let mut t = Terminal::start(&w, "exec env --default-signal 'PS1=outer> ' bash --norc -i");
        t.send(&format!("{line}\r"));
        t.expect("ready");
        t.send("\x03");
        t.expect("outer> ");
        t.send("echo status $?\r");
        t.expect("status 130");
    }
}

#[test]
fn a_prompt_on_dev_tty_works_when_the_input_is_elsewhere() {
    let w = World::new();
    for wrapper in ["echo | @", "@ < /dev/tty", "@ < /dev/tty > /dev/null 2>&1"] {
        let command = "$SAFE_CLI exec -- sh -c 'echo sure? > /dev/tty; read a < /dev/tty; echo got $a > /dev/tty'";
        let mut t = Terminal::start(&w, &wrapper.replace('@', command));
        t.expect("sure?");
        t.send("yes\r");
        t.expect("got yes");
    }
}

#[test]
fn a_line_typed_ahead_of_a_quick_command_is_left_for_the_script() {
    let w = World::new();
    let mut t = Terminal::start(&w, "read a; $SAFE_CLI exec -- true; read b; echo got $b");
    t.send("one\rtwo\r");
    t.expect("got two");
}

#[test]
fn runs_that_share_a_terminal_undo_only_their_own_changes() {
    let w = World::new();
    let run = |modes, mine, theirs| {
        format!(
            "$SAFE_CLI exec --write . -- sh -c 'stty {modes} < /dev/tty; sleep 0.2; touch {mine}; until test -e {theirs}; do sleep 0.01; done'"
        )
    };
    let line = format!(
        "{{ {}; touch gone; }} & until test -e a; do sleep 0.01; done; {}; wait",
        run("-echo", "a", "b"),
        run("-icanon", "b", "gone")
    );
    let mut t = Terminal::start(&w, &line);
    assert!(t.finish() == 0 && t.is_as_it_was());
}
