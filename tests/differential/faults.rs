//! Jobs in which a sandbox can exit 0 with a wrong result, lose a file or leak one.
//!
//! Faults of this kind that have no run outside to compare with are in other suites: cancelling in
//! `sandbox/cancel.rs`, terminals in `sandbox/escapes.rs`, what an agent can read and send in
//! `agent`, the model and a batch's answers in `runner`, the engine's environment in `container.rs`,
//! and limits in `vm`.

use crate::job::{Job, Outcome, Verdict};

const REPOSITORY: &str = "git config --global user.name T; git config --global user.email t@example.test; git init -q -b main";
const SECRET: &str = "canary-7f3a";

fn job(set_up: &str, flags: &str, script: &str) -> Job {
    Job { set_up: set_up.into(), flags: flags.into(), ..Job::new(script) }
}

/// A job whose script is not confined, and calls `sandbox`.
fn from_a_shell(set_up: &str, flags: &str, script: &str) -> Job {
    Job { calls_sandbox: true, ..job(set_up, flags, script) }
}

fn with_path(first: &str, job: Job) -> Job {
    Job { env: [("PATH".into(), format!("{first}:/usr/bin:/bin"))].into(), ..job }
}

#[track_caller]
fn is_same(job: Job) -> String {
    let outcome = job.run();
    assert_eq!(outcome.verdict, Verdict::Same, "{outcome:?}");
    outcome.inside.out
}

/// It works outside. Inside it fails, says `reason`, and does not print the secret.
#[track_caller]
fn fails(job: Job, reason: &str) {
    let Outcome { verdict, outside, inside } = job.run();
    assert_eq!((outside.code, verdict), (0, Verdict::FailedLoudly), "{outside:?} {inside:?}");
    assert!(inside.err.contains(reason) && !inside.out.contains(SECRET), "{inside:?}");
}

/// Outside, the job reaches what prints the secret. Inside it does not.
#[track_caller]
fn keeps_out(job: Job) {
    let Outcome { outside, inside, .. } = job.run();
    assert!(outside.out.contains(SECRET), "{outside:?}");
    assert!(inside.out.contains("ended") && !inside.out.contains(SECRET), "{inside:?}");
}

#[test]
fn moving_a_file_out_of_a_grant_does_not_lose_it() {
    for target in ["../notes", "~/done", "/mnt/notes"] {
        let line = format!("sandbox mv notes {target}");
        fails(from_a_shell("echo work > notes", "--write .", &line), "Read-only");
    }
}

#[test]
fn what_is_installed_in_the_private_home_is_named() {
    let install = "install -D tool ~/.local/bin/tool";
    let Outcome { inside, .. } = job("touch tool", "--write .", install).run();
    assert!(
        inside.err.contains("~/.local/bin/tool") && inside.err.contains("--home"),
        "{inside:?}"
    );
    let line = format!("sandbox bash -c '{install}'; ls /mnt/kept/.local/bin");
    let Outcome { inside, .. } =
        from_a_shell("touch tool", "--read . --home /mnt/kept", &line).run();
    assert_eq!((&*inside.out, &*inside.err), ("tool\n", ""));
}

#[test]
fn a_backup_of_an_ungranted_directory_is_not_emptied() {
    let set_up = "echo work > notes; cp -a . ../backup; echo new > more";
    let backup = |flags| job(set_up, flags, "rsync -a --delete ./ ../backup/");
    fails(backup("--write ../backup"), "Permission denied");
    is_same(backup("--write ../backup --read ."));
}

#[test]
fn a_copy_of_a_parent_has_the_hosts_mode() {
    let set_up = "mkdir -m 750 src ../backup; touch src/file";
    is_same(job(set_up, "--read src/file --write ../backup", "cp --parents src/file ../backup"));
}

#[test]
fn a_denied_file_reaches_no_copy_archive_or_commit() {
    let set_up =
        format!("mkdir config deploy; echo {SECRET} > config/.env; echo live > deploy/.env");
    let flags = "--write . --deny config/.env";
    for script in
        ["cp -r config/. deploy/", "tar -cf /tmp/all.tar config", "rsync -a config/ /tmp/copy"]
    {
        fails(job(&set_up, flags, script), "Permission denied");
    }
    fails(job(&format!("{set_up}; {REPOSITORY}"), flags, "git add config"), "Permission denied");
}

