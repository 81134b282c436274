//! Extra CA certificates, for the broker and for the command's own clients.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use crate::host::{self, Caller};
use crate::planner::environment::Environment;
use crate::planner::{Error, Tree, grants};
use crate::policy::network::Network;
use launcher::plan::Kind;

const BUNDLE: &str = "/.safe-cli/ca.pem";
/// Where users name their extra certificates, and where clients look.
const USUAL: [&str; 4] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
const FOR_ONE_CLIENT: [&str; 4] =
    ["GIT_SSL_CAINFO", "PIP_CERT", "npm_config_cafile", "CARGO_HTTP_CAINFO"];
const MARKS: [&str; 2] = ["-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"];

/// The system's certificates and the extra ones, if there are any extra.
pub(super) fn add(
    caller: &Caller,
    network: &Network,
    env: &mut Environment,
    tree: &mut Tree,
) -> Result<Option<Vec<u8>>, Error> {
    let mut extra = String::new();
    let mut take = |path: &Path, tree: &mut Tree| {
        let text = host::read_settings(path).map_err(|error| host::describe(&error))?;
        // A command that could add a CA could pose as the origin in a later run.
        caller.existing(path).inspect(|file| tree.protect(caller, file));
        let found = only_certificates(&text);
        extra += &found;
        if found.is_empty() { Err("it has no PEM certificate".to_owned()) } else { Ok(()) }
    };
    for rule in &network.certificates {
        caller
            .existing(&rule.value.path)
            .map(|file| grants::refuse_planted(&rule.origin, &file, tree))
            .transpose()?;
        match take(&rule.value.path, tree) {
            Err(problem) if !rule.value.optional => {
                return Err(rule
                    .origin
                    .error(format!("cannot use {} as a CA: {problem}", rule.value.path.display()))
                    .into());
            }
            _ => {}
        }
    }
    // As for the clients that read these, a stale one adds nothing.
    let named: BTreeSet<_> = USUAL.into_iter().filter_map(env::var_os).map(PathBuf::from).collect();
    named.iter().for_each(|path| _ = take(path, tree));
    if extra.is_empty() {
        return Ok(None);
    }
    // The copy rests on them, which a sandbox that waits must know.
    egress::BUNDLES.iter().for_each(|path| _ = caller.resolve(path.as_ref()));
    let bundle = [egress::system_certificates(), b"\n".into(), extra.into()].concat();
    if !network.allow.is_empty() {
        tree.insert(BUNDLE, Kind::File(bundle.clone()));
        env.extend(USUAL.iter().chain(&FOR_ONE_CLIENT).map(|name| (name.into(), BUNDLE.into())));
    }
    Ok(Some(bundle))
}

/// A PEM file can hold a private key too.
fn only_certificates(text: &[u8]) -> String {
    let ([begin, end], text) = (MARKS, String::from_utf8_lossy(text));
    let bodies = text
        .split(begin)
        .skip(1)
        .filter_map(|rest| rest.split_once(end))
        .filter(|(body, _)| !body.contains('-'));
    bodies.map(|(body, _)| format!("{begin}{body}{end}\n")).collect()
}
