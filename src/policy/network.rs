//! The network part of a Policy. Files and flags both add to it through these methods.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU16;

use super::source::Source;
use super::{Error, Origin, PathRule, Rule, format, unknown};
use egress::address::{Host, Pattern};
use egress::route::{BaseUrl, Route};

const SHIPPED_ROUTES: Source =
    Source::BuiltIn("routes", include_str!("../../policies/routes.json"));

#[derive(Debug, Default)]
pub struct Network {
    pub loopback: bool,
    pub allow: Vec<Rule<Pattern>>,
    /// The operator's own answer for a name, in place of the resolver's.
    pub resolve: BTreeMap<String, Rule<IpAddr>>,
    pub forward: Vec<Rule<NonZeroU16>>,
    pub certificates: Vec<PathRule>,
    /// The routes in use, each with the origin that replaces its own.
    pub broker: BTreeMap<String, Rule<Option<BaseUrl>>>,
    routes: BTreeMap<String, Route>,
}

impl Network {
    pub fn has_egress(&self) -> bool {
        !(self.allow.is_empty() && self.forward.is_empty() && self.broker.is_empty())
    }

    pub fn allow_host(&mut self, Rule { value, why, origin }: Rule<String>) -> Result<(), Error> {
        let value =
            value.parse().map_err(|problem| origin.error(format!("\"{value}\": {problem}")))?;
        self.allow.push(Rule { value, why, origin });
        Ok(())
    }

    pub fn pin_address(
        &mut self,
        name: &str,
        Rule { value, why, origin }: Rule<String>,
    ) -> Result<(), Error> {
        match (name.parse(), value.trim_matches(['[', ']']).parse::<IpAddr>()) {
            (Ok(Host::Name(name)), Ok(address)) => {
                self.resolve.insert(name, Rule { value: address.to_canonical(), why, origin });
                Ok(())
            }
            _ => Err(origin
                .error(format!("\"{name}={value}\": give a name with no port, and an IP address"))),
        }
    }

    pub fn use_route(
        &mut self,
        name: String,
        Rule { value, why, origin }: Rule<Option<String>>,
    ) -> Result<(), Error> {
        let value = value
            .map(|url| url.parse())
            .transpose()
            .map_err(|problem: String| origin.error(problem))?;
        // Naming a route again must not send its key back to the usual origin.
        let value = value.or_else(|| self.broker.remove(&name)?.value);
        self.broker.insert(name, Rule { value, why, origin });
        Ok(())
    }

    pub(super) fn declare(
        &mut self,
        name: String,
        route: format::Route,
        origin: &Origin,
    ) -> Result<(), Error> {
        self.routes
            .insert(name, route.try_into().map_err(|problem: String| origin.error(problem))?);
        Ok(())
    }

    /// Refuses an origin to which a credential would travel in the clear.
    pub fn check_private(&self, origin: &BaseUrl) -> Result<(), String> {
        let is_local = match &origin.target.host {
            Host::Name(name) => self
                .resolve
                .get(name)
                .map_or(name == "localhost", |pinned| pinned.value.is_loopback()),
            Host::Address(address) => address.is_loopback(),
        };
        match origin.tls || is_local {
            true => Ok(()),
            false => Err(format!(
                "{origin} would get the key unencrypted; use https://, or a loopback address"
            )),
        }
    }

    /// A policy's own route, or else a shipped one.
    pub fn route(&self, name: &str, origin: &Origin) -> Result<Route, Error> {
        if let Some(own) = self.routes.get(name) {
            return Ok(own.clone());
        }
        let mut shipped = SHIPPED_ROUTES.read(origin)?.network.routes.0;
        let Some(index) = shipped.iter().position(|(known, _)| known == name) else {
            let names = shipped.iter().map(|(name, _)| name).chain(self.routes.keys());
            return Err(origin.error(unknown("route", name, names.map(String::as_str))));
        };
        shipped
            .swap_remove(index)
            .1
            .value
            .try_into()
            .map_err(|problem: String| origin.error(problem))
    }
}
