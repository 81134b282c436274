//! What each of git's settings can do. A key that is not listed is neither harmless nor carried.
//!
//! A list holds `section.key` names in lower case, and `section.*` for all of a section.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config::Setting;

/// Settings that run nothing, name no file and hold no secret.
const INERT: &str = "\
    add.* advice.* am.* apply.* attr.tree author.* checkout.* clean.* color.* column.* \
    commitgraph.* committer.* feature.* grep.* i18n.* index.* log.* mailinfo.* notes.* pack.* \
    pretty.* rebase.* repack.* rerere.* revert.* splitindex.* stash.* status.* tag.* \
    versionsort.* worktree.* \
    blame.blankboundary blame.coloring blame.date blame.showemail blame.showroot \
    branch.autosetupmerge branch.autosetuprebase branch.description branch.merge branch.rebase \
    branch.sort branch.vscode-merge-base \
    commit.cleanup commit.gpgsign commit.status commit.verbose \
    core.abbrev core.autocrlf core.bigfilethreshold core.checkroundtripencoding core.checkstat \
    core.commentchar core.commentstring core.commitgraph core.compression core.eol core.filemode \
    core.fscache core.fsync core.fsyncmethod core.ignorecase core.ignorestat \
    core.logallrefupdates core.longpaths core.loosecompression core.multipackindex core.notesref \
    core.precomposeunicode core.preloadindex core.quotepath core.safecrlf core.sharedrepository \
    core.sparsecheckout core.sparsecheckoutcone core.splitindex core.symlinks core.trustctime \
    core.untrackedcache core.usereplacerefs core.warnambiguousrefs core.whitespace \
    diff.algorithm diff.binary diff.colormoved diff.context diff.ignoresubmodules \
    diff.indentheuristic diff.mnemonicprefix diff.noprefix diff.renamelimit diff.renames \
    diff.submodule diff.wordregex diff.xfuncname \
    fetch.fsckobjects fetch.parallel fetch.prune fetch.prunetags fetch.recursesubmodules \
    fetch.writecommitgraph filter.required \
    gc.auto gc.autodetach gc.autopacklimit gc.pruneexpire gc.reflogexpire \
    gc.reflogexpireunreachable gpg.format gpg.mintrustlevel \
    init.defaultbranch init.defaultobjectformat init.defaultrefformat \
    lfs.allowincompletepush lfs.concurrenttransfers lfs.fetchexclude lfs.fetchinclude \
    lfs.setlockablereadonly lfs.skipdownloaderrors maintenance.auto maintenance.autodetach \
    merge.autostash merge.conflictstyle merge.directoryrenames merge.ff merge.log merge.name \
    merge.renamelimit merge.renames merge.renormalize merge.stat merge.verifysignatures \
    protocol.version pull.autostash pull.ff pull.rebase \
    push.autosetupremote push.default push.followtags push.gpgsign push.recursesubmodules \
    receive.denycurrentbranch receive.denydeletes receive.denynonfastforwards \
    receive.fsckobjects submodule.active submodule.fetchjobs submodule.recurse tar.umask \
    transfer.fsckobjects uploadpack.allowanysha1inwant uploadpack.allowfilter \
    branch.gh-merge-base core.hidedotfiles format.pretty gc.writecommitgraph \
    maintenance.strategy user.email user.name user.signingkey user.useconfigonly";

/// Settings that run nothing, and that belong to one repository or can hold a secret.
const INERT_AND_LOCAL: &str = "\
    core.bare core.repositoryformatversion extensions.compatobjectformat extensions.objectformat \
    extensions.preciousobjects extensions.refstorage extensions.relativeworktrees \
    extensions.worktreeconfig http.lowspeedlimit http.lowspeedtime http.postbuffer http.version \
    lfs.access lfs.locksverify lfs.repositoryformatversion remote.fetch remote.gh-resolved \
    remote.mirror remote.partialclonefilter remote.promisor remote.prune remote.push \
    remote.skipdefaultupdate remote.skipfetchall remote.tagopt submodule.branch \
    submodule.fetchrecursesubmodules submodule.ignore submodule.shallow";

