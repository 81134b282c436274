//! The credential broker.

use std::sync::{Mutex, mpsc};

use crate::support::net::{authority, hello, http, isolated};
use crate::support::{Run, eventually, finish, is_root};
use crate::{CURL, KEY, denials, run, run_with};

pub const LOCAL: &str = "--broker anthropic=http://127.0.0.1:8000";
pub const MESSAGES: &str = "$ANTHROPIC_BASE_URL/v1/messages";

#[test]
fn each_shipped_route_adds_its_key_over_verified_tls() {
    isolated(|w| {
        let log = http(443, Some(&authority(w)), |exchange| {
            exchange.reply("200 OK", exchange.body.clone())
        });
        let routes = [
            (
                "anthropic",
                "$ANTHROPIC_BASE_URL/v1/messages?beta=true",
                "/v1/messages?beta=true",
                "x-api-key: ",
            ),
            ("openai", "$OPENAI_BASE_URL/responses", "/v1/responses", "authorization: Bearer "),
            (
                "gemini",
                "$GOOGLE_GEMINI_BASE_URL/v1beta/models/m:streamGenerateContent?alt=sse",
                "/v1beta/models/m:streamGenerateContent?alt=sse",
                "x-goog-api-key: ",
            ),
        ];
        for (route, url, path, header) in routes {
            let flags = format!(
                "--broker {route}=https://api.test/prefix --resolve api.test=127.0.0.1 --ca-cert ../ca.pem"
            );
            assert_eq!(run(w, &flags, &format!("{CURL} -d prompt {url}")).ok(), "prompt");
            let head = log.entries().pop().unwrap();
            assert!(
                head.starts_with(&format!("POST /prefix{path} "))
                    && head.contains(&format!("{header}{KEY}\r"))
                    && head.contains("host: api.test\r"),
                "{head}"
            );
        }
    });
}

#[test]
fn the_key_goes_to_no_server_that_fails_verification_or_lacks_tls() {
    isolated(|w| {
        let log = http(443, Some(&authority(w)), hello);
        let line = format!("{CURL} -d x {MESSAGES}");
        for flags in [
            "api.test --resolve api.test=127.0.0.1",
            "wrong.test --resolve wrong.test=127.0.0.1 --ca-cert ../ca.pem",
        ] {
            let ran = run(w, &format!("--broker anthropic=https://{flags}"), &line);
            assert!(ran.out.contains("TLS failed"), "{ran:?}");
            ran.denied("502");
        }
        assert_eq!(log.entries().len(), 0);
        for origin in [
            "http://api.test",
            "http://localhost.test",
            "http://localhost --resolve localhost=192.0.2.1",
        ] {
            run(w, &format!("--broker anthropic={origin}"), "echo ran").refused(&["unencrypted"]);
        }
    });
}

#[test]
fn requests_outside_the_route_never_reach_the_origin() {
    isolated(|w| {
        let log = http(8000, None, hello);
        let paths = [
            "/v1/files",
            "/v1/messages",
            "/v1/models/../files",
            "/v1/models/..",
            "/v1/models/%2e%2e",
            "/v1/models/a%2f..%2ffiles",
            "/v1/models/a/b",
            "//v1/models",
            "/v1/models/..;",
        ];
        for path in paths {
            run(w, LOCAL, &format!("{CURL} --path-as-is \"$ANTHROPIC_BASE_URL{path}\""))
                .denied("403");
            assert_eq!(denials(w), ["127.0.0.1:8000 not_in_route"], "{path}");
        }
        run(
            w,
            LOCAL,
            &format!("{CURL} --noproxy '' -x $ANTHROPIC_BASE_URL http://other.test/v1/models"),
        )
        .denied("400");
        assert_eq!(log.entries().len(), 0);
        run(w, LOCAL, &format!("{CURL} -H 'Host: other.test' $ANTHROPIC_BASE_URL/v1/models/a"))
            .ok();
        assert!(!log.entries()[0].contains("other.test"));
    });
}

