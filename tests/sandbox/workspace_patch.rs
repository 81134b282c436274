//! A workspace's patch gives the command's files, whatever git converts on the way.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::{Ran, SECRET, World, finish};

const CHECKSUMS: &str = "find . -name .git -prune -o -type f -exec cksum {} + | sort";
const ROT13: &str = "git config --global filter.rot.clean 'tr a-z n-za-m'; git config --global filter.rot.smudge 'tr a-z n-za-m'";

/// A repository with all that `line` makes committed.
fn project(line: &str) -> World {
    let w = World::new();
    w.write("plain", "plain\n");
    w.commit();
    w.host(&format!("set -e; {line}; git add -A; git commit -q --allow-empty -m Second")).ok();
    w
}

fn run(w: &World, line: &str) -> Ran {
    w.sh("--policy git --repo . --patch ../out.patch", &format!("set -e; {line}"))
}

/// Returns the patch, once it has given the host the files that `line` left.
#[track_caller]
fn round_trip(w: &World, line: &str) -> String {
    let inside = run(w, &format!("{line}; {CHECKSUMS}")).ok();
    let patch = w.host("cat -v ../out.patch").ok();
    assert_eq!(w.host(&format!("git apply ../out.patch && {CHECKSUMS}")).ok(), inside, "{patch}");
    patch
}

#[test]
fn the_patch_is_the_one_that_git_writes() {
    for format in ["sha1", "sha256"] {
        let w = World::new();
        w.host(&format!("git init -q --object-format={format}; (echo 'fn main'; seq 40) > a; seq 50 90 > 'b c'; echo x > d; ln -s a e")).ok();
        w.commit();
        let line = "sed -i '9d;30s/$/x/' a; printf end >> a; mv 'b c' é; echo 91 >> é; chmod +x d; rm e; : > e";
        let patch = round_trip(&w, line);
        assert_eq!(patch, w.host("git add -A; git diff --cached --full-index | cat -v").ok());
    }
}

#[test]
fn a_large_file_is_written_in_the_binary_form_and_can_be_taken_back() {
    let w = project("seq 1300000 > large; head -c 300000 /dev/urandom > random");
    let before = w.host(CHECKSUMS).ok();
    let patch = round_trip(&w, "echo more >> large; head -c 600001 /dev/urandom > random");
    assert_eq!(patch.matches("GIT binary patch").count(), 2);
    assert_eq!(w.host(&format!("git apply -R ../out.patch; {CHECKSUMS}")).ok(), before);
}

#[test]
fn lfs_files_are_pointers_whose_objects_the_host_has() {
    let w = project(
        "git lfs install --skip-repo; git lfs track '*.bin'; for n in a b c d; do echo $n$n > $n.bin; done",
    );
    w.write("d.bin", "not committed\n");
    let patch = round_trip(
        &w,
        "echo edited | tee -a a.bin d.bin > new.bin; rm b.bin; mv c.bin c.txt; : > empty.bin",
    );
    assert!(patch.matches("+oid sha256:").count() == 3 && !patch.contains("edited"), "{patch}");
    round_trip(
        &w,
        "git lfs untrack '*.bin' >&2; git lfs track '*.txt' >&2; echo again | tee -a a.bin >> c.txt",
    );
}

#[test]
fn a_filtered_file_is_in_gits_terms() {
    let w = project(&format!(
        "{ROT13}; echo '*.rot filter=rot' > .gitattributes; mkdir d; for n in a b c; do echo old$n > d/$n.rot; done"
    ));
    let patch =
        round_trip(&w, "echo new >> d/a.rot; rm d/b.rot; mv d/c.rot c.txt; echo new > 'n\"ew.rot'");
    assert!(patch.contains(" byqn\n+arj\n"), "{patch}");
}

#[test]
fn a_filter_on_the_users_path_runs_and_what_it_drops_is_kept() {
    let w = project("git config filter.strip.clean strip-output");
    w.script("~/bin/strip-output", "#!/bin/sh\nsed /^output/d\n");
    w.write(".git/info/attributes", "plain filter=strip\n");
    w.write("plain", "plain\noutput 1\n");
    let line = "$SAFE_CLI exec --repo . --patch ../out.patch -- sh -c 'echo output 2 >> plain'";
    w.host(line).says(125, &["plain", "strip-output"]);
    w.host(&format!("PATH=~/bin:$PATH; {line} && git apply ../out.patch")).ok();
    assert_eq!(w.read("plain"), "plain\noutput 1\noutput 2\n");
}

#[test]
fn line_endings_and_encodings_survive() {
    let files = r"for n in crlf same; do seq 20 | sed 's/$/\r/' > $n; done; (printf 'x\r\n'; seq 20) > mixed";
    for setting in [
        "echo '* text=auto' > .gitattributes",
        "echo '* text' > .gitattributes",
        "git config --global core.autocrlf input",
    ] {
        let w = project(files);
        w.host(setting).ok();
        let patch =
            round_trip(&w, r"printf 'y\r\n' | tee -a crlf > new; echo z >> mixed; chmod +x same");
        assert!(patch.contains(" 20^M\n+y^M\n"), "{patch}");
    }
    for setting in ["echo 'crlf eol=crlf' > .gitattributes", "git config core.autocrlf true"] {
        let w = project(&format!("{setting}; {files}"));
        let patch = round_trip(&w, r"printf 'y\r\n' >> crlf");
        assert!(patch.ends_with(" 20\n+y"), "{patch}");
    }
    let w = project(
        r"echo 'wide working-tree-encoding=UTF-16LE' > .gitattributes; printf 'a\0\n\0' > wide",
    );
    assert!(round_trip(&w, r"printf 'b\0\n\0' >> wide").ends_with(" a\n+b"));
}