/// Each names a remote or gives its URL.
const REMOTES: &str = "\
    branch.pushremote branch.remote extensions.partialclone lfs.pushurl lfs.url \
    remote.pushdefault remote.pushurl remote.url submodule.url";

/// Each is a command line, or the name of a program.
const COMMANDS: &str = "\
    core.editor diff.command diff.external diff.textconv difftool.cmd filter.clean \
    filter.process filter.smudge gpg.defaultkeycommand gpg.program hook.command lfs.clean \
    lfs.smudge merge.driver mergetool.cmd sequence.editor tar.command trailer.cmd trailer.command";

/// Commands that git on the host runs too, and that the sandbox has no use for.
const HOST_COMMANDS: &str =
    "core.askpass core.fsmonitor core.gitproxy core.pager core.sshcommand credential.helper";

/// Each names a file that git reads, and that is meant to be shared.
const FILES: &str = "\
    blame.ignorerevsfile commit.template core.attributesfile core.excludesfile diff.orderfile \
    format.signaturefile fsck.skiplist gpg.allowedsignersfile gpg.revocationfile mailmap.file";

/// The rest of what decides a result. These are the user's to set, and not the command's.
const TRUSTED: &str = "\
    blame.* branch.mergeoptions commit.* core.protecthfs core.protectntfs diff.* difftool.* \
    fetch.all filter.* format.* fsck.* gc.* hook.* hooks.* lfs.priority lfs.storage mailmap.* \
    merge.* mergetool.* protocol.allow pull.* push.useforceifincludes \
    remote.pushdefault safe.* submodule.propagatebranches trailer.*";

/// How a setting of the user's gets into the sandbox.
pub(super) enum Carry {
    Value,
    Command,
    Alias,
    File,
    Hooks,
    Template,
}

pub(super) fn how_to_carry(setting: &Setting) -> Option<Carry> {
    let name = &*setting.name;
    // A subsection can be a URL with a password.
    if setting.subsection.as_deref().is_some_and(may_hold_secret) {
        return None;
    }
    match name {
        "core.hookspath" => Some(Carry::Hooks),
        "init.templatedir" => Some(Carry::Template),
        _ if name.starts_with("alias.") => Some(Carry::Alias),
        _ if lists(COMMANDS, name) => Some(Carry::Command),
        _ if lists(FILES, name) => Some(Carry::File),
        _ if lists(INERT, name) => Some(Carry::Value),
        // Hooks read their own settings from `hooks`, under any name.
        _ if name.starts_with("hooks.") && may_hold_secret(name.as_bytes()) => None,
        _ if name.starts_with("hooks.") && may_hold_secret(&setting.value) => None,
        _ if lists(TRUSTED, name) => Some(Carry::Value),
        _ => None,
    }
}

pub(super) fn names_file(setting: &Setting) -> bool {
    lists(FILES, &setting.name)
}

pub(super) fn is_command(setting: &Setting) -> bool {
    lists(COMMANDS, &setting.name)
}

/// The words of a command that look like paths, such as its script's.
pub(super) fn paths_in_command(setting: &Setting, home: &Path) -> Vec<PathBuf> {
    if !is_command(setting) && !lists(HOST_COMMANDS, &setting.name) {
        return Vec::new();
    }
    let words = setting.value.split(|byte| b" \t\n\"'|;&()<>!=".contains(byte));
    let paths = words.filter(|word| word.contains(&b'/') || word.contains(&b'.'));
    paths.map(|word| expand_home(Path::new(OsStr::from_bytes(word)), home)).collect()
}

/// As a shell would.
pub(super) fn expand_home(word: &Path, home: &Path) -> PathBuf {
    let rest = word.strip_prefix("~").or(word.strip_prefix("$HOME"));
    rest.map_or(word.into(), |rest| home.join(rest))
}