#[test]
fn a_key_of_the_commands_own_is_not_forwarded() {
    isolated(|w| {
        let log = http(8000, None, hello);
        let headers = [
            "x-api-key",
            "Authorization",
            "api-key",
            "x-goog-api-key",
            "Cookie",
            "X-HTTP-Method-Override",
        ]
        .map(|name| format!("-H '{name}: theirs'"));
        let line = format!(
            "{CURL} {} -H 'anthropic-version: 1' -H 'Connection: x-api-key' -d x \"{MESSAGES}?key=theirs&%6bey=theirs&author=a;key=b&beta=true\"",
            headers.join(" ")
        );
        run(w, LOCAL, &line).ok();
        let head = &log.entries()[0];
        assert!(
            !head.contains("theirs")
                && head.contains("?author=a%3Bkey=b&beta=true ")
                && head.contains("anthropic-version: 1")
                && head.contains(KEY),
            "{head}"
        );
    });
}

#[test]
fn the_key_is_not_in_the_sandboxs_environment_files_or_memory() {
    isolated(|w| {
        let line = "env > seen; cat /proc/[0-9]*/{environ,cmdline} >> seen; grep -rs . /.safe-cli ~ /tmp /etc/passwd >> seen; touch up; until test -e stop; do sleep 0.01; done";
        let child = w
            .exec(&format!("{LOCAL} --write . --env * --report report"), &["bash", "-c", line])
            .env("ANTHROPIC_API_KEY", KEY)
            .spawn()
            .unwrap();
        eventually("it is running", || w.exists("up"));
        let scan = "import sys\nfor line in open(f'/proc/{sys.argv[1]}/maps'):\n  start, end = (int(n, 16) for n in line.split()[0].split('-'))\n  \
            if ' rw' in line: m = open(f'/proc/{sys.argv[1]}/mem', 'rb'); m.seek(start); sys.stdout.buffer.write(m.read(end - start))";
        w.write("../scan.py", scan);
        let memory = |pid: &str| w.host(&format!("python3 ../scan.py {pid}"));
        let init = memory(&format!("$(pgrep -P {})", child.id()));
        if is_root() {
            assert!(memory(&child.id().to_string()).ok().contains(KEY) && !init.ok().contains(KEY));
        } else {
            assert!(init.err.contains("Permission denied"), "{init:?}");
        }
        w.write("stop", "");
        finish(child).ok();
        assert!(
            w.read("seen").contains("ANTHROPIC_API_KEY=safe-cli-placeholder")
                && !(w.read("seen") + &w.read("report")).contains(KEY)
        );
    });
}

#[test]
fn a_missing_key_or_a_second_way_in_for_it_is_refused() {
    isolated(|w| {
        w.exec(LOCAL, &["echo", "ran"]).run().refused(&["set ANTHROPIC_API_KEY"]);
        let attempts = [
            (
                run(w, &format!("{LOCAL} --env OPENAI_API_KEY"), "true"),
                "the variable OPENAI_API_KEY",
            ),
            (run(w, LOCAL, &format!("echo {KEY}")), "an argument"),
            (
                run_with(w, &[("ANTHROPIC_API_KEY", &format!("{KEY}\nx"))], LOCAL, "true"),
                "is no key",
            ),
            (
                run(w, &format!("--broker anthropic=https://user:{KEY}@api.test"), "true"),
                "an origin",
            ),
        ];
        for (ran, cause) in attempts {
            assert!(!ran.err.contains(KEY));
            ran.refused(&[cause]);
        }
    });
}

