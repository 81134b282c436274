//! Checks a route of the credential broker, as a policy file has it.

use egress::route::{Route, is_plain};

use super::format;

impl TryFrom<format::Route> for Route {
    type Error = String;

    fn try_from(route: format::Route) -> Result<Self, String> {
        let request = |text: &String| {
            let (method, path) = text
                .split_once(' ')
                .filter(|(method, _)| method.bytes().all(|byte| byte.is_ascii_uppercase()))?;
            let starred = path
                .strip_suffix("/**")
                .unwrap_or(path)
                .split('/')
                .all(|part| part.matches('*').count() <= 1);
            let covered =
                path.strip_prefix(&*route.base_path).is_some_and(|rest| rest.starts_with('/'));
            (starred && covered && is_plain(&path.replace('*', "x")))
                .then_some((method.parse().ok()?, path.into()))
        };
        let requests = route.requests.iter().map(|text| {
            request(text).ok_or(format!("\"{text}\" is no request; write a method and a path under the base path, as in \"POST /v1/*\""))
        });
        let is_word =
            |text: &String| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if let Some(name) = [&route.key_env, &route.base_url_env]
            .into_iter()
            .find(|name| name.is_empty() || !is_word(name))
        {
            return Err(format!("\"{name}\" is not the name of a variable"));
        } else if !route.scheme.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("a \"scheme\" is one word, such as Bearer".into());
        }
        Ok(Self {
            requests: requests.collect::<Result<_, _>>()?,
            origin: route.origin.parse()?,
            header: route
                .header
                .parse()
                .map_err(|_| format!("\"{}\" is not the name of a header", route.header))?,
            prefix: if route.scheme.is_empty() { route.scheme } else { route.scheme + " " },
            key_env: route.key_env,
            base_url_env: route.base_url_env,
            base_path: route.base_path,
        })
    }
}
