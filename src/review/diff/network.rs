//! Ways out, and where keys go.

use std::collections::BTreeSet;

use super::Gains;
use crate::policy;
use crate::review::Source;

/// For a `*` in an example. No pattern that anyone wrote has it.
const ANY: &str = "any-7q";

impl Gains<'_> {
    pub(super) fn network(&mut self) -> Result<(), policy::Error> {
        let (old, new) = (&self.old.policy.network, &self.new.policy.network);
        if self.new.prepared.plan.loopback && !self.old.prepared.plan.loopback {
            self.add("network", "use a loopback of its own".into(), Source::default());
        }
        for rule in new.allow.iter().filter(|rule| self.old.host_rule(&rule.value).is_none()) {
            self.add(
                "network",
                format!("connect to {}", rule.value.to_string().replace('*', ANY)),
                rule,
            );
        }
        let forwarded: BTreeSet<_> = old.forward.iter().map(|rule| rule.value).collect();
        for rule in new.forward.iter().filter(|rule| !forwarded.contains(&rule.value)) {
            self.add("network", format!("connect to the host's 127.0.0.1:{}", rule.value), rule);
        }
        for name in old
            .resolve
            .keys()
            .chain(new.resolve.keys())
            .filter(|_| new.has_egress())
            .collect::<BTreeSet<_>>()
        {
            match (old.resolve.get(name).map(|rule| rule.value), new.resolve.get(name)) {
                (had, Some(has)) if had != Some(has.value) => {
                    self.add("network", format!("reach {} as {name}", has.value), has)
                }
                (_, None) if self.is_in_use(name)? => self.add(
                    "network",
                    format!("reach wherever DNS puts {name}"),
                    Source::default(),
                ),
                _ => {}
            }
        }
        let trusted: BTreeSet<_> = old.certificates.iter().map(|rule| &rule.value.path).collect();
        for rule in new.certificates.iter().filter(|rule| !trusted.contains(&rule.value.path)) {
            self.add(
                "credentials",
                format!("trust a server that {} vouches for", rule.value.path.display()),
                rule,
            );
        }
        self.routes()
    }

    fn is_in_use(&self, name: &str) -> Result<bool, policy::Error> {
        let covers = |host: String, wildcard: bool| {
            if wildcard { name.ends_with(&format!(".{host}")) } else { host == name }
        };
        Ok(self
            .new
            .policy
            .network
            .allow
            .iter()
            .any(|rule| covers(rule.value.target.host.to_string(), rule.value.wildcard))
            || self
                .new
                .routes()?
                .iter()
                .any(|rule| covers(rule.value.1.origin.target.host.to_string(), false)))
    }

    fn routes(&mut self) -> Result<(), policy::Error> {
        let old = self.old.routes()?;
        for rule in self.new.routes()? {
            let (name, route) = &rule.value;
            // With no origin of the policy's, the caller's variable can choose one.
            let steering = |survey: &crate::review::Survey, name: &str, variable: &str| {
                survey.policy.network.broker[name].value.is_none().then(|| variable.to_owned())
            };
            let steered = steering(self.new, name, &route.base_url_env);
            let alike = old.iter().map(|rule| &rule.value).filter(|(other_name, other)| {
                (&other.origin, &other.key_env, &other.header, &other.prefix, &other.base_path)
                    == (
                        &route.origin,
                        &route.key_env,
                        &route.header,
                        &route.prefix,
                        &route.base_path,
                    )
                    && (steered.is_none()
                        || steered == steering(self.old, other_name, &other.base_url_env))
            });
            let examples = route.requests.iter().flat_map(|(method, path)| {
                [1, 40].map(|depth| {
                    (
                        method,
                        path.replace("/**", &format!("/{ANY}").repeat(depth)).replace('*', ANY),
                    )
                })
            });
            if let Some((method, path)) = examples
                .into_iter()
                .find(|(method, path)| !alike.clone().any(|(_, other)| other.allows(method, path)))
            {
                self.add(
                    "credentials",
                    format!(
                        "send {method} {path} to {} with your {} in {}",
                        route.origin, route.key_env, route.header
                    ),
                    &rule,
                );
            }
        }
        Ok(())
    }
}