#[test]
fn a_reply_that_repeats_the_key_is_blotted_or_withheld() {
    isolated(|w| {
        http(8000, None, |exchange| match &exchange.body[..] {
            b"whole" => exchange.reply(
                &format!("401 {KEY}\r\nx-echo: {KEY}\r\n{KEY}: x\r\nx-kept: yes"),
                format!("bad key {KEY}"),
            ),
            b"gzip" => exchange.reply("200 OK\r\ncontent-encoding: gzip", KEY),
            _ => {
                exchange.send(
                    "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\ntrailer: x-late\r\n\r\n",
                );
                KEY.split_inclusive('-').for_each(|part| exchange.chunk(part));
                exchange.send(format!("0\r\nx-late: {KEY}\r\n\r\n"));
            }
        });
        let blot = "*".repeat(KEY.len());
        for (request, expected) in [
            ("whole", format!("x-kept: yes\r\ncontent-length: 29\r\n\r\nbad key {blot}")),
            ("parts", blot),
            ("gzip", "compressed".into()),
        ] {
            let shown =
                run(w, LOCAL, &format!("curl -si -H 'TE: trailers' -d {request} {MESSAGES}")).ok();
            assert!(shown.contains(&expected) && !shown.contains(KEY), "{shown}");
        }
    });
}

#[test]
fn a_redirect_is_not_followed() {
    isolated(|w| {
        let elsewhere = http(8001, None, hello);
        http(8000, None, |exchange| {
            exchange.reply("307 Moved\r\nlocation: http://127.0.0.1:8001/v1/messages", "")
        });
        assert_eq!(
            run(w, LOCAL, &format!("curl -s -w '%{{http_code}}' -d x {MESSAGES}")).ok(),
            "307"
        );
        assert_eq!(elsewhere.entries().len(), 0);
        run(
            w,
            &format!("{LOCAL} --forward-port 8001"),
            &format!("{CURL} -L -H \"x-api-key: $ANTHROPIC_API_KEY\" -d x {MESSAGES}"),
        )
        .ok();
        assert!(!elsewhere.entries()[0].contains(KEY));
    });
}

#[test]
fn each_event_arrives_before_the_next_is_sent() {
    isolated(|w| {
        let (got_it, go_on) = mpsc::channel();
        let go_on = Mutex::new(go_on);
        http(8001, None, move |exchange| got_it.send(()).map(|()| hello(exchange)).unwrap());
        http(8000, None, move |exchange| {
            exchange.send("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n");
            for number in 1..=3 {
                exchange.chunk(&format!("data: {number}\n\n"));
                go_on.lock().unwrap().recv().unwrap();
            }
            exchange.chunk("");
        });
        let line = format!(
            "{CURL} -N -d x {MESSAGES} | while read event && read; do echo $event; {CURL} -o /dev/null localhost:8001; done"
        );
        assert_eq!(
            run(w, &format!("{LOCAL} --forward-port 8001"), &line).ok(),
            "data: 1\ndata: 2\ndata: 3"
        );
    });
}

#[test]
fn a_policy_can_declare_a_route_and_the_users_gateway_is_honoured() {
    isolated(|w| {
        let log = http(8000, None, hello);
        let route = r#"{"origin": "http://localhost:8000", "key_env": "HUB_TOKEN", "header": "authorization", "scheme": "token", "base_url_env": "HUB_URL", "requests": ["GET /repos/ours/**"]}"#;
        let policy = w.policy(&format!(r#""network": {{"routes": {{"hub": {route}}}}}"#));
        let get = |flags: &str, path| {
            run_with(
                w,
                &[("HUB_TOKEN", KEY)],
                &format!("{policy} {flags}"),
                &format!("{CURL} ${{HUB_URL?}}{path}"),
            )
        };
        get("", "/repos/ours/a").denied("HUB_URL");
        get("--broker hub", "/repos/theirs/a").denied("403");
        get("--broker hub", "/repos/ours/a/b").ok();
        assert!(log.entries()[0].contains(&format!("authorization: token {KEY}")));

        let (gateway, flags) = (
            [("OPENAI_BASE_URL", "http://127.0.0.1:8000/gateway/")],
            w.policy(r#""network": {"broker": ["openai"]}, "env": {"pass": ["OPENAI_BASE_URL"]}"#),
        );
        run_with(
            w,
            &gateway,
            &format!("{flags} --allow-host 127.0.0.1:1"),
            &format!("{CURL} $OPENAI_BASE_URL/models"),
        )
        .ok();
        assert!(log.entries()[1].starts_with("GET /gateway/models "));
    });
}
