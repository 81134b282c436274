//! Files with the names of secrets, at any depth of the user's grants. No file is opened.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{Linter, SECRET_FILE};
use crate::host::{sensitive, tree};
use crate::review::files::Whose;
use crate::review::survey::{Key, path_rules};

/// They hold other people's files, test keys among them.
const SKIPPED: [&str; 4] = [".git", "node_modules", "site-packages", "target"];
/// A finding can fail a build, so words in a name that speak against a secret are believed.
const PUBLIC: [&str; 2] = ["pub", "public"];
const CERTIFICATES: [&str; 5] = ["bundle", "ca", "cacert", "cert", "fullchain"];

/// The deny pattern for the secrets of the kind that `path` is named like.
pub(super) fn pattern_for(path: &Path) -> Option<String> {
    let name = path.file_name()?;
    let entry = sensitive::secret_file(name)?;
    let words: Vec<_> = name.to_str()?.split(['.', '-', '_']).collect();
    let has_word = |list: &[&str]| words.iter().any(|word| list.contains(word));
    let is_template =
        sensitive::TEMPLATES.iter().any(|it| has_word(&[it.trim_matches(['*', '.'])]));
    let is_key = sensitive::KEYS.contains(&entry);
    let is_certificate = has_word(&CERTIFICATES) && !has_word(&["key"]);
    if is_template || has_word(&["defaults"]) || is_key && (has_word(&PUBLIC) || is_certificate) {
        return None;
    }
    Some(if entry.starts_with('*') { entry.into() } else { format!("**/{entry}") })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gets_a_pattern_and_a_certificate_or_template_gets_none() {
        for (name, pattern) in [
            (".env.public", Some("**/.env.*")),
            (".netrc", Some("**/.netrc")),
            ("ca.key", Some("*.key")),
            ("ca-key.pem", Some("*.pem")),
            ("ca.pem", None),
            ("public.key", None),
            ("tls-sample.key", None),
            (".env.defaults", None),
        ] {
            assert_eq!(pattern_for(name.as_ref()).as_deref(), pattern, "{name}");
        }
    }
}
