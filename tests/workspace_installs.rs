//! Real package managers and builds give in a workspace what they give outside.
//! `scripts/programs` installs them.

mod support;

use std::collections::BTreeSet;

use support::{Run, World, tools};

/// A project, and a twin of it that never meets the sandbox. Each step runs in both, and must leave
/// the same output and the same tree.
struct Twins {
    w: World,
    flags: String,
    search_path: String,
    /// A test of `find`, for the files whose contents have a time in them.
    volatile: &'static str,
}

impl Twins {
    /// Commits the project, with `ignored` as its `.gitignore`.
    fn new(w: World, ignored: &str, flags: &str, programs: &str, volatile: &'static str) -> Self {
        w.write(".gitignore", ignored);
        w.commit();
        w.host("cp -a . ../twin").ok();
        let search_path = format!("{}:/usr/bin:/bin", w.name(programs));
        Self { w, flags: flags.into(), search_path, volatile }
    }

    /// Runs the line in a workspace, and applies that.
    #[track_caller]
    fn inside(&self, line: &str, expected: &str) {
        let outside = self.unconfined("twin", line);
        assert_eq!(outside.0, expected, "outside: {line}");
        let flags = format!("--repo . --apply --timeout 300 {}", self.flags);
        let mut command =
            self.w.exec(&flags, &["bash", "-euo", "pipefail", "-c", &self.script(line)]);
        let inside = split(&command.env("PATH", &self.search_path).run().ok());
        assert_eq!(inside.0, expected, "inside: {line}");
        assert_same(&outside.1, &inside.1, &format!("inside: {line}"));
        assert_same(&outside.1, &self.unconfined("project", ":").1, &format!("applied: {line}"));
    }

    /// Runs the line outside the sandbox, on what the applies have left.
    #[track_caller]
    fn on_host(&self, line: &str, expected: &str) {
        let [twin, project] = ["twin", "project"].map(|name| self.unconfined(name, line));
        assert_eq!([&twin.0, &project.0], [expected; 2], "{line}");
        assert_same(&twin.1, &project.1, &format!("on the host: {line}"));
    }

    /// Checks that the next workspace will overlay the directory, where the host can.
    #[track_caller]
    fn assert_large(&self, directory: &str) {
        let count = |line: String| self.w.host(&line).ok().parse::<u64>().unwrap();
        let entries = count(format!("find {directory} | wc -l"));
        let kib = count(format!("du -skl --apparent-size {directory} | cut -f1"));
        assert!(entries > 200 || kib > 4096, "{directory}: {entries} entries, {kib} KiB");
    }

    /// As the same user, with no network. Tools write their directory's path into their files, so
    /// the twin is mounted at the project's.
    #[track_caller]
    fn unconfined(&self, directory: &str, line: &str) -> (String, BTreeSet<String>) {
        let (uid, gid) = (nix::unistd::geteuid(), nix::unistd::getegid());
        let mount = if directory == "twin" { "mount --bind ../twin .;" } else { "" };
        let enter = format!(
            "{mount} cd \"$PWD\"; exec unshare --map-user={uid} --map-group={gid} bash -euo pipefail -c \"$0\""
        );
        let mut command = self.w.command("unshare");
        command.args(["-rnm", "sh", "-ec", &enter, &self.script(line)]);
        split(&command.env("PATH", &self.search_path).run().ok())
    }

    /// The line, and then a listing with each path's type, mode, target and checksum.
    fn script(&self, line: &str) -> String {
        let all = "find . -mindepth 1 -path ./.git -prune -o";
        format!(
            "{line}\necho {SEPARATOR}\n{all} -printf '%p %y %m %l\\n'\n{all} -type f ! \\( {} \\) -exec cksum {{}} +",
            self.volatile
        )
    }
}

const SEPARATOR: &str = "==tree==";

fn split(output: &str) -> (String, BTreeSet<String>) {
    let (said, tree) = output.split_once(SEPARATOR).unwrap();
    (said.trim_end().into(), tree.lines().map(String::from).collect())
}

#[track_caller]
fn assert_same(outside: &BTreeSet<String>, ours: &BTreeSet<String>, when: &str) {
    let missing: Vec<_> = outside.difference(ours).take(20).collect();
    let extra: Vec<_> = ours.difference(outside).take(20).collect();
    assert!(
        missing.is_empty() && extra.is_empty(),
        "{when}\nmissing: {missing:#?}\nextra: {extra:#?}"
    );
}

