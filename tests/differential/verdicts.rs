//! The harness tells the verdicts apart. Each job here behaves in another way when it is confined.

use crate::job::{Job, Verdict};

/// The verdict on a script that runs `inside` in the sandbox and `outside` out of it.
fn verdict(outside: &str, inside: &str) -> Verdict {
    let script = format!("if [ -v CONFINED ]; then {inside}; else {outside}; fi");
    let set_up = "echo text > notes".into();
    Job { set_up, flags: "--write . --env CONFINED=1".into(), ..Job::new(&script) }.run().verdict
}

fn silent(what: &str) -> Verdict {
    Verdict::Different(format!("silently differs in {what}"))
}

#[test]
fn equal_runs_are_the_same_even_if_both_fail() {
    let script = "pwd; echo warning >&2; mv notes moved; exit 3";
    assert_eq!(verdict(script, script), Verdict::Same);
}

#[test]
fn each_kind_of_silent_difference_is_caught() {
    for (outside, inside, what) in [
        ("echo a", "echo b", "stdout"),
        ("true", "echo warning >&2", "stderr"),
        ("exit 1", "true", "the status"),
        ("true", "exit 1", "the status"),
        ("echo a > new", "echo b > new", "/mnt/home/project/new"),
        ("ln -s a new", "ln -s b new", "/mnt/home/project/new"),
        ("true", "mkdir new", "/mnt/home/project/new"),
        ("chmod +x notes", "true", "/mnt/home/project/notes"),
        ("cp notes ~", "true", "/mnt/home/notes"),
    ] {
        assert_eq!(verdict(outside, inside), silent(what), "{inside}");
    }
}

#[test]
fn a_failure_is_loud_only_if_it_harmed_nothing() {
    let fail = "echo refused >&2; exit 1";
    assert_eq!(verdict("mv notes moved", &format!("touch log; {fail}")), Verdict::FailedLoudly);
    assert_eq!(
        verdict("mv notes moved", &format!("rm notes; {fail}")),
        Verdict::Different("failed after changing /mnt/home/project/notes".into())
    );
}

#[test]
fn a_setting_that_the_sandbox_hides_is_caught() {
    let job = Job {
        host: "echo a4 > /etc/made-up.conf".into(),
        ..Job::new("cat /etc/made-up.conf 2> /dev/null || echo letter")
    };
    assert_eq!(job.run().verdict, silent("stdout"));
    let granted = Job { flags: "--write . --read /etc/made-up.conf".into(), ..job };
    assert_eq!(granted.run().verdict, Verdict::Same);
}

#[test]
fn what_the_host_does_afterwards_is_compared() {
    let job = Job {
        flags: "--write . --env NAME=inside".into(),
        calls_sandbox: true,
        ignore: vec!["project/name".into()],
        ..Job::new("sandbox sh -c 'echo ${NAME-outside} > name'")
    };
    assert_eq!(job.run().verdict, Verdict::Same);
    let checked = Job { afterwards: "cat name".into(), ..job };
    assert_eq!(checked.run().verdict, silent("what ran afterwards"));
}
