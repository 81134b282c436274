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
        crate::proxy::name_server();
        for exempt in ["example.org, .test", "*.test", "good.test:443"] {
            let (env, line) = (
                [("HTTPS_PROXY", CORPORATE), ("NO_PROXY", exempt)],
                format!("{CURL} https://good.test"),
            );
            run_with(w, &env, FLAGS, &line).denied("403");
            assert_eq!(
                run_with(w, &env, &format!("{FLAGS} --allow-host 127.0.0.1"), &line).ok(),
                "hello"
            );
        }
        assert_eq!(proxy.entries().len(), 0);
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
        let queries = crate::proxy::name_server();
        let with = |url| {
            run_with(
                w,
                &[("HTTPS_PROXY", url), ("HTTP_PROXY", url)],
                FLAGS,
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
        assert_eq!((origin.entries().len(), queries.entries().len()), (0, 0));
    });
}

#[test]
fn a_proxy_that_repeats_its_credentials_does_not_show_them_to_the_command() {
    isolated(|w| {
        authority(w);
        http(3128, None, |exchange| {
            let (status, echo) =
                (exchange.path().rsplit('/').next().unwrap().to_owned(), exchange.head.clone());
            let body = if status == "503" { echo.replace('c', "%63") } else { echo };
            exchange.reply(&format!("{status} Echo\r\nx-echo: dXNlcjpwQHNz"), body);
        });
        let shown = run_with(
            w,
            &[("HTTP_PROXY", CORPORATE)],
            FLAGS,
            "curl -si good.test/200 good.test/503; curl -si -X TRACE good.test/200",
        )
        .ok();
        assert!(
            !shown.contains("dXNl")
                && ["Basic ****", "withheld", "TRACE would"]
                    .iter()
                    .all(|text| shown.contains(text)),
            "{shown}"
        );
    });
}
