//! `--explain-denials`. `tests/programs_denials.rs` has the cases that need more programs.

use crate::support::mend::{Job, mend, suggestion};
use crate::support::{Run, SECRET, World};

/// Runs `line`, and returns the report's fixes for calls and for the paths of this world.
fn fixes(w: &World, flags: &str, line: &str) -> Vec<String> {
    let ran = w.sh(&format!("--explain-denials --report ../report {flags}"), line);
    let report = w.json("../report");
    assert_eq!(report["denials_observed"], true);
    let ours = |denial: &&serde_json::Value| {
        denial["path"].as_str().is_none_or(|path| path.starts_with(w.root.to_str().unwrap()))
    };
    let fixes = report["denials"]
        .as_array()
        .unwrap()
        .iter()
        .filter(ours)
        .map(|denial| denial["fix"].as_str().unwrap().to_owned());
    fixes.inspect(|fix| assert!(ran.err.contains(fix), "{ran:?}")).collect()
}

#[test]
fn one_line_covers_every_step_that_failed() {
    let w = World::new();
    w.write("../outside/it's here", "quoted ");
    w.write("../out/.keep", "");
    let line = "cat \"../outside/it's here\"; echo > ../out/new; cat ../outside/secret";
    w.write("../line", line);
    assert_eq!(
        mend(&w, "", "bash -c \"$(cat ../line)\"", &format!("quoted {SECRET}")),
        r"--read 'ROOT/outside/it'\''s here' --read ROOT/outside/secret --write ROOT/out"
    );
    assert!(w.exists("../out/new"));
}

#[test]
fn the_line_comes_last_and_the_report_has_its_words() {
    let w = World::new();
    let ran = w.sh("--explain-denials --report ../report", "cat ../outside/secret");
    let secret = w.name("../outside/secret");
    assert!(ran.err.ends_with(&format!("run it again with: --read {secret}\n")), "{ran:?}");
    assert_eq!(w.json("../report")["suggested_flags"], serde_json::json!(["--read", secret]));
}

#[test]
fn the_project_stands_for_its_first_file() {
    let w = World::new();
    w.write("main.py", "import helper");
    w.write("helper.py", "print(open('data/n').read())");
    w.write("data/n", "42");
    assert_eq!(mend(&w, "", "python3 main.py", "42"), "--read .");
    assert_eq!(mend(&w, "", "ls", "data\nhelper.py\nmain.py"), "--read .");
    assert_eq!(mend(&w, "--read .", "touch data/new", ""), "--write ROOT/project/data");
    w.write("a.c", "int main(void) { return 0; }");
    assert_eq!(mend(&w, "", "gcc a.c", ""), "--write .");
}

#[test]
fn a_program_that_stops_at_its_first_operand_gets_the_others() {
    let w = World::new();
    w.write("../in/a", "2\n");
    w.write("../in/b", "1\n");
    w.write("../out/.keep", "");
    assert_eq!(
        mend(&w, "", "sort ../in/a ../in/b -o ../out/sorted", ""),
        "--read ROOT/in/a --read ROOT/in/b --write ROOT/out"
    );
    assert_eq!(w.read("../out/sorted"), "1\n2\n");
    assert_eq!(mend(&w, "--read .", "sed -i s/2/3/ ../in/a", ""), "--write ROOT/in");

    // The preprocessor fails, and only the driver has the linker's options.
    w.write("../sdk/include/f.h", "int f(void);");
    w.compile("../sdk/lib/libf.so", "-shared", "int f(void) { return 0; }");
    w.write("a.c", "#include <f.h>\nint main(void) { return f(); }");
    assert_eq!(
        mend(&w, "--write .", "gcc -I../sdk/include a.c -L../sdk/lib -lf", ""),
        "--read ROOT/sdk/include --read ROOT/sdk/lib"
    );
}