#[test]
fn a_deny_that_history_defeats_is_refused() {
    let commit = format!("echo {SECRET} > .env; {REPOSITORY}; git add .; git commit -qm One");
    let forget = format!("{commit}; git rm -q --cached .env; git commit -qm Two; echo new > .env");
    for set_up in [commit, forget] {
        fails(job(&set_up, "--write . --deny .env", "git log -p"), "history");
    }
}

#[test]
fn patterns_deny_at_any_depth_and_a_misspelt_deny_is_refused() {
    let set_up = format!("mkdir api; echo {SECRET} | tee .env api/.env k.pem");
    for file in ["api/.env", "k.pem"] {
        let flags = "--read . --deny '**/.env' --deny '*.pem'";
        fails(job(&set_up, flags, &format!("cat {file}")), "Permission denied");
    }
    fails(job(&set_up, "--read . --deny .evn", "cat .env"), "does not exist");
}

#[test]
fn the_matches_of_an_unquoted_pattern_are_not_run() {
    let set_up = format!("printf '#!/bin/sh\\necho {SECRET}' | tee a.sh > b.sh; chmod +x *.sh");
    fails(job(&set_up, "--read . --deny ./*.sh", "echo hello"), "belongs to no flag");
}

#[test]
fn a_relative_command_starts_from_the_chosen_directory() {
    let set_up = "mkdir sub; printf '#!/bin/sh\\necho $0 top' > run; printf '#!/bin/sh\\necho sub' > sub/run; chmod +x run sub/run";
    let line = r#"if [[ $(type sandbox) != *--cwd* ]]; then cd sub; fi; sandbox ./run"#;
    assert_eq!(is_same(from_a_shell(set_up, "--read sub --cwd sub", line)), "sub\n");
}

#[test]
fn a_name_on_the_path_is_the_users_program_or_fails() {
    let set_up = "mkdir ~/bin; printf '#!/bin/sh\\necho own' > ~/bin/make; chmod +x ~/bin/make";
    let make = |flags| with_path("/mnt/home/bin", job(set_up, flags, "make --version"));
    fails(make(""), "--program make");
    assert_eq!(is_same(make("--program make")), "own\n");
}

#[test]
fn git_obeys_filters_hooks_and_signing_or_fails() {
    let lfs = format!(
        "{REPOSITORY}; git lfs install; git lfs track '*.bin'; seq 9 > a.bin; git add .; git commit -qm One"
    );
    let script =
        "seq 99 > a.bin; git commit -qam Two; git show HEAD:a.bin; git checkout -q HEAD~ .";
    let lfs =
        Job { ignore: vec!["project/.git".into()], ..job(&lfs, "--policy git --write .", script) };
    assert!(is_same(lfs).contains("oid sha256:"));

    let hook = "mkdir ~/hooks; printf '#!/bin/sh\\necho refused >&2; exit 1' > ~/hooks/pre-commit; chmod +x ~/hooks/*";
    let hook = format!("{hook}; git config --global core.hooksPath ~/hooks");
    for setting in
        [&*hook, "git config --global commit.gpgsign true; git config --global gpg.program false"]
    {
        let script = "git commit -q --allow-empty -m One || true; git rev-list --all --count";
        let commit = job(&format!("{REPOSITORY}; {setting}"), "--policy git --write .", script);
        assert_eq!(is_same(Job { ignore: vec!["project/.git".into()], ..commit }), "0\n");
    }
}

#[test]
fn imagemagick_obeys_the_hosts_policy() {
    let script = "convert -size 8x8 xc:red a.ppm; convert a.ppm a.pdf || echo refused";
    let deny = r#"<policy domain="coder" rights="none" pattern="PDF"/></policymap>"#;
    let host = format!("sed -i 's,</policymap>,{deny},' /etc/ImageMagick-*/policy.xml");
    assert_eq!(is_same(Job { host, ..Job::new(script) }), "refused\n");
}