/// Whether git on the host can obey this setting from a repository that the command wrote.
pub(super) fn is_harmless(setting: &Setting) -> bool {
    let (name, value) = (&*setting.name, &*setting.value);
    match name {
        "core.attributesfile" | "core.excludesfile" | "core.hookspath" => value == b"/dev/null",
        "core.protecthfs" | "core.protectntfs" => setting.is_true(),
        // Git reads only commit ids from this file, and ignores `safe` in a repository's config.
        "blame.ignorerevsfile" | "safe.barerepository" | "safe.directory" => true,
        "credential.helper" => value.is_empty(),
        "merge.driver" => matches!(value, b"true" | b"false"),
        // With `%n`, or by naming a `pretty` format that has it, this adds `exec` lines to a rebase.
        "rebase.instructionformat" => false,
        "core.fsmonitor" => !setting.is_true(),
        "core.editor" | "core.pager" | "sequence.editor" => {
            matches!(value, b"" | b":" | b"true" | b"cat")
        }
        "submodule.update" => matches!(value, b"checkout" | b"rebase" | b"merge" | b"none"),
        "filter.clean" | "filter.smudge" | "filter.process" => is_stock_lfs_filter(value),
        // `transport::address` and an unknown `scheme://` run a remote helper.
        _ if lists(REMOTES, name) => {
            let url = String::from_utf8_lossy(value);
            let is_scheme = |text: &str| !text.contains(['/', '[', '@']);
            let schemes = ["file", "git", "git+ssh", "http", "https", "ssh", "ssh+git"];
            match url.split_once(':').filter(|(scheme, _)| is_scheme(scheme)) {
                Some((scheme, rest)) if rest.starts_with("//") => schemes.contains(&scheme),
                Some((_, rest)) if rest.starts_with(':') => false,
                _ => !url.starts_with('-'),
            }
        }
        _ => lists(INERT, name) || lists(INERT_AND_LOCAL, name),
    }
}

fn is_stock_lfs_filter(command: &[u8]) -> bool {
    let stock = [
        "git-lfs clean -- %f",
        "git-lfs smudge -- %f",
        "git-lfs smudge --skip -- %f",
        "git-lfs filter-process",
        "git-lfs filter-process --skip",
    ];
    stock.iter().any(|stock| stock.as_bytes() == command)
}

/// A command line is free text, so this errs towards yes.
pub(super) fn may_hold_secret(text: &[u8]) -> bool {
    let signs = [
        "://",
        "token",
        "passw",
        "passphrase",
        "pass:",
        "secret",
        "bearer",
        "authorization",
        "credential",
        "apikey",
        "api_key",
        "api-key",
        "key=",
        "-key ",
        " -k ",
        "extraheader",
    ];
    let text = String::from_utf8_lossy(text).to_ascii_lowercase();
    signs.iter().any(|sign| text.contains(sign))
}

fn lists(list: &str, name: &str) -> bool {
    let has = |entry: &str| {
        memchr::memmem::find_iter(list.as_bytes(), entry).any(|at| {
            let (before, after) = (&list[..at], &list[at + entry.len()..]);
            (before.is_empty() || before.ends_with(' '))
                && (after.is_empty() || after.starts_with(' '))
        })
    };
    has(name) || name.split_once('.').is_some_and(|(section, _)| has(&format!("{section}.*")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_harmless_unless_it_runs_a_helper() {
        let harmless = |url: &str| is_harmless(&Setting::new(b"remote.o.url", url).unwrap());
        for url in ["https://a/b", "git@a:b/c", "../a::b", "ssh://[::1]/a", "origin", "."] {
            assert!(harmless(url), "{url}");
        }
        for url in ["ext::sh -c x", "fd::3", "evil://a", "-oProxyCommand=x"] {
            assert!(!harmless(url), "{url}");
        }
    }
}
