//! Files with the names of secrets, at any depth of the user's grants. No file is opened.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{Linter, SECRET_FILE};
use crate::host::tree;
use crate::review::files::Whose;
use crate::review::survey::{Key, path_rules};

/// They hold other people's files, test keys among them.
const SKIPPED: [&str; 4] = [".git", "node_modules", "site-packages", "target"];
const TEMPLATES: [&str; 5] = ["example", "sample", "template", "dist", "defaults"];
const CERTIFICATES: [&str; 7] = ["bundle", "ca", "cacert", "cert", "fullchain", "pub", "public"];

/// The deny pattern for the secrets of the kind that `path` is named like.
pub(super) fn pattern_for(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?;
    let has_word = |words: &[&str]| name.split(['.', '-', '_']).any(|word| words.contains(&word));
    match name.rsplit_once('.') {
        _ if has_word(&TEMPLATES) => None,
        _ if name.starts_with(".env.") => Some("**/.env.*".into()),
        _ if [".env", "id_rsa", "id_ecdsa", "id_ed25519"].contains(&name) => {
            Some(format!("**/{name}"))
        }
        Some((_, ending @ ("pem" | "key" | "p12" | "pfx"))) if !has_word(&CERTIFICATES) => {
            Some(format!("*.{ending}"))
        }
        _ => None,
    }
}

/// The files and links beneath `root` that are named like secrets.
fn search(root: &Path) -> Vec<PathBuf> {
    let found = tree::each_directory(root, |relative, found| {
        let directory: PathBuf = root.iter().chain(relative).collect();
        let mut below = Vec::new();
        for (name, kind) in tree::list(&directory).map(|(_, entries)| entries).unwrap_or_default() {
            if kind != libc::S_IFDIR {
                found.extend(pattern_for(name.as_ref()).map(|_| directory.join(&name)));
            } else if !SKIPPED.iter().any(|skipped| name == *skipped) {
                below.push(relative.join(name));
            }
        }
        Ok(below)
    });
    found.unwrap_or_default()
}

impl Linter<'_> {
    /// One finding for each pattern that is missing. A grant of a whole home has its own finding.
    pub(super) fn secret_files(&mut self) {
        let survey = self.survey;
        let is_system = |path: &Path| {
            ["/etc", "/nix", "/sys", "/usr/lib", "/usr/share", "/usr/local/lib", "/usr/local/go"]
                .iter()
                .any(|system| path.starts_with(system))
        };
        let roots: BTreeSet<_> = path_rules(survey.policy)
            .filter(|(key, rule)| {
                [Key::Read, Key::Write].contains(key) && !rule.origin.is_built_in()
            })
            .map(|(_, rule)| survey.reach(&rule.value.path))
            .filter(|reach| reach.whose == Whose::Hosts && !is_system(&reach.path))
            .map(|reach| reach.path)
            .filter(|root| !survey.caller.is_home_or_above(root) && root != Path::new("/home"))
            .collect();
        let outermost = roots
            .iter()
            .filter(|root| !root.ancestors().skip(1).any(|above| roots.contains(above)));
        let mut by_pattern: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for path in outermost.flat_map(|root| search(root)) {
            if let Some(pattern) = pattern_for(&path)
                && survey.reach(&path).of_host().read
                && path.is_file()
            {
                by_pattern.entry(pattern).or_default().insert(path);
            }
        }
        for (pattern, paths) in by_pattern {
            let Some(first) = paths.first() else { continue };
            let others = match paths.len() - 1 {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            let mend = match survey.patterns.exception(first, false) {
                Some(exception) => format!("the exception at {} lets it", exception.rule.origin),
                None => format!("the pattern \"{pattern}\" would deny that"),
            };
            let message = format!("{}{others} can be read; {mend}", first.display());
            self.add(&SECRET_FILE, message, survey.source(&survey.reach(first), Key::Read));
        }
    }
}
