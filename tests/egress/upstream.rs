//! Behind a corporate proxy.

use serde_json::json;

use crate::support::net::{CORPORATE, authority, corporate_proxy, hello, http, isolated};
use crate::{CURL, KEY, denials, run_with};

const FLAGS: &str = "--allow-host good.test --allow-host good.test:80 --ca-cert ../ca.pem";

#[test]
fn names_are_checked_then_forwarded_with_credentials_that_the_command_never_sees() {
    isolated(|w| {
        let (origin, proxy) = (http(443, Some(&authority(w)), hello), corporate_proxy());
        let env = [("HTTPS_PROXY", CORPORATE), ("http_proxy", CORPORATE), ("ALL_PROXY", CORPORATE)];
        let line = format!(
            "env; {CURL} https://other.test; {CURL} --noproxy '' https://127.0.0.1; {CURL} https://good.test http://good.test/plain"
        );
        let shown = run_with(w, &env, &format!("{FLAGS} --env *"), &line).ok();
        assert!(
            shown.ends_with("hellohello")
                && !shown.contains("p%40ss")
                && !w.read("../report").contains("p%40ss")
        );
        let asked: Vec<_> = proxy
            .entries()
            .iter()
            .map(|head| head.split(" HTTP").next().unwrap().to_owned())
            .collect();
        assert_eq!(asked, ["CONNECT good.test:443", "GET http://good.test/plain"]);
        assert!(!origin.entries()[0].contains("Basic"));
        assert_eq!(
            denials(w),
            ["127.0.0.1:443 host_not_allowed", "other.test:443 host_not_allowed"]
        );
        assert_eq!(w.json("../report")["network"]["resolution_delegated"], json!(["good.test"]));
    });
}

#[test]
fn no_proxy_goes_direct_and_is_vetted() {
    isolated(|w| {
        let (_, proxy) = (http(443, Some(&authority(w)), hello), corporate_proxy());
        let env = [("HTTPS_PROXY", CORPORATE), ("NO_PROXY", "example.org, .test")];
        let ran = run_with(
            w,
            &env,
            &format!("{FLAGS} --resolve good.test=127.0.0.1"),
            &format!("{CURL} https://good.test"),
        );
        assert_eq!((&*ran.ok(), proxy.entries().len()), ("hello", 0));
        assert_eq!(w.json("../report")["network"]["resolution_delegated"], json!([]));
    });
}

#[test]
fn the_broker_goes_through_it_with_the_key_inside_tls() {
    isolated(|w| {
        let (origin, proxy) = (http(443, Some(&authority(w)), hello), corporate_proxy());
        let (env, line) = (
            [("https_proxy", CORPORATE), ("http_proxy", CORPORATE)],
            format!("{CURL} $ANTHROPIC_BASE_URL/v1/models"),
        );
        assert_eq!(
            run_with(w, &env, "--broker anthropic=https://api.test --ca-cert ../ca.pem", &line)
                .ok(),
            "hello"
        );
        assert!(origin.entries()[0].contains(KEY));
        // A key in the clear never leaves the loopback.
        http(80, None, hello);
        run_with(w, &env, "--broker anthropic=http://api.test --resolve api.test=127.0.0.1", &line)
            .ok();
        assert!(
            matches!(&proxy.entries()[..], [only] if only.starts_with("CONNECT api.test:443") && !only.contains(KEY))
        );
    });
}

#[test]
fn a_proxy_that_fails_or_cannot_be_used_is_never_bypassed() {
    isolated(|w| {
        let (origin, _) = (http(443, Some(&authority(w)), hello), corporate_proxy());
        let flags = format!("{FLAGS} --resolve good.test=127.0.0.1");
        let with = |url| {
            run_with(
                w,
                &[("HTTPS_PROXY", url), ("HTTP_PROXY", url)],
                &flags,
                &format!("{CURL} http://good.test https://good.test"),
            )
        };
        for (url, cause) in
            [("http://user:wrong@127.0.0.1:3128", "407"), ("127.0.0.1:3129", "refused")]
        {
            let ran = with(url);
            assert!(!ran.out.contains("Basic") && w.read("../report").contains(cause), "{ran:?}");
            ran.denied("502");
        }
        for url in ["socks5://127.0.0.1:1080", "http://user:wrong@", "not a url"] {
            let ran = with(url);
            assert!(!ran.err.contains("wrong"));
            ran.refused(&["HTTPS_PROXY"]);
        }
        assert_eq!(origin.entries().len(), 0);
    });
}
