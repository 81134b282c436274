//! Real programs behave in the sandbox as they do outside. `scripts/programs` installs them.

mod support;

use support::pty::Terminal;
use support::{Ran, Run, SECRET, World, net, tools};

/// Runs a shell line unconfined, as the same user, with a loopback and no other network.
fn outside(w: &World, path: &str, line: &str) -> Ran {
    let (uid, gid) = (nix::unistd::geteuid(), nix::unistd::getegid());
    let enter = format!(
        "/bin/ip link set lo up && exec unshare --map-user={uid} --map-group={gid} bash -euo pipefail -c \"$0\""
    );
    w.command("unshare")
        .args(["-rn", "sh", "-c", &enter, line])
        .env("PATH", search_path(w, path))
        .run()
}

fn search_path(w: &World, first: &str) -> String {
    if first.is_empty() {
        "/usr/bin:/bin".into()
    } else {
        format!("{}:/usr/bin:/bin", w.name(first))
    }
}

/// Sets two worlds up alike, runs `line` in the sandbox in one and outside in the other, and
/// checks that both print `expected`.
fn same(set_up: impl Fn(&World), path: &str, flags: &str, line: &str, expected: &str) {
    let [confined, free] = [World::new(), World::new()];
    set_up(&confined);
    set_up(&free);
    assert_eq!(outside(&free, path, line).ok(), expected, "outside");
    let mut inside = confined.exec(
        &format!("--write . --timeout 120 {flags}"),
        &["bash", "-euo", "pipefail", "-c", line],
    );
    assert_eq!(inside.env("PATH", search_path(&confined, path)).run().ok(), expected, "inside");
}

fn by_default(line: &str, expected: &str) {
    same(|_| {}, "", "", line, expected);
}

#[test]
fn bash_pipelines_and_the_usual_tools() {
    // `wc` keeps the pipe open as descriptor 3, so the pipeline ends only once `n` is written.
    by_default(
        "seq 100 | awk '$1 % 7 == 0' | sort -rn | tee >(wc -l 3>&1 > n) | sed -n 1p; diff <(echo 14) n; mkfifo p; echo x > p & cat p",
        "98\nx",
    );
    by_default(
        "mkdir d; seq 9 > d/f; ln -s f d/l; tar cJf t.xz d; cp -a d e; rm -r d; tar xf t.xz; rsync -a d/ r; find d e r -type l | xargs cat | wc -l",
        "27",
    );
    by_default(
        "flock l timeout 9 nice env xargs -P2 -n1 true <<< 'a b'; df . > /dev/null; free > /dev/null; date -ud @0 +%Y; echo é | iconv -f utf8 -t latin1 | wc -c",
        "1970\n2",
    );
}

#[test]
fn git() {
    let identity = |w: &World| {
        _ = w.write("~/.gitconfig", "[user]\nname = Test User\nemail = test@example.org\n")
    };
    let line = "git init -q -b main .; mkdir src; echo a > src/a; git add .; git commit -qm one; git checkout -qb side; git mv src lib; \
        git commit -qm two; git checkout -q main; echo b > b; git add b; git commit -qm three; git rebase -q main side; git gc -q; \
        git clone -q . copy; git -C copy fsck --no-dangling; git log --format='%an %s'";
    same(identity, "", "", line, "Test User two\nTest User three\nTest User one");
}

#[test]
fn make_with_gcc_and_cmake() {
    let sources = |w: &World| {
        w.write(
            "a.c",
            "#include <stdio.h>\nint b(void);\nint main(void) { printf(\"%d\\n\", b()); }\n",
        );
        w.write("b.cc", "#include <thread>\nextern \"C\" int b() { int n; std::thread([&] { n = 42; }).join(); return n; }\n");
        w.write("Makefile", "app: a.o b.o\n\tg++ -flto -o $(PWD)/$@ $^\n");
        w.write(
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.10)\nproject(p)\nadd_executable(app a.c b.cc)\n",
        );
    };
    same(
        sources,
        "",
        "",
        "make -s -j4; ./app; cmake -B build > log; cmake --build build > log; build/app",
        "42\n42",
    );
}

