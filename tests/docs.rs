//! Runs every block of code in the README and the docs, and every file of `examples/`, with the real
//! CLIs and the mock. The user's own programs that the examples name are stand-ins.

mod support;

use std::fs;
use std::process::Command;

use support::vendor::Vendor;
use support::{Run, World, binary, net, tools};

const CI: &str = include_str!("../.ci/run");

const PROJECT: &str = r#"
git init -q -b main; git config user.name Test; git config user.email test@example.test
git config http.sslCAInfo ca.pem; cp ../ca.pem .; echo KEY=made-up > .env; echo .env > .gitignore; mkdir src ci
printf 'all:\n\ttouch made\ntest:\n\ttrue\n' > Makefile; echo 'Be brief.' > review.md
printf '[package]\nname = "sample"\nedition = "2021"\n' > Cargo.toml; touch src/lib.rs
echo '{"version": 1, "extends": ["default"]}' > ci/policy.json
printf '#!/bin/sh\ntrue\n' | tee script > tool
printf '#!/bin/sh\ncurl -fs -d {} -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/v1/messages\n' > agent
echo 'import subprocess; subprocess.run("./agent", check=True)' > ask.py
printf '{"id": 1, "prompt": "Name a prime."}\n' > prompts.jsonl
chmod +x script tool agent; git add .; git commit -qm First
git clone -q --bare . ../site/project; git -C ../site/project update-server-info
git remote add origin https://github.com/project; git update-ref refs/remotes/origin/main HEAD
echo more >> review.md
for cli in claude codex gemini; do safe-cli pin $cli; done"#;

const ASK: &str = r#"#!/usr/bin/python3
import json, os, sys, urllib.request as web
body = {"model": "m", "messages": [{"role": "user", "content": sys.stdin.read()}]}
key = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
web.urlopen(web.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode(), key)).read()
"#;

fn command(w: &World, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let places = [
        w.path("../bin"),
        tools("agents/node_modules/.bin"),
        tools("rust/rustup/toolchains/own/bin"),
    ];
    let mut command = w.command(program);
    command.env(
        "PATH",
        places.map(|place| format!("{}:", place.display())).concat() + "/usr/bin:/bin",
    );
    command.env("RUSTUP_HOME", tools("rust/rustup")).env("HTTPS_PROXY", net::CORPORATE);
    for (key, url, path) in [
        ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", ""),
        ("OPENAI_API_KEY", "OPENAI_BASE_URL", "/v1"),
        ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", ""),
    ] {
        command.env(key, "sk-made-up-4410b2c8").env(url, format!("http://127.0.0.1:8080{path}"));
    }
    command
}

fn in_a_project(test: impl FnOnce(&World)) {
    net::own_host(
        "\nmount -t tmpfs none /srv; mkdir /srv/assets /srv/cache; touch /srv/data",
        |w| {
            Vendor::start(8080, None);
            net::site(w, 443, Some(&net::authority(w)));
            net::corporate_proxy();
            net::http(5432, None, net::hello);
            w.link("../bin/safe-cli", binary());
            w.script("../bin/ask", ASK);
            w.script("../bin/psql", "#!/bin/sh\ncurl -fs $2:5432\n");
            command(w, "bash").args(["-ec", PROJECT]).run().ok();
            test(w);
        },
    );
}

fn run_block(w: &World, page: &str, language: &str, code: &str) {
    let shell = |code: &str| command(w, "bash").args(["-e", "-o", "pipefail", "-c", code]).run();
    let read_by = |name: &str, text: &str, line: &str| {
        w.write(name, text);
        shell(line).ok();
    };
    match (language, page) {
        ("sh", _) if code.starts_with("scripts/") => code.lines().for_each(|line| {
            assert!(CI.contains(line.split('#').next().unwrap().trim()), "CI does not run {line}");
        }),
        ("sh", _) => drop(shell(code).ok()),
        ("console", _) => {
            let (line, printed) = code.strip_prefix("$ ").unwrap().split_once('\n').unwrap();
            let ran = shell(line);
            assert_eq!(ran.out + &ran.err, printed);
        }
        ("python", _) => drop(command(w, tools("python/bin/python")).args(["-c", code]).run().ok()),
        ("rust", _) => {
            let indented: String = code
                .lines()
                .map(|line| format!("    {line}").trim_end().to_owned() + "\n")
                .collect();
            let holds = |file: fs::DirEntry| {
                fs::read_to_string(file.path()).is_ok_and(|text| text.contains(&indented))
            };
            assert!(
                fs::read_dir(tools("checkout/examples")).unwrap().flatten().any(holds),
                "not in examples/: {code}"
            );
        }
        ("json", "adapters") => read_by("ask.json", code, "safe-cli pin --adapter ask.json ask"),
        ("json", "config") => read_by(
            "config.json",
            &code.replace('…', &"0".repeat(64)),
            "safe-cli exec --config config.json true",
        ),
        ("json", _) if code.starts_with('{') => {
            read_by("policy.json", code, "safe-cli policy show policy.json")
        }
        ("json", _) => run_block(w, page, language, &format!("{{\"version\": 1, {code}}}")),
        _ => panic!("nothing runs this {language} block of {page}"),
    }
}

#[test]
fn every_block_runs() {
    in_a_project(|w| {
        let pages =
            fs::read_dir(tools("checkout/docs")).unwrap().map(|entry| entry.unwrap().path());
        let mut count = 0;
        for page in pages
            .chain([tools("checkout/README.md")])
            .filter(|page| page.extension() == Some("md".as_ref()))
        {
            for block in fs::read_to_string(&page).unwrap().split("```").skip(1).step_by(2) {
                let (language, code) = block.split_once('\n').unwrap();
                eprintln!("{}: {code}", page.display());
                run_block(w, page.file_stem().unwrap().to_str().unwrap(), language, code);
                count += 1;
            }
        }
        assert!(count > 15, "{count}");
    });
}

#[test]
fn every_example_runs() {
    in_a_project(|w| {
        for source in
            fs::read_dir(tools("checkout/examples")).unwrap().map(|entry| entry.unwrap().path())
        {
            let printed = match source.extension().unwrap().to_str() {
                Some("py") => command(w, tools("python/bin/python"))
                    .arg(&source)
                    .env("RAY_USAGE_STATS_ENABLED", "0")
                    .run(),
                _ => command(w, tools("examples").join(source.file_stem().unwrap())).run(),
            };
            let (printed, is_backend) = (printed.ok(), source.file_stem().unwrap() == "backend");
            let wanted: &[_] =
                if is_backend { &["Makefile", "line 3", "seccomp"] } else { &["Hello from mock."] };
            assert!(wanted.iter().all(|text| printed.contains(text)), "{source:?}: {printed}");
        }
    });
}
