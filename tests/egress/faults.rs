//! Bad requests from inside, and servers that fail.

use std::io::{Read, Write};

use crate::broker::{LOCAL, MESSAGES};
use crate::support::Run;
use crate::support::net::{Exchange, authority, hello, http, isolated, listen};
use crate::{CURL, KEY, denials, raw, run};

const PLAIN: &str = "--allow-host good.test:8000 --resolve good.test=127.0.0.1";

#[test]
fn malformed_and_oversized_requests_are_refused_and_the_next_is_served() {
    isolated(|w| {
        let log = http(8000, None, hello);
        let code = "import random\nrandom.seed(1)\n\
            for name, start in ('HTTPS_PROXY', b'POST http://good.test:8000/'), ('ANTHROPIC_BASE_URL', b'POST /v1/messages'):\n  \
              ends = [b' HTTP/9\\r\\n\\r\\n', b' HTTP/1.1\\r\\nbad header\\r\\n\\r\\n', b' HTTP/1.1\\r\\ncontent-length: 1\\r\\ncontent-length: 2\\r\\n\\r\\nxx', \
                b' HTTP/1.1\\r\\ntransfer-encoding: chunked\\r\\n\\r\\nzz\\r\\n', b' HTTP/1.1\\r\\nx: ' + b'x' * 200_000, b' HTTP/1.1\\r\\n\\r\\n']\n  \
              for _ in range(300): door(name).sendall(start[:random.randrange(40)] + random.randbytes(random.randrange(200)))\n  \
              print(*(ask(start + end, door(name)) for end in ends))";
        assert_eq!(
            raw(w, &format!("{PLAIN} {LOCAL}"), code).ok(),
            ["400 400 400 400 431 200"; 2].join("\n")
        );
        assert_eq!(log.entries().len(), 2);
        assert!(denials(w).contains(&"the proxy malformed".into()));
    });
}

#[test]
fn a_request_cannot_smuggle_a_second_one() {
    isolated(|w| {
        let log = http(8000, None, |exchange| exchange.reply("200 OK", exchange.body.clone()));
        let code = "inner = b'GET /v1/files HTTP/1.1\\r\\n\\r\\n'\n\
            for head, body in (b'content-length: 0\\r\\ntransfer-encoding: chunked', b'%x\\r\\n%s\\r\\n0\\r\\n\\r\\n' % (len(inner), inner)), (b'connection: content-length\\r\\ncontent-length: %d' % len(inner), inner):\n  \
              for start in b'POST /v1/messages', b'GET /v1/models': ask(start + b' HTTP/1.1\\r\\n' + head + b'\\r\\n\\r\\n' + body, door('ANTHROPIC_BASE_URL'))";
        raw(w, LOCAL, code).ok();
        assert!(
            log.entries().len() >= 2
                && log.entries().iter().all(|head| !head.contains("/v1/files")),
            "{:?}",
            log.entries()
        );
    });
}

#[test]
fn stalled_requests_and_servers_hold_up_nobody() {
    isolated(|w| {
        http(8000, None, hello);
        listen(8001, |_socket| std::thread::park());
        let code = "stalled = [door() for _ in range(200)] + [tunnel(b'good.test:8001') for _ in range(2)]\n\
            for s in stalled[:100]: s.sendall(b'GET http://good.test:8001/ HTTP/1.1\\r\\n')\n\
            for s in stalled[:50]: s.sendall(b'\\r\\n')\n\
            stalled[-1].sendall(b'\\x16\\3\\1'); stalled[-2].setblocking(False); stalled[-2].send(b'x' * 50_000_000)\n\
            print(ask(b'GET http://good.test:8000/ HTTP/1.1\\r\\n\\r\\n'))";
        assert_eq!(raw(w, &format!("{PLAIN} --allow-host good.test:8001"), code).ok(), "200");
        let mut waiting = w.exec(
            "--timeout 0.5 --broker anthropic=http://localhost:8001",
            &["bash", "-c", &format!("{CURL} -d x {MESSAGES}")],
        );
        assert_eq!(waiting.env("ANTHROPIC_API_KEY", KEY).run().code, 124);
    });
}

