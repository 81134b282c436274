//! Works out the sandbox's ways out: what listens where inside, and the variables that lead there.

mod certificates;
mod keys;

pub use keys::origin_of;

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::unix::ffi::OsStrExt;

use super::environment::Environment;
use super::{Error, Tree};
use crate::host::Caller;
use crate::policy::{Policy, format};
use egress::{Broker, Config, Destinations, Limits, Service, Upstream};
use launcher::plan::{HOSTNAME, Kind};

/// Above the kernel's ephemeral ports, and clear of what servers like to use.
const FIRST_PORT: u16 = 61080;
/// Where the broker of a `Request` listens.
pub const OWN_BROKER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, FIRST_PORT - 1);
const MAX_LISTENERS: usize = 200;
const NODE_PRELOAD: &str = "/.safe-cli/fetch-proxy.cjs";

pub struct Egress {
    pub config: Config,
    pub listen: Vec<SocketAddrV4>,
}

pub(super) fn add(
    caller: &Caller,
    policy: &Policy,
    args: &[OsString],
    own: Option<Broker>,
    with_keys: bool,
    env: &mut Environment,
    tree: &mut Tree,
) -> Result<Option<Egress>, Error> {
    let network = &policy.network;
    if !network.has_egress() && own.is_none() {
        return Ok(None);
    }
    let forwarded: BTreeSet<_> = network.forward.iter().map(|rule| rule.value.get()).collect();
    if forwarded.len() + network.broker.len() > MAX_LISTENERS {
        return Err(Error::TooManyListeners(MAX_LISTENERS));
    }
    let local = |port| SocketAddrV4::new(Ipv4Addr::LOCALHOST, port);
    let mut all: Vec<_> =
        forwarded.iter().map(|&port| (local(port), Service::Forward(port))).collect();
    let mut free = (FIRST_PORT..).filter(|port| !forwarded.contains(port));

    // Clients must ask the proxy for the host's loopback if that is allowed, and still not for ours.
    let host_loopback = network.allow.iter().any(|rule| rule.value.target.host.is_loopback());
    let ours = if host_loopback { Ipv4Addr::new(127, 0, 0, 2) } else { Ipv4Addr::LOCALHOST };
    let mut listen = |service| {
        let address = SocketAddrV4::new(ours, free.next().expect("there are few listeners"));
        all.push((address, service));
        format!("http://{address}")
    };
    let mut allow: BTreeSet<_> = network.allow.iter().map(|rule| rule.value.clone()).collect();
    if !allow.is_empty() {
        let direct = if host_loopback {
            format!("{ours},{HOSTNAME}")
        } else {
            format!("localhost,{ours},::1,{HOSTNAME}")
        };
        point_at_proxy(&listen(Service::Proxy), &direct, env);
        preload_node(args, env, tree);
        let reachable = forwarded
            .iter()
            .filter(|_| host_loopback)
            .flat_map(|port| [format!("127.0.0.1:{port}"), format!("localhost:{port}")]);
        allow.extend(reachable.map(|address| address.parse().expect("an address is a pattern")));
    }
    let brokers = if with_keys { keys::brokers(network)? } else { Vec::new() };
    let keys: Vec<_> = brokers
        .iter()
        .chain(&own)
        .map(|broker| (broker.route.key_env.clone(), broker.key.clone()))
        .collect();
    for broker in brokers {
        let route = broker.route.clone();
        env.insert((&route.key_env).into(), placeholder(&broker.name).into());
        env.insert(
            route.base_url_env.into(),
            (listen(Service::Broker(Box::new(broker))) + &route.base_path).into(),
        );
    }
    keys::refuse_copies(&keys, args, env)?;
    all.extend(own.map(|broker| (OWN_BROKER, Service::Broker(Box::new(broker)))));

    // Forwarded ports alone never leave the machine.
    let leaves = all.len() > forwarded.len();
    let upstream = Upstream::from_variables(|name| {
        env::var_os(name).filter(|_| leaves).map(|value| value.to_string_lossy().into())
    });
    let resolve = network.resolve.iter().map(|(name, rule)| (name.clone(), rule.value)).collect();
    let destinations =
        Destinations { allow, resolve, upstream: upstream.map_err(Error::UpstreamProxy)? };
    let certificates = if leaves { certificates::add(caller, network, env, tree)? } else { None };
    let limits = policy.limits;
    let limits = Limits {
        requests: limits.max_requests.unwrap_or(format::Limits::REQUESTS),
        connections: limits.max_connections.map_or(format::Limits::CONNECTIONS, u64::from),
        body_bytes: limits.max_body_bytes.unwrap_or(format::Limits::BODY_BYTES),
        bytes: limits.max_network_bytes,
    };
    let (listen, services) = all.into_iter().unzip();
    let config = Config { services, destinations, certificates, limits, on_denial: None };
    Ok(Some(Egress { listen, config }))
}

/// What the command has for the key of a route.
pub fn placeholder(route: &str) -> String {
    format!(
        "safe-cli-placeholder-{}",
        route.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-")
    )
}

/// These replace what the policy passed: the host's proxy is out of reach, and has credentials.
fn point_at_proxy(url: &str, direct: &str, env: &mut Environment) {
    for (name, value) in [("HTTP_PROXY", url), ("HTTPS_PROXY", url), ("NO_PROXY", direct)] {
        env.extend(
            [name.into(), name.to_lowercase()].map(|name: String| (name.into(), value.into())),
        );
    }
    env.retain(|name, _| !name.eq_ignore_ascii_case("ALL_PROXY"));
    env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
}

/// Sends `fetch` through the proxy on a Node that is too old for `NODE_USE_ENV_PROXY`.
fn preload_node(args: &[OsString], env: &mut Environment, tree: &mut Tree) {
    // Under its permission model Node may not read the script, and would stop before it started.
    let mut words = args.iter().flat_map(|arg| arg.as_bytes().split(u8::is_ascii_whitespace));
    if words.any(|word| word == b"--permission" || word == b"--experimental-permission") {
        return;
    }
    tree.insert(NODE_PRELOAD, Kind::File(include_bytes!("fetch-proxy.cjs").into()));
    let options = env.entry("NODE_OPTIONS".into()).or_default();
    options.push(OsStr::new(if options.is_empty() { "--require " } else { " --require " }));
    options.push(NODE_PRELOAD);
}
