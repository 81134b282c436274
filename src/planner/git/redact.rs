//! Takes credentials out of the text of git's own files.

use std::borrow::Cow;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::{config, keys};
use crate::host::Caller;

/// The sections that decide how git treats the local repository. Any other is left out, since
/// `http`, `credential`, `url`, `sendemail` and those of other tools are where credentials are kept.
const LOCAL_SECTIONS: &str = "add advice am apply blame branch checkout clean color column commit \
    committer author core diff extensions feature fetch filter format gc gpg grep i18n include \
    includeif index init lfs log mailmap maintenance merge notes pack pull push rebase receive \
    remote repack rerere revert sparse splitindex stash status submodule tag user worktree";

/// In those sections, a key that contains one of these is left out too.
const CREDENTIAL_KEYS: [&str; 12] = [
    "api-key",
    "apikey",
    "auth",
    "credential",
    "header",
    "pass",
    "proxy",
    "receivepack",
    "secret",
    "sshcommand",
    "token",
    "uploadpack",
];

/// This replaces a command line that may hold a secret. Without one, git would go on unfiltered.
const FAILING_COMMAND: &str =
    "echo safe-cli: this command may hold a secret, and needs --read .git/config >&2; false";

/// The scheme, the user and password, the host and path, and the query.
static URL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)([A-Za-z][A-Za-z0-9+.-]*://)([^/\s]*@)?([^\s?'"]*)(\?[^\s'"]*)?"#)
        .expect("it is valid")
});
static CREDENTIAL_PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i-u)(auth|key|pass|secret|sig|token)[^=&]*=").expect("it is valid")
});

/// Removes the user and password of each URL in `text`, and a query that has a credential.
pub fn redact_urls(text: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memmem::find(text, b"://").is_none() {
        return text.into();
    }
    URL.replace_all(text, |url: &Captures| {
        let [scheme, user, place, query] =
            [1, 2, 3, 4].map(|group| url.get(group).map_or(&[][..], |part| part.as_bytes()));
        // Over HTTP a token often stands alone as the user. Over SSH that is only a login name.
        let keeps_user = scheme.ends_with(b"ssh://") && !user.contains(&b':');
        let keeps_query = !CREDENTIAL_PARAMETER.is_match(query);
        [scheme, if keeps_user { user } else { b"" }, place, if keeps_query { query } else { b"" }]
            .concat()
    })
}

/// Rewrites a config file in `directory` with only its local settings. `None` if it has no more.
/// An include of a file that `is_hidden` goes too, since git stops at one that it cannot read.
pub fn redact_config(
    caller: &Caller,
    directory: &Path,
    text: &[u8],
    is_hidden: impl Fn(&Path) -> bool,
) -> Option<Vec<u8>> {
    // A comment can be a setting that was switched off, token and all.
    let is_comment = |line: &[u8]| matches!(line.trim_ascii_start(), [b'#' | b';', ..]);
    let mut is_changed =
        text.split(|&byte| byte == b'\n').any(is_comment) || *redact_urls(text) != *text;
    let (mut kept, mut required) = (Vec::new(), Vec::new());
    for setting in config::parse(text).settings {
        let (section, rest) = setting.name.split_once('.').unwrap_or_default();
        // `[branch.main]` is the old way to write `[branch "main"]`.
        let (subsection, key) = match rest.rsplit_once('.') {
            Some((subsection, key)) => (Some(subsection.as_bytes()), key),
            None => (setting.subsection.as_deref(), rest),
        };
        if !LOCAL_SECTIONS.split_whitespace().any(|local| local == section)
            || CREDENTIAL_KEYS.iter().any(|word| key.contains(word))
            || setting.is_include()
                && caller
                    .existing(&setting.path(caller, directory))
                    .is_some_and(|file| is_hidden(&file.path))
        {
            is_changed = true;
            continue;
        }
        let (subsection, mut value) = (subsection.map(redact_urls), redact_urls(&setting.value));
        if keys::is_command(&setting) && keys::may_hold_secret(&setting.value) {
            (value, is_changed) = (FAILING_COMMAND.as_bytes().into(), true);
            if section == "filter" {
                required.extend(config::write("filter.required", subsection.as_deref(), "true"));
            }
        }
        kept.extend(config::write(&format!("{section}.{key}"), subsection.as_deref(), value));
    }
    kept.extend(required);
    is_changed.then_some(kept)
}