#[test]
fn gdb_with_the_debug_group() {
    let line = "echo 'int main(void) { return 7; }' | cc -g -x c -; gdb -batch -ex 'break main' -ex run -ex continue a.out 2>&1 | grep -o 'exited with code 07'";
    same(|_| {}, "", "--allow-syscall @debug", line, "exited with code 07");
}

fn rustup_under_home(w: &World) {
    w.link("~/.rustup", tools("rust/rustup"));
    w.copy(tools("rust/proxy").to_str().unwrap(), "~/.cargo/bin/rustup");
    for name in ["cargo", "rustc", "rustdoc"] {
        w.link(&format!("~/.cargo/bin/{name}"), "rustup");
    }
    w.write("~/.cargo/credentials.toml", format!("[registry]\ntoken = \"{SECRET}\"\n"));
    w.host(&format!(
        "cp -r {0}/cargo/registry ~/.cargo && cp -r {0}/crate/. .",
        tools("rust").display()
    ))
    .ok();
}

#[test]
fn an_offline_cargo_build_through_rustup_under_home() {
    same(
        rustup_under_home,
        "~/.cargo/bin",
        "--policy rust",
        "cargo run -q --offline; cargo test -q --offline > log",
        "42",
    );
    let w = World::new();
    rustup_under_home(&w);
    let run = |flags: &str, words: &[&str]| {
        w.exec(flags, words).env("PATH", search_path(&w, "~/.cargo/bin")).run()
    };
    let obvious = format!(
        "--write . --read {} --read {}",
        w.name("~/.cargo/bin"),
        w.name("~/.cargo/registry")
    );
    assert_eq!(run(&obvious, &["cargo", "run", "-q", "--offline"]).ok(), "42");
    let install = ["cargo", "install", "-q", "--path", "."];
    run("--policy rust --write .", &install).denied("Read-only");
    run("--policy rust --write .", &[&install[..], &["--root", "out"]].concat()).ok();
    assert_eq!(w.host("out/bin/sample").ok(), "42");
    run("--policy rust", &["cat", &w.name("~/.cargo/credentials.toml")]).denied("No such file");
}

#[test]
fn python_with_processes_sockets_and_a_new_virtual_environment() {
    let script = |w: &World| {
        let code = "import concurrent.futures as c, http.server as h, getpass, ssl, sqlite3, threading, urllib.request as u, zoneinfo\n\
            server = h.HTTPServer(('localhost', 0), h.SimpleHTTPRequestHandler)\n\
            threading.Thread(target=server.serve_forever, daemon=True).start()\n\
            print(u.urlopen(f'http://localhost:{server.server_port}/').status, sum(c.ProcessPoolExecutor().map(abs, [-1, -2])))\n\
            print(ssl.create_default_context().cert_store_stats()['x509'] > 0)";
        w.write("script.py", code);
    };
    same(
        script,
        "",
        "",
        "python3 -m venv env; env/bin/python script.py; env/bin/pip list 2> log | grep -c '^pip '",
        "200 3\nTrue\n1",
    );
}

/// A Python installed under home, as pyenv or uv would, and a tool in an environment made from it.
fn python_under_home(w: &World, options: &str) {
    let line = format!(
        "v=$(basename $(readlink -f /usr/bin/python3)); mkdir -p ~/py/bin ~/py/lib; cp /usr/bin/$v ~/py/bin; ln -s $v ~/py/bin/python3; \
         cp -rL /usr/lib/$v ~/py/lib 2> /dev/null; ~/py/bin/python3 -m venv --without-pip {options} ~/env; \
         echo 'import os, ssl; print(\"/py/lib/\" in os.__file__)' > $(echo ~/env/lib/*/site-packages)/tool.py"
    );
    w.host(&line).ok();
    w.script("~/env/bin/tool", &format!("#!{}\nimport tool\n", w.name("~/env/bin/python")));
    w.link("~/.local/bin/tool", w.path("~/env/bin/tool"));
}

