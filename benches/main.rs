//! Every benchmark, as an ordinary user. `scripts/bench WORD...` picks sections.

mod common;
mod egress;
mod headless;
mod interfaces;
mod launcher;
mod peers;
mod review;
#[path = "../tests/support/mod.rs"]
mod support;
mod text;
mod workspace;

use std::path::PathBuf;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

fn main() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [client, work, port] = &args[..]
        && client == "client"
    {
        return egress::act_as_client(work, port);
    }
    let with_mocks = common::chosen(&[peers::SECTIONS, egress::SECTIONS, interfaces::SECTIONS]);
    let Some(mut again) = support::net::again_in_own_network(&[], "") else {
        return common::run_sections(&with_mocks);
    };
    if !with_mocks.is_empty() {
        common::run(again.args(args).envs(tools().map(|tools| ("SAFE_CLI_TOOLS", tools))));
    }
    common::run_sections(&common::chosen(&[
        launcher::SECTIONS,
        headless::SECTIONS,
        review::SECTIONS,
        text::SECTIONS,
        workspace::SECTIONS,
    ]));
}

/// Where `scripts/bench` has put the CLIs and the peers.
fn tools() -> Option<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let caches =
        [Some("/var/cache".into()), cache, std::env::home_dir().map(|home| home.join(".cache"))];
    caches
        .into_iter()
        .flatten()
        .map(|cache| cache.join("safe-cli-test-tools"))
        .find(|place| place.exists())
}
