//! Gives each route in use its key and its origin.

use std::ffi::OsString;

use crate::host::variable;
use crate::planner::Error;
use crate::planner::environment::Environment;
use crate::policy::network::Network;
use egress::route::{BaseUrl, Route};
use egress::{Broker, Key};

pub(super) fn brokers(network: &Network) -> Result<Vec<Broker>, Error> {
    let mut brokers: Vec<Broker> = Vec::new();
    for (name, rule) in &network.broker {
        let (route, refuse) =
            (network.route(name, &rule.origin)?, |problem: String| rule.origin.error(problem));
        let origin = origin_of(network, &route, rule.value.as_ref()).map_err(refuse)?;
        let key = variable(&route.key_env).ok_or_else(|| {
            refuse(format!("the route {name} needs a key; set {}", route.key_env))
        })?;
        let key = Key::new(&key)
            .ok_or_else(|| refuse(format!("{} is no key: {}", route.key_env, Key::RULE)))?;
        if let Some(other) =
            brokers.iter().find(|other| other.route.base_url_env == route.base_url_env)
        {
            return Err(refuse(format!(
                "the routes {} and {name} both set {}; use one",
                other.name, route.base_url_env
            ))
            .into());
        }
        brokers.push(Broker { name: name.clone(), route, origin, key, inspector: None });
    }
    Ok(brokers)
}

/// Where the key of `route` goes.
pub fn origin_of(
    network: &Network,
    route: &Route,
    chosen: Option<&BaseUrl>,
) -> Result<BaseUrl, String> {
    let with_base = |origin: &BaseUrl| {
        let path = origin.path.strip_suffix(&*route.base_path).unwrap_or(&origin.path);
        BaseUrl { path: format!("{path}{}", route.base_path), ..origin.clone() }
    };
    // A user whose clients go to a gateway has that gateway's key, which must not go elsewhere.
    let origin = match (chosen, variable(&route.base_url_env)) {
        (Some(chosen), _) => with_base(chosen),
        (None, Some(url)) => {
            url.parse().map_err(|problem| format!("{}: {problem}", route.base_url_env))?
        }
        (None, None) => with_base(&route.origin),
    };
    network.check_private(&origin).and(Ok(origin))
}

/// The policy or the command line may pass a key in by another way.
pub(super) fn refuse_copies(
    keys: &[(String, Key)],
    args: &[OsString],
    env: &Environment,
) -> Result<(), Error> {
    for (variable, key) in keys {
        let holds = |text: &OsString| key.is_in(text.as_encoded_bytes());
        let place = match env.iter().find(|(name, value)| holds(name) || holds(value)) {
            Some((name, _)) if !holds(name) => format!("the variable {}", name.display()),
            Some(_) => "a variable's name".into(),
            None if args.iter().any(holds) => "an argument".into(),
            None => continue,
        };
        return Err(Error::KeyExposed { variable: variable.clone(), place });
    }
    Ok(())
}