/// Sends half a reply in the framing that the body names, then dies; or sends it whole.
fn dying(exchange: &mut Exchange) {
    match &exchange.body[..] {
        b"length" => exchange.send("HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\nhalf "),
        b"chunked" => {
            exchange.send("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n5\r\nhalf \r\n")
        }
        b"unframed" => exchange.send("HTTP/1.1 200 OK\r\n\r\nhalf "),
        b"nothing" => {}
        _ => return hello(exchange),
    }
    std::thread::sleep(std::time::Duration::from_millis(50));
    exchange.die(exchange.body == b"unframed");
}

#[test]
fn a_server_that_dies_mid_stream_never_passes_for_a_whole_reply() {
    isolated(|w| {
        http(8000, None, dying);
        http(443, Some(&authority(w)), dying);
        let flags = format!(
            "{PLAIN} {LOCAL} --broker openai=https://127.0.0.1 --ca-cert ../ca.pem --forward-port 8000"
        );
        // HTTP/1.0 has no chunks, so only a reset can tell such a client.
        let ways = [
            MESSAGES,
            "$OPENAI_BASE_URL/responses",
            "-0 $OPENAI_BASE_URL/responses",
            "good.test:8000",
            "-0 good.test:8000",
            "-p good.test:8000",
            "localhost:8000",
        ];
        for way in ways {
            let line = format!(
                "for ending in whole length chunked unframed nothing; do {CURL} -d $ending {way} > /dev/null 2>&1 && echo $ending; done; true"
            );
            assert_eq!(run(w, &flags, &line).ok(), "whole", "{way}");
        }
    });
}

#[test]
fn a_refused_connection_is_a_clear_failure() {
    isolated(|w| {
        let ran = run(w, LOCAL, &format!("{CURL} -d x {MESSAGES}"));
        assert!(ran.out.contains("Connection refused"), "{ran:?}");
        ran.denied("502");
        assert_eq!(denials(w), ["127.0.0.1:8000 unreachable"]);
    });
}

#[test]
fn a_server_that_closes_after_each_reply_loses_no_request() {
    isolated(|w| {
        http(8000, None, |exchange| {
            exchange.reply("200 OK\r\nconnection: close", "x");
            exchange.die(false);
        });
        assert_eq!(
            run(w, LOCAL, &format!("{CURL} -d x \"{MESSAGES}?n=[1-300]\" | wc -c")).ok(),
            "300"
        );
    });
}

#[test]
fn an_answer_that_comes_in_mid_upload_is_delivered() {
    isolated(|w| {
        listen(8000, |mut socket| {
            let _ = socket.read(&mut [0; 100]);
            socket.write_all(b"HTTP/1.1 401 No\r\ncontent-length: 2\r\n\r\nno").unwrap();
        });
        let code = "import http.client\n\
            def send(s, start):\n  try: s.sendall(start + b' HTTP/1.1\\r\\ncontent-length: 9000000\\r\\n\\r\\n' + bytes(9_000_000))\n  except OSError: pass\n  return s.recv(99)[9:12].decode()\n\
            print({send(door('ANTHROPIC_BASE_URL'), b'POST /v1/messages') for _ in range(20)}, {send(tunnel(b'good.test:8000'), b'POST /') for _ in range(20)})\n\
            refused = http.client.HTTPConnection(os.environ['ANTHROPIC_BASE_URL'][7:]); refused.request('POST', '/v1/files', bytes(9_000_000)); print(refused.getresponse().status)";
        assert_eq!(raw(w, &format!("{PLAIN} {LOCAL}"), code).ok(), "{'401'} {'401'}\n403");
    });
}

#[test]
fn a_kept_connection_that_went_stale_is_retried_by_the_client() {
    isolated(|w| {
        listen(8000, |mut socket| {
            let _ = socket.read(&mut [0; 4096]);
            socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\nx").unwrap();
            std::thread::sleep(std::time::Duration::from_millis(20));
        });
        assert_eq!(run(w, PLAIN, &format!("{CURL} 'good.test:8000/[1-20]'")).ok(), "x".repeat(20));
    });
}

#[test]
fn an_abandoned_connection_gives_up_its_place() {
    isolated(|w| {
        http(8000, None, hello);
        listen(8001, |_socket| std::thread::park());
        let code = "import struct\ns = tunnel(b'good.test:8001'); s.shutdown(socket.SHUT_WR); time.sleep(0.1)\n\
            s.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0)); s.close()\n\
            while ask(b'GET http://good.test:8000/ HTTP/1.1\\r\\n\\r\\n') != '200': time.sleep(0.1)";
        raw(w, &format!("{PLAIN} --allow-host good.test:8001 --max-connections 1"), code).ok();
    });
}
