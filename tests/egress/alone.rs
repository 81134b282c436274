//! Egress under `--isolation landlock`, where the sandbox shares the host's network.

use crate::support::net::{self, GOOD};
use crate::support::{PYTHON, Run};

#[test]
fn the_proxy_the_broker_and_a_forwarded_port_work_and_nothing_else_does() {
    net::isolated(|w| {
        let tls = net::authority(w);
        let (site, vendor, other) = (
            net::http(443, Some(&tls), net::hello),
            net::http(8080, None, net::hello),
            net::http(9090, None, net::hello),
        );
        // Something else of the host's has the proxy's own port.
        let squatter = net::http(61080, None, net::hello);
        let flags = format!("--isolation landlock {GOOD} --broker anthropic=http://127.0.0.1:8080");
        for abi in ["99", "2"] {
            let run = |more: &str, words: &[&str]| {
                w.exec(&format!("{flags} {more}"), words)
                    .env("ANTHROPIC_API_KEY", "sk-made-up-77aa")
                    .env("SAFE_CLI_TEST_LANDLOCK_ABI", abi)
                    .run()
            };
            let curl =
                |more: &str, line: &str| run(more, &["sh", "-c", &format!("curl -fsS {line}")]);
            assert_eq!(curl("", "https://good.test").ok(), "hello");
            assert_eq!(curl("", "-d {} $ANTHROPIC_BASE_URL/v1/messages").ok(), "hello");
            let crowd = "import asyncio\nasync def get():\n r, w = await asyncio.open_connection('localhost', 9090); w.write(b'GET / HTTP/1.1\\r\\n\\r\\n'); await r.readuntil(b'hello')\nasync def main(): await asyncio.gather(*(get() for _ in range(50)))\nasyncio.run(main())";
            run("--forward-port 9090", &[PYTHON, "-c", crowd]).ok();
            for line in [
                "https://other.test",
                "--noproxy '*' -k https://127.0.0.1",
                "--noproxy '*' http://127.0.0.1:9090",
                "--noproxy '*' http://127.0.0.5:61080",
            ] {
                assert!([7, 22, 56].contains(&curl("", line).code), "{line}");
            }
        }
        assert_eq!(
            [&site, &vendor, &other, &squatter].map(|log| log.entries().len()),
            [2, 2, 100, 0]
        );
        assert!(vendor.entries()[0].contains("sk-made-up-77aa"));
    });
}
