//! Limits on a run's requests, connections and bytes.

use crate::broker::{LOCAL, MESSAGES};
use crate::support::net::{hello, http, isolated, listen};
use crate::{CURL, denials, raw, run};

const ALL_WAYS: &str = "--allow-host good.test:8000 --resolve good.test=127.0.0.1 --forward-port 8000 --broker anthropic=http://127.0.0.1:8000";

#[test]
fn requests_of_every_kind_count_against_one_limit() {
    isolated(|w| {
        let log = http(8000, None, hello);
        let line = format!(
            "{CURL} localhost:8000; {CURL} good.test:8000; {CURL} -p good.test:8000; {CURL} -d x {MESSAGES}"
        );
        assert_eq!(run(w, &format!("{ALL_WAYS} --max-requests 4"), &line).ok(), "hello".repeat(4));
        let ran = run(w, &format!("{ALL_WAYS} --max-requests 3"), &line);
        assert!(ran.out.contains("request_limit") && log.entries().len() == 7, "{ran:?}");
        assert_eq!(
            (denials(w), &w.json("../report")["network"]["requests"]),
            (vec!["127.0.0.1:8000 request_limit".into()], &3.into())
        );
    });
}

#[test]
fn connections_past_the_limit_are_told_so_until_one_closes() {
    isolated(|w| {
        http(8000, None, hello);
        let code = "get = b'GET http://good.test:8000/ HTTP/1.1\\r\\n\\r\\n'\nheld = [tunnel(b'good.test:8000') for _ in range(3)]\n\
            print(ask(get)); held.pop().close()\nwhile ask(get) != '200': time.sleep(0.01)";
        assert_eq!(raw(w, &format!("{ALL_WAYS} --max-connections 3"), code).ok(), "503");
        assert_eq!(denials(w), ["good.test:8000 connection_limit"]);
        assert_eq!(raw(w, &format!("{ALL_WAYS} --max-connections 4"), code).ok(), "200");
    });
}

#[test]
fn five_hundred_connections_work_under_a_low_descriptor_limit() {
    isolated(|w| {
        http(8000, None, hello);
        let (_, hard) =
            nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).unwrap();
        nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE, 700, hard)
            .unwrap();
        let code = "import resource\nheld = [tunnel(b'good.test:8000') for _ in range(500)]\n\
            print({ask(b'GET / HTTP/1.1\\r\\n\\r\\n', s) for s in held}, resource.getrlimit(resource.RLIMIT_NOFILE)[0])";
        assert_eq!(raw(w, ALL_WAYS, code).ok(), "{'200'} 700");
    });
}

#[test]
fn a_body_past_the_limit_never_arrives_whole() {
    isolated(|w| {
        let log = http(8000, None, hello);
        for way in [MESSAGES, "good.test:8000"] {
            for framing in ["", "-H 'transfer-encoding: chunked'"] {
                let send = |bytes: u32| {
                    run(
                        w,
                        &format!("{ALL_WAYS} --max-body 100K"),
                        &format!(
                            "head -c {bytes} /dev/zero | {CURL} {framing} --data-binary @- {way}"
                        ),
                    )
                };
                send(102_400).ok();
                let whole = log.entries().len();
                for bytes in [102_401, 20_000_000] {
                    send(bytes).denied("413");
                    assert!(denials(w)[0].ends_with("body_limit") && log.entries().len() == whole);
                }
            }
        }
    });
}

#[test]
fn the_byte_limit_is_exact_and_a_cut_stream_is_an_error() {
    isolated(|w| {
        listen(8001, |mut socket| _ = std::io::Write::write_all(&mut socket, &vec![0; 3_000_000]));
        let read = |limit| {
            run(
                w,
                &format!("--forward-port 8001 --max-network-bytes {limit}"),
                "set -o pipefail; cat < /dev/tcp/127.0.0.1/8001 | wc -c",
            )
        };
        assert_eq!(read(3_000_000).ok(), "3000000");
        read(2_999_999).denied("reset");
        assert_eq!(
            (denials(w), &w.json("../report")["network"]["bytes_received"]),
            (vec!["127.0.0.1:8001 byte_limit".into()], &2_999_999.into())
        );

        http(8000, None, |exchange| exchange.reply("200 OK", vec![b' '; 100_000]));
        let ran = run(
            w,
            &format!("{LOCAL} --max-network-bytes 50K"),
            &format!("{CURL} -d x {MESSAGES} > /dev/null || {CURL} -d x {MESSAGES}"),
        );
        assert!(ran.code != 0 && ran.out.contains("byte_limit"), "{ran:?}");
    });
}