#[test]
fn a_miss_in_the_private_home_is_the_users_file() {
    let w = World::new();
    w.write("~/dotfiles/toolrc", "linked");
    w.link("~/.toolrc", "dotfiles/toolrc");
    assert_eq!(mend(&w, "", "sh -c 'cat ~/.toolrc'", "linked"), "--read ~/.toolrc");
    w.write("~/.config/tool/main", "extra");
    w.write("~/.config/tool/extra", "included");
    let include = "sh -c 'cd ~/.config/tool && cat $(cat main)'";
    assert_eq!(mend(&w, "", include, "included"), "--read ~/.config/tool");
    w.write("~/.tool/log", "");
    assert_eq!(mend(&w, "", "sh -c 'echo x >> ~/.tool/log'", ""), "--write ~/.tool/log");
    assert_eq!(w.read("~/.tool/log"), "x\n");
}

#[test]
fn a_working_directory_with_another_path_inside_gets_the_hosts() {
    let w = World::new();
    let file = tempfile::Builder::new().prefix("safe-cli-").tempfile_in("/tmp").unwrap();
    let command = format!("cat {}", file.path().file_name().unwrap().display());
    let job = Job { before: "cd /tmp;", command: &command, ..Job::default() };
    assert_eq!(job.mend(&w, ""), format!("--read {}", file.path().display()));
}

#[test]
fn many_misses_become_their_directory_and_never_home() {
    let w = World::new();
    for number in 0..30 {
        w.write(&format!("~/data/set/{number}/part"), "x");
        w.write(&format!("~/file{number}"), "x");
    }
    let each = |name| format!("bash -c 'for n in {{0..9}}; do cat {name} || s=1; done; exit $s'");
    assert_eq!(mend(&w, "", &each("~/data/set/$n/part"), "xxxxxxxxxx"), "--read ~/data/set");
    let line = mend(&w, "", &each("~/file$n"), "xxxxxxxxxx");
    assert_eq!(line.matches("--read ~/file").count(), 10, "{line}");
    for directory in ["/var", "/etc", w.home.to_str().unwrap(), ".."] {
        let ran = w.exec("--read . --explain-denials", &["ls", directory]).run();
        assert!(suggestion(&ran).is_none() && ran.err.contains("grants much else"), "{ran:?}");
    }
}

#[test]
fn thousands_of_misses_are_one_flag_and_one_row() {
    let w = World::new();
    w.host("mkdir ~/set && cd ~/set && touch {1..3000} && realpath * > ../../project/list").ok();
    let ran = w.sh("--read . --explain-denials", "xargs -a list cat 2> /dev/null");
    assert_eq!(suggestion(&ran), Some(&*format!("--read {}", w.name("~/set"))));
    assert!(ran.err.contains("and 2999 more") && ran.err.lines().count() < 12, "{ran:?}");
}

#[test]
fn a_program_comes_with_its_interpreter_and_libraries() {
    let w = World::new();
    let library = |name: &str, flags: &str, source| {
        w.compile(&format!("../{name}/lib{name}.so"), &format!("-shared -fPIC {flags}"), source);
        format!("-L{0} -Wl,-rpath,{0} -l{name}", w.name(&format!("../{name}")))
    };
    let inner = library("inner", "", "int inner(void) { return 7; }");
    let outer = library("outer", &inner, "int inner(void); int outer(void) { return inner(); }");
    let main = "#include <stdio.h>\nint outer(void); int main(void) { printf(\"%d\", outer()); }";
    let interpreter = w.compile("../tools/interpreter", &outer, main);
    w.script("script", &format!("#!{}\n", interpreter.display()));
    assert_eq!(mend(&w, "--read .", "sh -c ./script", "7"), "--program ROOT/project/script");
    let load = "python3 -c 'import ctypes; print(ctypes.CDLL(\"../outer/libouter.so\").outer())'";
    assert_eq!(mend(&w, "--read .", load, "7"), "--read ROOT/inner --read ROOT/outer");
}

