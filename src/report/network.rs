//! The network's part of a report.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Denial, Report};
use crate::observe::Access;
use egress::{Config, Limits, Service, Summary};

/// The ways out that a run had.
#[derive(Serialize, JsonSchema)]
pub struct Ways {
    allow: Vec<String>,
    resolve: BTreeMap<String, IpAddr>,
    forward: Vec<u16>,
    /// Each route's origin.
    broker: BTreeMap<String, String>,
    upstream_proxy: bool,
    #[serde(skip)]
    limits: Limits,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Traffic {
    requests: u64,
    bytes_sent: u64,
    bytes_received: u64,
    resolution_delegated: BTreeSet<String>,
    denials_left_out: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Refused {
    host: String,
    reason: &'static str,
    detail: String,
    count: u64,
}

impl Ways {
    pub fn of(Config { services, destinations, limits, .. }: &Config) -> Self {
        let (mut forward, mut broker) = (Vec::new(), BTreeMap::new());
        for service in services {
            match service {
                Service::Proxy => {}
                Service::Forward(port) => forward.push(*port),
                Service::Broker(route) => {
                    broker.extend([(route.name.clone(), route.origin.to_string())])
                }
            }
        }
        let (allow, resolve) = (
            destinations.allow.iter().map(ToString::to_string).collect(),
            destinations.resolve.clone(),
        );
        Self {
            allow,
            resolve,
            forward,
            broker,
            upstream_proxy: destinations.upstream.is_set(),
            limits: *limits,
        }
    }
}

impl Report {
    pub fn add_network(&mut self, ways: Ways, summary: Summary) {
        let Limits { requests, connections, body_bytes, bytes } = ways.limits;
        let limits = [
            ("max_requests", Some(requests)),
            ("max_connections", Some(connections)),
            ("max_body_bytes", Some(body_bytes)),
            ("max_network_bytes", bytes),
        ];
        self.enforced.limits.extend(
            limits.into_iter().filter_map(|(name, limit)| Some((name.into(), limit?.into()))),
        );
        self.enforced.network = Some(ways);

        let Summary { requests, bytes_sent, bytes_received, denials, denials_left_out, delegated } =
            summary;
        self.network = Some(Traffic {
            requests,
            bytes_sent,
            bytes_received,
            resolution_delegated: delegated,
            denials_left_out,
        });
        self.denials.extend(denials.into_iter().map(|(denial, count)| {
            let (reason, detail) = (denial.reason.code(), denial.reason.to_string());
            let network = Some(Refused { host: denial.host, reason, detail, count });
            Denial {
                access: Access::Connect,
                path: None,
                syscall: None,
                network,
                fix: denial.reason.fix(),
            }
        }));
    }
}