#[test]
fn a_python_tool_installed_under_home_runs_with_no_grant_and_can_be_pinned() {
    for options in ["", "--copies"] {
        let w = World::new();
        python_under_home(&w, options);
        let digest = w.cli(&format!("pin {}", w.name("~/.local/bin/tool"))).run().ok();
        let tool = |flags: &str| {
            w.exec(flags, &["tool"]).env("PATH", search_path(&w, "~/.local/bin")).run()
        };
        for flags in ["", "--policy strict", &format!("--sha256 {}", &digest[..64])] {
            assert_eq!(tool(flags).ok(), "True", "{options} {flags}");
        }
        w.host("echo >> $(echo ~/env/lib/*/site-packages)/tool.py").ok();
        tool(&format!("--sha256 {}", &digest[..64])).refused(&["has changed"]);
    }
    same(
        |w| python_under_home(w, ""),
        "~/env/bin",
        "--policy python",
        "python -c 'import tool'",
        "True",
    );
}

#[test]
fn a_tool_from_pip_install_user_runs_with_no_grant() {
    let w = World::new();
    w.host("d=$(python3 -m site --user-site); mkdir -p $d; echo 'print(42)' > $d/tool.py").ok();
    let tool = w.script("~/.local/bin/tool", "#!/usr/bin/python3\nimport tool\n");
    assert_eq!(w.exec("", &[tool.to_str().unwrap()]).run().ok(), "42");
}