#[test]
fn a_name_on_path_gets_its_program_or_its_toolchains_policy() {
    let w = World::new();
    w.script("~/bin/mine", "#!/bin/sh\necho mine");
    w.script("~/bin/tac", "#!/bin/sh\necho my tac");
    let on_path = |before, command| Job { before, flags: "--read .", command };
    let before = "PATH=~/bin:$PATH";
    assert_eq!(on_path(before, "bash -c mine").mend(&w, "mine"), "--program mine");
    assert_eq!(on_path(before, "sh -c tac").mend(&w, "my tac"), "--program tac");

    w.host("python3 -m venv --without-pip ~/env && cd ~/env/lib/*/site-packages && echo 'print(1)' > one.py").ok();
    let import = on_path("PATH=~/env/bin:$PATH", "sh -c 'python3 -c \"import one\"'");
    assert_eq!(import.mend(&w, "1"), "--policy python");
    let by_path = format!("sh -c '{} -c \"import one\"'", w.name("~/env/bin/python"));
    assert_eq!(mend(&w, "--read .", &by_path, "1"), "--program ~/env/bin/python");
}

#[test]
fn code_comes_with_the_code_beside_it() {
    let w = World::new();
    w.write("../include/a.h", "#include \"b.h\"\n");
    w.write("../include/b.h", "#define STATUS 0\n");
    w.write("a.c", "#include \"../include/a.h\"\nint main(void) { return STATUS; }");
    assert_eq!(mend(&w, "--write .", "gcc a.c", ""), "--read ROOT/include");
}

#[test]
fn git_in_a_subdirectory_gets_its_repository() {
    let w = World::new();
    w.write("sub/file", "");
    w.commit();
    let job = Job { before: "cd sub;", flags: "--read .", command: "git log --format=%s" };
    assert_eq!(job.mend(&w, "First"), "--read ROOT/project");
}

