//! The npm package that a file belongs to, and the installed packages that it depends on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::host::{self, Caller, Resolved};

const MODULES: &str = "node_modules";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manifest {
    dependencies: BTreeMap<String, IgnoredAny>,
    optional_dependencies: BTreeMap<String, IgnoredAny>,
    peer_dependencies: BTreeMap<String, IgnoredAny>,
}

/// Empty unless `file` is in an installed package.
pub(super) fn closure(caller: &Caller, file: &Path) -> Vec<Resolved> {
    let own = file.ancestors().skip(1).find(|directory| is_installed(directory));
    let mut packages: Vec<_> = own.and_then(|own| caller.existing(own)).into_iter().collect();
    let mut routes = BTreeSet::new();
    let mut read = BTreeSet::new();
    let mut next = 0;
    while let Some(package) = packages.get(next).map(|package| package.path.clone()) {
        next += 1;
        if !read.insert(package.clone()) {
            continue;
        }
        let manifest = host::read_settings(&package.join("package.json")).unwrap_or_default();
        let manifest: Manifest = serde_json::from_slice(&manifest).unwrap_or_default();
        let lists =
            [manifest.dependencies, manifest.optional_dependencies, manifest.peer_dependencies];
        for name in lists.iter().flat_map(BTreeMap::keys).map(Path::new) {
            if !name.components().all(|part| matches!(part, Component::Normal(_))) {
                continue;
            }
            let mut routes_to = package.ancestors().map(|above| above.join(MODULES).join(name));
            // A link that leads out of every node_modules could name any directory of the user's.
            if let Some((found, route)) =
                routes_to.find_map(|route| Some((caller.existing(&route)?, route)))
                && is_installed(&found.path)
                && routes.insert(route)
            {
                packages.push(found);
            }
        }
    }
    packages
}

/// Whether `directory` is `node_modules/NAME` or `node_modules/@SCOPE/NAME`.
fn is_installed(directory: &Path) -> bool {
    let mut names = directory.iter().rev().map(|name| name.as_encoded_bytes());
    match [names.next(), names.next(), names.next()] {
        [Some([b'@' | b'.', ..]), ..] => false,
        [_, Some([b'@', ..]), Some(above)] | [_, Some(above), _] => above == MODULES.as_bytes(),
        _ => false,
    }
}
