//! The npm package that a file belongs to, and the installed packages that it depends on.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use serde_json::Value;

use crate::host::{self, Caller, Resolved};

const MODULES: &str = "node_modules";

/// The package that is installed around `file`.
pub(super) fn installed(caller: &Caller, file: &Path) -> Option<Resolved> {
    caller.existing(file.ancestors().skip(1).find(|directory| is_installed(directory))?)
}

/// The package outside any `node_modules` that lists `file` among its programs.
pub(super) fn checked_out(caller: &Caller, file: &Path) -> Option<Resolved> {
    let mut above =
        file.ancestors().skip(1).take_while(|directory| !caller.is_home_or_above(directory));
    let root =
        above.find(|directory| caller.existing(&directory.join("package.json")).is_some())?;
    let is_file = |path: &Value| {
        path.as_str()
            .and_then(|path| caller.existing(&root.join(path)))
            .is_some_and(|found| found.path == file)
    };
    let programs = &manifest(root)["bin"];
    let listed = is_file(programs)
        || programs.as_object().is_some_and(|programs| programs.values().any(is_file));
    caller.existing(root).filter(|_| listed)
}

fn manifest(package: &Path) -> Value {
    let text = host::read_settings(&package.join("package.json")).unwrap_or_default();
    serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text))
        .unwrap_or_default()
}

/// `own`, and the installed packages that it depends on.
pub(super) fn closure(caller: &Caller, own: Resolved) -> Vec<Resolved> {
    let mut packages = vec![own];
    let mut routes = BTreeSet::new();
    let mut read = BTreeSet::new();
    let mut next = 0;
    while let Some(package) = packages.get(next).map(|package| package.path.clone()) {
        next += 1;
        if !read.insert(package.clone()) {
            continue;
        }
        let manifest = manifest(&package);
        let lists = ["dependencies", "optionalDependencies", "peerDependencies"]
            .map(|key| manifest[key].as_object());
        for name in lists.into_iter().flatten().flat_map(|list| list.keys()).map(Path::new) {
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
