//! What the name of a file or directory says about it. Each list is of words that are a whole name,
//! or have a `*` at one end.

use std::ffi::OsStr;

/// Directories of installed packages and of tools' caches. Their keys and certificates are public.
pub const PACKAGE_DIRECTORIES: &str = "node_modules bower_components jspm_packages .pnpm-store \
    .yarn site-packages __pypackages__ __pycache__ .eggs *.egg-info *.dist-info .tox .nox .pixi \
    .hypothesis .mypy_cache .pytest_cache .ruff_cache .dart_tool Pods elm-stuff .lake";

/// A directory that has one of these is a Python or Conda environment.
pub const ENVIRONMENT_MARKERS: &str = "pyvenv.cfg conda-meta";

/// Directories that builds write to. A build may copy a file of credentials there.
pub const BUILD_DIRECTORIES: &str = "target build _build .build builddir build-* cmake-build-* \
    CMakeFiles dist dist-newstyle out obj bin deps _deps .deps .libs autom4te.cache vendor \
    generated __generated__ coverage htmlcov .nyc_output test-results playwright-report _site \
    .gradle .kotlin .cxx .bloop .stack-work _opam .zig-cache zig-cache zig-out .next .nuxt .output \
    .svelte-kit .angular .astro .docusaurus .parcel-cache .turbo .vite .venv venv";

/// A directory that has one of these is build output, whatever its name.
pub const BUILD_MARKERS: &str = "CACHEDIR.TAG CMakeCache.txt build.ninja meson-info";

/// Files that tools write beside the sources, and ignored files that git or an agent must read.
pub const BUILD_FILES: &str = "*.o *.a *.so *.d *.lo *.la *.ko *.obj *.rlib *.hi *.gch *.pch *.gcda \
    *.gcno *.class *.jar *.pyc *.pyo *.beam *.elc *.wasm *.node *.map *.d.ts *.tsbuildinfo *.pb.go \
    *.pb.h *.pb.cc *_pb2.py *_pb2.pyi *_pb2_grpc.py *.g.dart *.mo *.aux *.toc *.lock \
    package-lock.json pnpm-lock.yaml go.sum go.work go.work.sum .pnp.* _version.py .coverage \
    .eslintcache compile_commands.json CMakeCache.txt cmake_install.cmake Makefile Makefile.in \
    configure config.h.in config.status config.guess config.sub aclocal.m4 libtool \
    ltmain.sh depcomp install-sh missing compile stamp-h1 .python-version .node-version .nvmrc \
    .tool-versions .DS_Store .gitattributes CLAUDE.md CLAUDE.local.md AGENTS.md \
    AGENTS.override.md GEMINI.md";

/// The extension of a generated file, and those that show it to be one if the same stem has them.
pub const SOURCE_EXTENSIONS: [(&str, &str); 7] = [
    ("js", "ts tsx coffee d.ts js.map"),
    ("mjs", "mts d.mts mjs.map"),
    ("cjs", "cts d.cts cjs.map"),
    ("css", "scss sass less css.map"),
    ("c", "pyx y l"),
    ("cpp", "pyx"),
    ("h", "h.in y"),
];

/// Files that only keep an otherwise empty directory in git.
pub const PLACEHOLDERS: &str = ".gitkeep .keep .gitignore";

/// These are hidden even if git does not ignore them.
pub const CREDENTIAL_DIRECTORIES: &str = ".ssh .aws .azure .gnupg .kube .secrets .terraform";

/// These are hidden even if git does not ignore them, and even in build output.
pub const CREDENTIAL_FILES: &str = ".env .env.* *.env .envrc .dev.vars .netrc .npmrc .pypirc .pgpass \
    .git-credentials .htpasswd .vault-token .dockercfg .secrets \
    kubeconfig credentials credentials.json credentials.toml secrets.json secrets.toml secrets.yaml \
    secrets.yml *.tfstate *.tfstate.backup *.tfvars";

/// Files of keys. Build output has copies of the test keys, so they are not hidden there.
pub const KEYS: &str = "*.pem *.key *.p12 *.pfx *.p8 *.jks *.keystore *.ppk *.kdbx id_rsa id_dsa \
    id_ecdsa id_ed25519";

/// These show the form of a file of credentials, and have none.
pub const TEMPLATES: &str = "*.example *.sample *.template *.dist example.* sample.*";

/// What git keeps in a git directory that has no URL or setting in it.
pub const GIT_DATA: &str = "objects refs packed-refs shallow index sharedindex.* info \
    description commondir gitdir locked rr-cache lost-found gc.pid fsmonitor--daemon* *.lock";

/// What git keeps there that can quote a URL. So can the files whose names are in capitals.
pub const GIT_TEXT: &str = "logs hooks branches remotes rebase-apply rebase-merge sequencer gc.log";

/// What Git LFS needs in its directory. Its logs have the URLs of failed transfers.
pub const LFS_DATA: &str = "objects tmp incomplete cache";

pub fn is_in(list: &str, name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    list.split_ascii_whitespace().any(|word| match word.as_bytes() {
        [b'*', suffix @ ..] => name.ends_with(suffix),
        [prefix @ .., b'*'] => name.starts_with(prefix),
        whole => name == whole,
    })
}