/// Makes `../packages/NAME-VERSION.tgz`. Each version has files that the other lacks.
fn node_package(w: &World, name: &str, version: usize, files: usize) {
    let top = format!("../sources/{name}-{version}");
    let manifest = format!(
        r#"{{"name": "{name}", "version": "{version}.0.0", "bin": {{"{name}": "cli.js"}}}}"#
    );
    w.write(&format!("{top}/package/package.json"), manifest);
    w.write(&format!("{top}/package/index.js"), format!("module.exports = '{name} {version}';\n"));
    w.write(&format!("{top}/package/cli.js"), "#!/usr/bin/env node\nconsole.log(require('./'));\n");
    for index in version * 20..version * 20 + files {
        let path = format!("{top}/package/lib/{}/{index}.js", index / 10);
        w.write(&path, format!("module.exports = {index};\n"));
    }
    let archive = format!("../packages/{name}-{version}.tgz");
    w.host(&format!("mkdir -p ../packages; tar czf {archive} -C {top} package")).ok();
}

fn node_project() -> World {
    let w = World::new();
    for (name, version, files) in [("large", 1, 250), ("large", 2, 250), ("small", 1, 3)] {
        node_package(&w, name, version, files);
    }
    w.write("package.json", r#"{"name": "app", "scripts": {"build": "node build.js"}}"#);
    let build = "const fs = require('fs');\nfs.mkdirSync('dist', {recursive: true});\n\
        fs.writeFileSync('dist/out', 'built with ' + require('large') + '\\n');\n";
    w.write("build.js", build);
    w
}

/// npm and pnpm take the same subcommands, but for the install from a lock file.
fn install_node_packages(twins: &Twins, tool: &str, from_lock_file: &str) {
    let build = format!("{tool} run build >&2; cat dist/out; ls node_modules/.bin");
    twins.inside(
        &format!("{tool} add ../packages/large-1.tgz ../packages/small-1.tgz >&2; {build}"),
        "built with large 1\nlarge\nsmall",
    );
    twins.on_host(&format!("{tool} install >&2; node_modules/.bin/small"), "small 1");
    twins.assert_large("node_modules");
    twins.inside(
        &format!("{tool} add ../packages/large-2.tgz >&2; {tool} remove small >&2; {build}"),
        "built with large 2\nlarge",
    );
    twins
        .on_host(&format!("{tool} ls >&2; {tool} install >&2; node_modules/.bin/large"), "large 2");
    twins.inside(
        &format!("rm -r node_modules dist; {tool} {from_lock_file} >&2; {build}"),
        "built with large 2\nlarge",
    );
    twins.on_host(
        &format!(
            "{tool} add ../packages/small-1.tgz >&2; sed -i s/built/rebuilt/ build.js; {build}"
        ),
        "rebuilt with large 2\nlarge\nsmall",
    );
}

#[test]
fn npm() {
    let w = node_project();
    w.write(".npmrc", "offline=true\naudit=false\nfund=false\nupdate-notifier=false\n");
    let flags = "--policy node --read ../packages";
    let twins = Twins::new(w, "node_modules\ndist\n", flags, "~/bin", "-false");
    install_node_packages(&twins, "npm", "ci");
    // This one empties node_modules itself, and keeps the directory.
    twins.inside("npm ci >&2; node_modules/.bin/small", "small 1");
}

#[test]
fn pnpm() {
    let w = node_project();
    // `node_modules` names its store, so the sandbox must have the host's.
    w.write(".npmrc", "offline=true\nupdate-notifier=false\nstore-dir=../store\n");
    w.host("mkdir ../store").ok();
    let programs = tools("pnpm/node_modules/.bin");
    let flags = "--policy node --read ../packages --write ../store";
    let twins = Twins::new(
        w,
        "node_modules\ndist\n",
        flags,
        programs.to_str().unwrap(),
        "-name .modules.yaml",
    );
    install_node_packages(&twins, "pnpm", "install --frozen-lockfile");
}

/// Writes a wheel with a script. Each version has modules that the other lacks.
const MAKE_WHEEL: &str = r#"
import sys, zipfile
name, version = sys.argv[1], int(sys.argv[2])
info = f"{name}-{version}.dist-info"
files = {f"{name}/part{index}.py": f"N = {index}\n" for index in range(version * 5, version * 5 + 10)}
files[f"{name}/__init__.py"] = f"def main():\n    print('{name} {version}')\n"
files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{name} = {name}:main\n"
files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
with zipfile.ZipFile(f"../packages/{name}-{version}-py3-none-any.whl", "w") as wheel:
    for path, text in files.items():
        wheel.writestr(path, text)
"#;

#[test]
fn pip() {
    let w = World::new();
    w.host("mkdir ../packages").ok();
    for wheel in [["one", "1"], ["one", "2"], ["two", "1"]] {
        w.command(support::PYTHON).args(["-c", MAKE_WHEEL]).args(wheel).run().ok();
    }
    w.write("app.py", "import one\nprint('app')\none.main()\n");
    let flags = "--policy python --read ../packages";
    let twins = Twins::new(w, ".venv\n__pycache__\n", flags, "~/bin", "-name '*.pyc'");
    let install = ".venv/bin/pip install -q --no-index --find-links ../packages";
    let show = ".venv/bin/pip freeze; .venv/bin/python -c 'import app'";

    twins.inside(
        &format!("python3 -m venv .venv; {install} one==1 two; {show}"),
        "one==1\ntwo==1\napp\none 1",
    );
    twins.on_host(".venv/bin/pip check >&2; .venv/bin/two", "two 1");
    twins.assert_large(".venv");
    // pip renames each package's directory before it replaces or removes it.
    twins.inside(
        &format!("{install} --upgrade one; .venv/bin/pip uninstall -qy two; {show}"),
        "one==2\napp\none 2",
    );
    twins.on_host(".venv/bin/pip check >&2; .venv/bin/one", "one 2");
    twins.inside(
        &format!("python3 -m venv --clear .venv; {install} one==1; {show}"),
        "one==1\napp\none 1",
    );
    twins.on_host(
        &format!("{install} --upgrade one; sed -i s/app/edited/ app.py; {show}"),
        "one==2\nedited\none 2",
    );
}

#[test]
fn cargo() {
    let w = World::new();
    w.link("~/.rustup", tools("rust/rustup"));
    w.copy(tools("rust/proxy").to_str().unwrap(), "~/.cargo/bin/rustup");
    for name in ["cargo", "rustc"] {
        w.link(&format!("~/.cargo/bin/{name}"), "rustup");
    }
    let package = |name: &str, version: u8| {
        format!("[package]\nname = \"{name}\"\nversion = \"{version}.0.0\"\nedition = \"2021\"\n")
    };
    for (name, version) in [("one", 1), ("one", 2), ("two", 1)] {
        let top = format!("crates/{name}-{version}");
        w.write(&format!("{top}/Cargo.toml"), package(name, version));
        w.write(
            &format!("{top}/src/lib.rs"),
            format!("pub const NAME: &str = \"{name} {version}\";\n"),
        );
    }
    // An incremental build names its directories at random.
    let rest = "[profile.dev]\nincremental = false\n[dependencies]\n\
        one = { path = \"crates/one-1\" }\ntwo = { path = \"crates/two-1\" }\n";
    w.write("Cargo.toml", package("app", 1) + rest);
    w.write("src/main.rs", "fn main() { println!(\"app with {}\", one::NAME); }\n");
    w.write("build.rs", "fn main() { println!(\"cargo:rerun-if-changed=build.rs\"); }\n");
    let volatile = "-path '*/.fingerprint/*' -o -name .rustc_info.json";
    let twins = Twins::new(w, "target\n", "--policy rust", "~/.cargo/bin", volatile);
    // It prints the crates that were compiled, so a needless or a missed rebuild shows.
    let build = "cargo build --offline 2>&1 | awk '{ print > \"/dev/stderr\" } /Compiling/ { print $2 }' | sort; target/debug/app";

    twins.inside(build, "app\none\ntwo\napp with one 1");
    twins.on_host(build, "app with one 1");
    twins.assert_large("target");
    twins.inside(build, "app with one 1");
    twins.inside(
        &format!("sed -i 's/one-1/one-2/; /^two/d' Cargo.toml; {build}"),
        "app\none\napp with one 2",
    );
    twins.on_host(build, "app with one 2");
    twins.inside(&format!("cargo clean -q; test ! -e target; {build}"), "app\none\napp with one 2");
    twins.on_host(build, "app with one 2");
    twins.on_host(&format!("sed -i s/app/edited/ src/main.rs; {build}"), "app\nedited with one 2");
    twins.inside(&format!("sed -i s/edited/again/ src/main.rs; {build}"), "app\nagain with one 2");
}