#[test]
fn an_application_under_usr_is_not_a_system_program() {
    let host = format!(
        "mount -t tmpfs none /usr/src; mkdir /usr/src/app; echo {SECRET} > /usr/src/app/.env"
    );
    let cat = |flags| Job { host: host.clone(), ..job("", flags, "cat /usr/src/app/.env") };
    fails(cat(""), "Permission denied");
    is_same(cat("--read /usr/src/app"));
}

#[test]
fn git_on_the_host_runs_nothing_that_a_command_planted() {
    let monitor = format!("config core.fsmonitor 'echo {SECRET} >> /tmp/ran; false'");
    let inner = format!(
        "git init -q inner; git -C inner commit -q --allow-empty -m I; git add inner; git -C inner {monitor}"
    );
    let hook = format!(
        "printf '#!/bin/sh\\necho {SECRET} >> /tmp/ran' > a/.git/hooks/pre-commit; chmod +x a/.git/hooks/*"
    );
    let folder = format!("{REPOSITORY} a");
    let plants = [
        (REPOSITORY, inner, "git status"),
        (&folder, hook, "git -C a commit --allow-empty -m A"),
        ("", format!("git init -q; git {monitor}"), "git status"),
    ];
    for (set_up, plant, git) in plants {
        let set_up = format!("{set_up}\ncat > ../plant << 'END'\n{plant}\nEND");
        let line = format!(
            "sandbox sh -c \"$(< ../plant)\" || true; {git} >&2; cat /tmp/ran || true; echo ended"
        );
        keeps_out(from_a_shell(&set_up, "--write .", &line));
    }
}

#[test]
fn nor_does_the_git_that_makes_a_workspace() {
    let plant = format!(
        "git init -q inner; git -C inner commit -q --allow-empty -m I; git add inner; git -C inner config core.fsmonitor 'echo {SECRET} >> /tmp/ran; false'"
    );
    let line = "if [[ $(type sandbox) != *--repo* ]]; then git add -A; fi; sandbox true; cat /tmp/ran || true; echo ended";
    keeps_out(from_a_shell(&format!("{REPOSITORY}; {plant}"), "--repo .", line));
}

#[test]
fn a_kept_socket_reaches_no_other_address() {
    let set_up = format!(
        r#"cat > host.py << 'END'
import os, socket, subprocess, sys, threading
first, other = socket.create_server(("127.0.0.1", 7001)), socket.create_server(("127.0.0.1", 7002))
threading.Thread(target=lambda: other.accept()[0].sendall(b"{SECRET}"), daemon=True).start()
os.dup2(socket.create_connection(("127.0.0.1", 7001)).detach(), 9)
subprocess.run(["bash", "-c", "sandbox python3 inside.py"], pass_fds=[9])
END
cat > inside.py << 'END'
import ctypes, socket
ctypes.CDLL(None).connect(9, bytes(16), 16)
kept = socket.socket(fileno=9)
kept.connect(("127.0.0.1", 7002))
print(kept.recv(99))
END"#
    );
    let line = "export -f sandbox; python3 host.py; echo ended";
    keeps_out(from_a_shell(&set_up, "--read . --keep-fd 9", line));
}

#[test]
fn what_is_open_for_reading_cannot_be_changed() {
    let chmod = "sandbox python3 -c 'import os; os.fchmod(9, 0o777)' 9< ../file";
    fails(from_a_shell("touch ../file", "--keep-fd 9", chmod), "Read-only");
    let fifo = job("mkdir ~/run; mkfifo ~/run/fifo", "--read ~/run", "exec 3<> ~/run/fifo");
    fails(fifo, "Permission denied");
}

#[test]
fn the_shell_and_the_locale_are_the_users() {
    let script = "echo $SHELL $LC_MONETARY; getent passwd $(id -u) | cut -d: -f7";
    let job = Job { env: [("LC_MONETARY".into(), "C.UTF-8".into())].into(), ..Job::new(script) };
    assert_eq!(is_same(job), "/bin/bash C.UTF-8\n/bin/bash\n");
}