#[test]
fn a_sanitizer_gets_the_debug_group() {
    let w = World::new();
    w.compile("checked", "-fsanitize=address", "int main(void) { return 0; }");
    assert_eq!(mend(&w, "--read .", "./checked", ""), "--allow-syscall @debug");
    let ran = w.exec("--read . --allow-syscall @debug --explain-denials", &["./checked"]).run();
    ran.says(1, &["cannot attach under --explain-denials"]);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_death_by_sigsys_is_explained() {
    let w = World::new();
    let source = r#"int main(void) { long r; __asm__ volatile("int $0x80" : "=a"(r) : "a"(20)); return r < 0; }"#;
    let program = w.compile("i386", "", source);
    // A kernel without the 32-bit ABI faults on the instruction, so the signal is raised by hand.
    let line = if w.command(program).run().code == 0 { "./i386" } else { "sh -c 'kill -SYS $$'" };
    w.sh("--read . --explain-denials", &format!("{line}; exit 1")).says(1, &["SIGSYS", "32-bit"]);
    w.sh("--read .", &format!("exec {line}")).says(159, &["SIGSYS", "32-bit"]);
}

#[test]
fn what_a_program_does_without_stays_out_of_the_line() {
    let w = World::new();
    w.write("~/.optional", "");
    let line = "sh -c 'test -e ~/.optional; test -e /etc/fstab; cat ../outside/secret'";
    assert_eq!(mend(&w, "", line, SECRET), "--read ROOT/outside/secret");
    let ran = w.sh("--explain-denials", "test -e ~/.optional; true");
    let is_listed = ran.err.contains("went on without") && ran.err.contains(".optional");
    assert!(is_listed && suggestion(&ran).is_none(), "{ran:?}");
    let ran = w.python("--read . --explain-denials", "raise SystemExit('a fault of its own')");
    assert!(suggestion(&ran).is_none(), "{ran:?}");
}

#[test]
fn secrets_and_what_the_host_runs_are_named_apart() {
    let w = World::new();
    let secrets = ["~/.ssh/id_ed25519", "~/.netrc", "~/.aws/credentials", "~/.config/tool/token"];
    for name in secrets.iter().chain(&["~/.config/tool/settings", "~/.bashrc"]) {
        w.write(name, "");
    }
    w.link("../outside/plain", w.path("~/.netrc"));
    let line = format!(
        "echo >> {}; cat ../outside/plain {} ~/.config/tool/settings",
        w.name("~/.bashrc"),
        secrets.join(" ")
    );
    let ran = w.sh("--explain-denials", &line);
    assert_eq!(suggestion(&ran), Some(&*format!("--read {}", w.name("~/.config/tool/settings"))));
    for name in secrets {
        assert!(ran.err.contains(&format!("{} can expose secrets", w.name(name))), "{ran:?}");
    }
    ran.says(1, &[".bashrc can change what runs outside"]);
}

#[test]
fn a_project_is_suggested_without_its_secrets() {
    let w = World::new();
    w.write("notes", "text");
    w.write("api/.env", SECRET);
    assert_eq!(mend(&w, "", "cat notes", "text"), "--read . --deny ROOT/project/api/.env");
    // The history now has the secret, so the planner would refuse that deny.
    w.commit();
    let ran = w.sh("--explain-denials", "cat notes");
    assert!(suggestion(&ran).is_none() && ran.err.contains("can expose secrets"), "{ran:?}");
}

#[test]
fn state_from_an_earlier_run_needs_a_kept_home() {
    let w = World::new();
    let (save, load) = ("echo saved > ~/.state", "cat ~/.state");
    w.sh("", save).ok();
    w.sh("--explain-denials", load).says(1, &["--home DIR"]);
    w.sh("--home ../kept", save).ok();
    assert_eq!(w.sh("--home ../kept", load).ok(), "saved");

    w.write("~/data/file", "the user's");
    let ran = w.sh("--home ../kept --explain-denials", "mkdir ~/data; cat ~/data/file");
    assert!(suggestion(&ran).is_none() && ran.err.contains("kept/data away"), "{ran:?}");
    w.host("rmdir ../kept/data").ok();
    let line = mend(&w, "--home ../kept", "sh -c 'cat ~/data/file'", "the user's");
    assert_eq!(line, "--read ~/data/file");
}

#[test]
fn it_names_the_rule_or_policy_line_where_no_flag_helps() {
    let w = World::new();
    w.write("key", SECRET);
    w.copy("/bin/true", "tool");
    let _service = std::os::unix::net::UnixListener::bind(w.path("service")).unwrap();
    assert_eq!(fixes(&w, "--read . --deny key", "cat key"), ["denied by --deny"]);
    assert_eq!(fixes(&w, "--read . --deny k*y", "cat key"), ["denied by --deny"]);
    assert_eq!(
        fixes(&w, "--read . --policy strict", "exec ./tool"),
        [format!(r#""filesystem": {{"execute": ["{}"]}}"#, w.name("tool"))]
    );
    assert!(fixes(&w, "--policy strict", "(true)")[0].starts_with("denied by built-in strict:"));
    assert_eq!(fixes(&w, "", "unshare -U true"), ["no grant can allow this"]);
    let connect = format!("python3 -Ic \"{}('service')\"", crate::isolation::CONNECT);
    assert_eq!(
        fixes(&w, "--allow-syscall @unix-sockets", &connect),
        [format!(r#""filesystem": {{"connect": ["{}"]}}"#, w.name("service"))]
    );
}

#[test]
fn observing_changes_neither_access_nor_the_ending() {
    let w = World::new();
    let ran = w.sh("--explain-denials", "cat ../outside/secret; exit 3");
    assert!(ran.code == 3 && ran.out.is_empty(), "{ran:?}");
    assert_eq!(w.sh("--explain-denials", "kill -TERM $$").code, 143);
    assert_eq!(w.sh("--explain-denials --timeout 0.5", "sleep 600 & kill -STOP $$").code, 124);
    let threads = "import os, threading; t = threading.Thread(target=os.execv, args=('/bin/echo', ['echo', 'ran'])); t.start(); t.join()";
    assert_eq!(w.python("--explain-denials", threads).ok(), "ran");
    w.exec("--explain-denials", &["true"]).run().says(0, &["no denied path"]);
}

#[test]
fn it_never_suggests_a_grant_that_would_be_refused() {
    let w = World::new();
    let ran =
        w.exec("--explain-denials", &["sh", "-c", "echo x > result"]).current_dir(&w.home).run();
    ran.says(2, &[&format!("create it, then --write {}", w.name("~/result"))]);
}
