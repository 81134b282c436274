//! A digest of the settings that can change a call's answer.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use sha2::{Digest, Sha256};

use super::plan;
use crate::host::Caller;
use crate::planner;
use crate::policy::{Origin, Policy, Variable};
use crate::runner::Error;
use crate::runner::channel::{Job, Secret};
use crate::runner::program::Cli;
use egress::route::BaseUrl;

/// Covers the adapter, the CLI, the policies, the endpoints and the kind of credential. It leaves
/// out the texts and the model, which differ from call to call, and the key itself. It also leaves
/// out what only decides whether there is an answer, such as the timeout and the gate.
pub fn fingerprint(job: &Job) -> Result<[u8; 32], Error> {
    let mut caller = Caller::current();
    let settings = job.source.open(&mut caller)?;
    let own_login = matches!(job.secret, Secret::Login { .. });
    let adapter = serde_json::to_string(&job.adapter).unwrap_or_default();

    // If the CLI or the policy is unusable, each call reports that, and none has an answer.
    let cli = Cli::choose(&caller, &job.adapter, &job.binary, &settings, None).ok().map(|cli| {
        let file = &cli.program.target().path;
        let stamp = file.metadata().ok().map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
        cli.pinned.ok_or((file.clone(), stamp))
    });
    let policy = plan::compose(&caller, job).ok().map(|(policy, _)| policy);
    let endpoints = policy.as_ref().filter(|_| !own_login).map(|policy| endpoints(job, policy));
    let variables = policy.as_ref().map(passed_variables);

    let all = (adapter, cli, own_login, &job.base_url, endpoints, variables, policy);
    Ok(Sha256::digest(format!("{all:?}")).into())
}

/// Where each of the adapter's routes leads, by the flag, the vendor's variable or the policy.
fn endpoints(job: &Job, policy: &Policy) -> Vec<Option<BaseUrl>> {
    let chosen = job.base_url.as_ref().and_then(|url| url.parse().ok());
    let endpoint = |name: &String| {
        let route = policy.network.route(name, &Origin::Flag("the adapter")).ok()?;
        planner::origin_of(&policy.network, &route, chosen.as_ref()).ok()
    };
    let recipes = job.adapter.description.recipes();
    recipes.filter_map(|recipe| recipe.route.as_ref()).map(endpoint).collect()
}

/// The variables that the user's own policies pass to the CLI, with their values.
fn passed_variables(policy: &Policy) -> Vec<(OsString, OsString)> {
    let is_passed = |name: &[u8]| {
        policy.env.iter().filter(|rule| !rule.origin.is_built_in()).any(|rule| {
            let Variable::Pass(pattern) = &rule.value else { return false };
            match pattern.as_bytes().strip_suffix(b"*") {
                Some(prefix) => name.starts_with(prefix),
                None => name == pattern.as_bytes(),
            }
        })
    };
    let mut passed: Vec<_> =
        std::env::vars_os().filter(|(name, _)| is_passed(name.as_bytes())).collect();
    passed.sort();
    passed
}