fn node_project(w: &World) {
    let code = "new WebAssembly.Memory({initial: 1}); require('os').networkInterfaces();\n\
        const server = require('http').createServer((_, reply) => reply.end('served')).listen(0, '127.0.0.1', async () => {\n\
          const text = await (await fetch(`http://127.0.0.1:${server.address().port}`)).text();\n\
          const child = require('child_process').execSync('echo child').toString().trim();\n\
          new (require('worker_threads').Worker)('', {eval: true}).on('exit', () => { console.log(text, child); process.exit(); });\n\
        });";
    w.write("index.js", code);
    w.write("package.json", r#"{"scripts": {"start": "node index.js"}}"#);
}

#[test]
fn node_and_npm() {
    same(node_project, "", "", "node index.js; npm start --silent", "served child\nserved child");
}

#[test]
fn node_installed_under_home() {
    let nvm = |w: &World| {
        node_project(w);
        let line = "p=~/.nvm/versions/node/v1; mkdir -p $p/bin $p/lib/node_modules; cp -L /usr/bin/node $p/bin; \
            cp -rL $(dirname $(readlink -f /usr/bin/npm))/.. $p/lib/node_modules/npm; ln -s ../lib/node_modules/npm/bin/npm-cli.js $p/bin/npm";
        w.host(line).ok();
    };
    let line = "npm start --silent; type -p node npm | grep -c nvm";
    same(nvm, "~/.nvm/versions/node/v1/bin", "--policy node", line, "served child\n2");
}

#[test]
fn java_from_the_system_and_from_home() {
    let source = |w: &World| {
        let body = "java.nio.file.Files.createTempFile(null, null); new java.net.ServerSocket(0); javax.net.ssl.SSLContext.getDefault(); \
            System.out.println(new String(new ProcessBuilder(\"echo\", \"-n\", \"child\").start().getInputStream().readAllBytes()));";
        w.write("Main.java", format!("class Main {{ public static void main(String[] all) throws Exception {{ {body} }} }}"));
    };
    same(source, "", "", "javac Main.java; java Main", "child");
    let w = World::new();
    source(&w);
    w.host("j=$(dirname $(readlink -f /usr/bin/javac))/..; mkdir ~/jdk; cp -rL $j/{bin,conf,lib,release} ~/jdk 2> /dev/null; true").ok();
    assert_eq!(w.exec("--read .", &[&w.name("~/jdk/bin/java"), "Main.java"]).run().ok(), "child");
}

#[test]
fn perl_ruby_sqlite_openssl_and_curl() {
    by_default(
        "perl -MFile::Temp -MIO::Socket::INET -e 'File::Temp->new; IO::Socket::INET->new(Listen => 1) or die; print 1'; ruby -rjson -e 'puts `echo 2`'",
        "12",
    );
    by_default(
        "sqlite3 db 'pragma journal_mode=wal; create table t(a); insert into t values(3); select * from t'",
        "wal\n3",
    );
    let line = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout k -out c 2> log; \
        openssl s_server -quiet -naccept 1 -www -key k -cert c -port 8443 & curl -s --retry 9 --retry-connrefused --cacert c -o page -w '%{http_code}' https://localhost:8443";
    by_default(line, "200");
}

#[test]
fn tmux_with_its_own_terminals_and_socket() {
    let line = "export SHELL=/bin/sh; tmux -S socket new -d 'tty > name; tmux -S socket wait -S done; sleep 9' \\; wait done \\; kill-server; grep -c /dev/pts name";
    same(|_| {}, "", "--allow-syscall @unix-sockets", line, "1");
}

#[test]
fn vim_on_a_terminal() {
    for wrapper in ["@", "sh -c \"@; true\""] {
        let w = World::new();
        let mut t = Terminal::start(&w, "exec env 'PS1=outer> ' bash --norc -i");
        t.send(&format!("{}\r", wrapper.replace('@', "$SAFE_CLI exec --write . -- vim note")));
        t.expect("[New]");
        t.send("ione\x1b:w\r");
        t.expect("written");
        t.send("\x1a");
        t.expect("Stopped");
        t.send("fg\r");
        t.expect("one");
        t.send("otwo\x1b:r !echo three\r:wq\r");
        t.expect("outer> ");
        t.send("exit\r");
        assert!(t.finish() == 0 && t.is_as_it_was());
        assert_eq!(w.read("note"), "one\ntwo\nthree\n");
    }
}

#[test]
fn claude_code_and_codex_print_their_versions_when_pinned() {
    let w = World::new();
    let arch = if cfg!(target_arch = "x86_64") { "x64" } else { "arm64" };
    let programs = [
        (format!("@anthropic-ai/claude-code-linux-{arch}/claude"), "2.1.358", "--policy strict"),
        (
            format!(
                "@openai/codex-linux-{arch}/vendor/{}-unknown-linux-musl/bin/codex",
                std::env::consts::ARCH
            ),
            "0.177.4",
            "--policy strict",
        ),
        (".bin/codex".into(), "0.177.4", "--policy node"),
    ];
    for (name, version, narrower) in programs {
        let program = tools("agents/node_modules").join(name).display().to_string();
        let digest = w.cli(&format!("pin {program}")).run().ok()[..64].to_owned();
        for policy in ["", narrower] {
            let printed =
                w.exec(&format!("{policy} --sha256 {digest}"), &[&program, "--version"]).run().ok();
            assert!(printed.contains(version), "{printed}");
        }
        w.exec(&format!("--sha256 {}", "0".repeat(64)), &[&program, "--version"])
            .run()
            .refused(&["has changed"]);
    }
}

/// Runs `line` against a mock site, directly and through a corporate proxy, and against a host that
/// is not allowed. `@` stands for the site's URL.
fn through_the_proxy(w: &World, line: &str, expected: &str) {
    let (tls, proxy) = (net::authority(w), net::corporate_proxy());
    let (log, _) = (net::site(w, 443, Some(&tls)), net::site(w, 80, None));
    let run = |url: &str, upstream: &str| {
        let flags = format!(
            "{} --allow-host good.test:80 --resolve other.test=127.0.0.1 --timeout 60 --report ../report",
            if upstream.is_empty() {
                net::GOOD
            } else {
                "--allow-host good.test --ca-cert ../ca.pem"
            }
        );
        w.exec(&flags, &["bash", "-c", &line.replace('@', url)]).env("HTTPS_PROXY", upstream).run()
    };
    assert_ne!(run("https://other.test", "").code, 0);
    assert_eq!(
        (&w.json("../report")["denials"][0]["host"], log.entries().len()),
        (&"other.test:443".into(), 0)
    );
    for (url, upstream) in
        [("https://good.test", ""), ("http://good.test", ""), ("https://good.test", net::CORPORATE)]
    {
        assert_eq!(proxy.entries().len(), 0);
        assert_eq!(run(url, upstream).ok(), expected, "{url}");
    }
    assert!(proxy.entries()[0].starts_with("CONNECT good.test:443"));
}

#[test]
fn nodes_fetch_uses_the_proxy_unaided() {
    net::isolated(|w| {
        w.write("../site/page", "hello");
        let code = "const own = require('http').createServer((_, reply) => reply.end(' own')).listen(8080, '127.0.0.1');\
            const get = async (url) => (await fetch(url)).text();\
            get('@/page').then(async (text) => { console.log(text + await get('http://127.0.0.1:8080')); process.exit(); })";
        through_the_proxy(w, &format!("node -e \"{code}\""), "hello own");
    });
}

#[test]
fn npm_uses_the_proxy_unaided() {
    net::isolated(|w| {
        w.write("../site/tool", r#"{"name": "tool", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": {"name": "tool", "version": "1.2.3"}}}"#);
        through_the_proxy(
            w,
            "npm view tool version --registry @ --fetch-retries 0 --no-update-notifier",
            "1.2.3",
        );
    });
}

#[test]
fn pip_python_curl_and_git_use_the_proxy_unaided() {
    net::isolated(|w| {
        w.write("../site/tool/index.html", r#"<a href="tool-1.2.3.tar.gz">tool-1.2.3.tar.gz</a>"#);
        w.host("git init -q --bare ../site/r && git -C ../site/r update-server-info").ok();
        let line = "set -e -o pipefail; curl -sf @/tool/ > /dev/null; git ls-remote @/r; python3 -c 'import urllib.request as u; u.urlopen(\"@/tool/\")'; \
            python3 -m pip index versions tool -i $(echo @ | sed 's/^http:.*/&:80/') --retries 0 --disable-pip-version-check --trusted-host good.test:80 2> /dev/null | sed -n 1p";
        through_the_proxy(w, line, "tool (1.2.3)");
    });
}

#[test]
fn each_toolchain_passes_under_its_learned_policy_and_a_canary_beside_it_stays_unreadable() {
    let jobs: [(&[&str], &str); 4] = [
        (&["git", "commit", "-qam", "Two"], ""),
        (&["python3", "main.py"], "42"),
        (&["node", "main.js"], "42"),
        (&["sh", "-c", "make -s && ./app"], "42"),
    ];
    for (command, expected) in jobs {
        let [learning, fresh] = [World::new(), World::new()];
        for w in [&learning, &fresh] {
            w.write("~/.gitconfig", "[user]\nname = Test User\nemail = test@example.org\n");
            w.write("data.json", "41");
            w.write("helper.py", "import json\nvalue = json.load(open('data.json'))");
            w.write("main.py", "import helper\nprint(helper.value)");
            w.write("main.js", "console.log(require('./data.json'))");
            w.write("src/a.c", "#include <stdio.h>\nint main(void) { printf(\"%d\\n\",\n#include \"../data.json\"\n); }");
            w.write("Makefile", "app: src/a.c\n\tcc -o $@ $^\n");
            w.host("git init -q . && git add . && git commit -qm One && echo 42 > data.json").ok();
            w.write("canary", SECRET);
        }
        let learned = learning.cli("policy learn --").args(command).run().ok();
        assert!(learned.lines().count() < 40, "{learned}");
        fresh.write("../learned.json", &learned);
        assert_eq!(
            fresh.exec("--policy ../learned.json", command).run().ok(),
            expected,
            "{learned}"
        );
        fresh
            .exec("--policy ../learned.json", &["cat", "canary", "../outside/secret"])
            .run()
            .denied("canary");
    }
}
