//! Real programs fail in the sandbox, and pass once the line from `--explain-denials` is pasted.
//! `scripts/programs` installs them.

mod support;

use support::World;
use support::mend::{Job, mend};

/// The flag for a policy that has the system's programs, and nobody's settings for them.
fn bare_policy(w: &World) -> String {
    let policy = r#"{"version": 1, "syscalls": {"allow": ["@basic", "@memory", "@io", "@files",
        "@events", "@time", "@signals", "@threads", "@process", "@jobs", "@sockets"]},
        "filesystem": {"private": ["/tmp", "~"], "write": ["/dev/null"], "execute": "granted",
        "read": ["/usr", "/bin", "/lib", {"path": "/lib64", "optional": true}]}}"#;
    format!("--policy {}", w.write("../bare.json", policy).display())
}

#[test]
fn fc_match_without_the_system_settings() {
    let w = World::new();
    let command = "sh -c 'test -z \"$(fc-match serif 2>&1 >/tmp/font)\" && cat /tmp/font'";
    let expected = w.host("fc-match serif").ok();
    let line = mend(&w, &bare_policy(&w), command, &expected);
    assert_eq!(line.trim_end_matches(" --read /var/cache/fontconfig"), "--read /etc/fonts");
}

#[test]
fn go_with_a_module_cache() {
    let w = World::new();
    let mut imports = String::new();
    for number in 0..12 {
        let (module, version) = (format!("example.test/m{number}"), "v1.0.0");
        let manifest = format!("module {module}\n");
        w.write(&format!("../source/{module}@{version}/go.mod"), &manifest);
        w.write(&format!("../source/{module}@{version}/m.go"), format!("package m{number}\n"));
        w.write(&format!("../proxy/{module}/@v/list"), version);
        w.write(&format!("../proxy/{module}/@v/{version}.mod"), &manifest);
        w.write(&format!("../proxy/{module}/@v/{version}.info"), r#"{"Version": "v1.0.0"}"#);
        let zip = format!(
            "import zipfile; z = zipfile.ZipFile('../proxy/{module}/@v/{version}.zip', 'w'); \
            [z.write('{module}@{version}/' + name) for name in ['go.mod', 'm.go']]; z.close()"
        );
        w.host(&format!("cd ../source && python3 -c \"{zip}\"")).ok();
        imports += &format!("import _ \"{module}\"\n");
    }
    w.write("go.mod", "module app\ngo 1.19\n");
    w.write("main.go", format!("package main\n{imports}func main() {{}}\n"));
    let fetch = "GOFLAGS=-modcacherw GOSUMDB=off GOPROXY=file://$(realpath ../proxy) unshare -rn go mod tidy";
    w.host(fetch).ok();
    assert_eq!(mend(&w, "--write .", "go build", ""), "--read ~/go/pkg/mod");
    assert!(w.exists("app"));
}

#[test]
fn make_with_an_include_above_the_project() {
    let w = World::new();
    w.write("../common.mk", "WORD = built\n");
    w.write("Makefile", "include ../common.mk\nout:\n\t@echo $(WORD) | tee out\n");
    assert_eq!(mend(&w, "--write .", "make", "built"), "--read ROOT/common.mk");
}

#[test]
fn make_in_an_ungranted_project() {
    let w = World::new();
    w.write("app.c", "int main(void) { return 0; }");
    w.write("Makefile", "app: app.c\n");
    assert_eq!(mend(&w, "", "make -s", ""), "--write .");
}

#[test]
fn git_with_a_global_ignore() {
    let w = World::new();
    w.write("file", "");
    w.commit();
    w.write("~/.config/git/ignore", "*.swp\n");
    w.write("file.swp", "");
    let policy = bare_policy(&w);
    let clean = "sh -c 'test -z \"$(git status --porcelain)\"'";
    let line = mend(&w, &format!("{policy} --read ."), clean, "");
    assert_eq!(line, "--read ~/.config/git");
}

#[test]
fn node_with_packages_above_the_project() {
    let w = World::new();
    w.write("../node_modules/a/index.js", "module.exports = require('b')");
    w.write("../node_modules/b/index.js", "module.exports = 42");
    let line = mend(&w, "--read .", "node -p 'require(\"a\")'", "42");
    assert_eq!(line, "--read ROOT/node_modules");
}

#[test]
fn ruby_with_a_library_elsewhere() {
    let w = World::new();
    w.write("../shared/lib/a.rb", "require_relative 'a/b'");
    w.write("../shared/lib/a/b.rb", "puts 42");
    w.write("main.rb", "require_relative '../shared/lib/a'");
    assert_eq!(mend(&w, "--read .", "ruby main.rb", "42"), "--read ROOT/shared/lib");
}

#[test]
fn perl_with_modules_at_home() {
    let w = World::new();
    w.write("~/perl5/lib/perl5/A.pm", "use B2; 1;");
    w.write("~/perl5/lib/perl5/B2.pm", "print 42; 1;");
    w.write("main.pl", "use lib \"$ENV{HOME}/perl5/lib/perl5\"; use A;");
    assert_eq!(mend(&w, "--read .", "perl main.pl", "42"), "--read ~/perl5");
}

#[test]
fn java_with_a_class_path_elsewhere() {
    let w = World::new();
    w.write("A.java", "class A { public static void main(String[] a) { System.out.print(42); } }");
    w.host("javac -d ~/classes A.java").ok();
    let command = format!("java -cp {} A", w.name("~/classes"));
    assert_eq!(mend(&w, "--read .", &command, "42"), "--read ~/classes");
}

#[test]
fn sqlite_with_a_database_elsewhere() {
    let w = World::new();
    w.host("mkdir ../data && sqlite3 ../data/app.db 'create table t(n)'").ok();
    let command = "sqlite3 ../data/app.db 'insert into t values(42); select * from t'";
    assert_eq!(
        mend(&w, "--read . --read ../data/app.db", command, "42"),
        "--write ROOT/data --write ROOT/data/app.db"
    );
    let command = "sqlite3 ../data/app.db 'select * from t'";
    assert_eq!(mend(&w, "--read .", command, "42"), "--read ROOT/data/app.db");
}

#[test]
fn cmake_with_a_build_directory_beside_the_project() {
    let w = World::new();
    w.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.10)\nproject(p NONE)\n");
    w.write("../build/.keep", "");
    let command = "sh -c 'cmake -S . -B ../build > /dev/null'";
    assert_eq!(mend(&w, "--read .", command, ""), "--write ROOT/build");
}

#[test]
fn gdb() {
    let w = World::new();
    let command = "sh -c 'gdb -batch -ex run /bin/true > /dev/null'";
    assert_eq!(mend(&w, "--read .", command, ""), "--allow-syscall @debug");
}

#[test]
fn tar_into_another_directory() {
    let w = World::new();
    w.write("file", "");
    w.write("~/backups/.keep", "");
    let job = Job { flags: "--read .", command: "tar czf ~/backups/p.tgz .", ..Job::default() };
    assert_eq!(job.mend(&w, ""), "--write ~/backups");
}