#[test]
fn git_expands_the_id_of_an_edited_file_anew() {
    let w = project("echo 'a ident' > .gitattributes; echo '$Id$' > a");
    w.host("rm a; git checkout -q a").ok();
    run(&w, "echo more >> a").ok();
    let id = w.host("git apply ../out.patch && git hash-object a").ok();
    assert_eq!(w.read("a"), format!("$Id: {id} $\nmore\n"));
}

#[test]
fn a_filter_sees_nothing_of_the_repository_and_fails_loudly() {
    let w = project("echo .env > .gitignore; echo '*.x filter=join' > .gitattributes");
    w.write(".env", SECRET);
    w.script("join", "#!/bin/sh\ncat\n");
    for command in [format!("cat {} -", w.name(".env")), "cat .env -".into(), "./join".into()] {
        w.host(&format!(
            "git config filter.join.clean '{command}'; echo x | git hash-object --stdin --path a.x"
        ))
        .ok();
        let ran = w.sh("--repo . --patch ../out.patch", "echo x > a.x; echo 'cat .env' >> join");
        ran.says(125, &["converting files such as a.x", "external filter"]);
        assert_eq!(w.host(&format!("grep -rl {SECRET} ~/.cache ../out.patch")).out, "");
    }
}

#[test]
fn a_file_that_git_would_write_differently_is_refused() {
    let w =
        project("git config filter.up.smudge 'tr a-z A-Z'; echo '*.up filter=up' > .gitattributes");
    run(&w, "echo lower > a.up").says(125, &["no patch can hold a.up"]);
    round_trip(&w, "echo UPPER > a.up");
}

/// The command appends to `file`, once the host has run `meanwhile`.
fn edit_beside(w: &World, file: &str, meanwhile: &str) -> Ran {
    let line = format!("echo; read; echo inside >> {file}");
    let mut command = w.exec("--policy git --repo . --patch ../out.patch", &["bash", "-c", &line]);
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    w.host(meanwhile).ok();
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    finish(child)
}

#[test]
fn old_contents_that_the_host_has_changed_come_from_the_files_own_repository() {
    // Git trusts its index for a file that is older than that.
    let w = project(&format!(
        "{ROT13}; echo '*.rot filter=rot' > .gitattributes; git init -q inner; seq 9 > inner/a; echo old > b.rot
        touch -d 2020-01-01 inner/a b.rot; git -C inner add a; git -C inner commit -qm Inner"
    ));
    edit_beside(&w, "inner/a", "sed -i 1d inner/a").ok();
    assert_eq!(w.host("git apply ../out.patch; sed -n '1p;$p' inner/a").ok(), "2\ninside");
    edit_beside(&w, "b.rot", "echo host > b.rot").ok();
    assert!(w.read("../out.patch").ends_with(" byq\n+vafvqr\n"));

    let forge = r#"cd inner; object() { echo .git/objects/${1:0:2}/${1:2}; }; echo host > a
        cp -f $(object $(git hash-object -w a)) $(object $(git rev-parse :a))"#;
    w.host("cd inner; touch -d 2020-01-01 a; git add a").ok();
    let message = "inner/a has changed on the host too, and there is no copy of what it was";
    edit_beside(&w, "inner/a", forge).says(125, &[message]);
}

#[cfg(feature = "test-hooks")]
#[test]
fn a_filter_runs_where_git_has_landlock_alone() {
    use crate::support::Run;

    let w = project(&format!("{ROT13}; echo 'a filter=rot' > .git/info/attributes"));
    let mut command = w.exec("--repo . --patch ../out.patch", &["sh", "-c", "echo new > a"]);
    command.env("SAFE_CLI_TEST_WITHOUT", "git-namespaces").env("SAFE_CLI_TEST_LANDLOCK_ABI", "2");
    command.run().ok();
    assert!(w.read("../out.patch").ends_with("+arj\n"));
}

#[test]
fn a_pattern_that_takes_exponential_time_does_not_hang_the_run() {
    for (file, end) in [(".gitignore", "b"), (".gitattributes", "b text")] {
        let w = World::new();
        w.write("a", "one\n");
        w.commit();
        let (deep, pattern) = ("d/".repeat(60), "**/".repeat(25));
        let line = format!(
            "mkdir -p {deep}; printf 'work\\r\\n' > {deep}f; echo '{pattern}{end}' > {file}"
        );
        // A git that matches such a pattern quickly succeeds.
        let ran = w.sh("--repo .", &line);
        if ran.code != 0 {
            ran.says(125, &["took too long to match"]);
        }
        assert_eq!(w.host("grep -rlx 'work.' ~/.cache | head -1 | wc -l").ok(), "1");
    }
}
