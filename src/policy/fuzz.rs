//! Fuzz targets for policies and host names.

use super::syscalls::{self, Arch, Conditions, Table, oci};
use super::{BUILT_IN, Policy, compose};
use crate::fuzz::texts;
use crate::host::Caller;
use crate::jsonc;
use egress::address::{Host, Pattern, Target};
use egress::route::BaseUrl;

pub fn document(bytes: &[u8]) {
    let mut policy = Policy::default();
    if let Ok(profile) = jsonc::parse::<oci::Document>(bytes)
        .map_err(|error| error.to_string())
        .and_then(TryInto::try_into)
    {
        policy.syscalls.profiles.push((super::Origin::Flag("").rule("".into()), profile));
    }
    match jsonc::parse::<super::format::Document>(bytes) {
        // It would name files to read.
        Ok(document) if !document.syscalls.oci.is_empty() => return,
        Ok(document) => drop(compose::apply_alone(&Caller::current(), document, &mut policy)),
        Err(problem) => assert!(problem.line.is_none_or(|line| line <= bytes.len() + 1)),
    }
    if !policy.syscalls.rules.is_empty() || !policy.syscalls.profiles.is_empty() {
        let conditions = Conditions {
            landlock_holds_sockets: false,
            execution_limited: false,
            shared_tree: false,
        };
        let table = Table::new(&policy.syscalls, conditions, Arch::NATIVE);
        assert!(
            !table.decisions[libc::SYS_io_uring_setup as usize].can_allow()
                && !syscalls::compile(&table).is_empty()
        );
    }
}

pub fn document_samples() -> Vec<Vec<u8>> {
    let others = [
        include_str!("../../policies/routes.json"),
        include_str!("../../adapters/gemini.json"),
        r#"{"version": 1, "network": {"allow": ["*.a.test:8"], "forward": [80], "resolve": {"a.test": "::1"}}, "limits": {"timeout_s": 1e3},}"#,
        r#"{"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [{"names": ["read"], "action": "SCMP_ACT_ALLOW", "args": [{"index": 1, "value": 9, "op": "SCMP_CMP_GT"}]}]}"#,
    ];
    texts(&[&BUILT_IN.map(|(_, text)| text)[..], &others].concat())
}

/// What is matched is what is dialled: a name prints in one form, and that reads back as the same.
pub fn host(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    if let Ok(target) = Target::parse(text, 443) {
        assert_eq!(Target::parse(&target.to_string(), 1).as_ref(), Ok(&target));
        if let Host::Name(name) = &target.host {
            assert!(name.bytes().all(|byte| byte.is_ascii_lowercase()
                || byte.is_ascii_digit()
                || b".-_".contains(&byte)));
            assert!(
                name.parse::<std::net::IpAddr>().is_err() && !name.split('.').any(str::is_empty)
            );
        }
        assert!(
            Pattern::from(target.clone()).and_wider().all(|wider| wider.target.port == target.port)
        );
    }
    if let Ok(pattern) = text.parse::<Pattern>() {
        assert_eq!(pattern.to_string().parse().ok(), Some(pattern));
    }
    if let Ok(url) = text.parse::<BaseUrl>() {
        assert_eq!(
            url.to_string().parse::<BaseUrl>().map(|again| again.to_string()).ok(),
            Some(url.to_string())
        );
    }
}

pub fn host_samples() -> Vec<Vec<u8>> {
    texts(&[
        "Api.Example.com.:8443",
        "*.example.org",
        "[::ffff:10.0.0.1]:80",
        "127.0.0.1",
        "0x7f.1",
        "https://a.test:1/v1/x/",
        "xn--bcher-kva.test",
    ])
}
