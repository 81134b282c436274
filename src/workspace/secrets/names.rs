//! The names by which generated files and the parts of a git directory are known. Each is whole, or
//! has a `*` at one end.

/// Directories of installed packages and of tools' caches. Their keys and certificates are public.
#[rustfmt::skip]
pub const PACKAGE_DIRECTORIES: &[&str] = &[
    "node_modules", "bower_components", "jspm_packages", ".pnpm-store", ".yarn", "site-packages",
    "__pypackages__", "__pycache__", ".eggs", "*.egg-info", "*.dist-info", ".tox", ".nox", ".pixi",
    ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".dart_tool", "Pods", "elm-stuff",
    ".lake",
];

/// A directory that has one of these is a Python or Conda environment.
pub const ENVIRONMENT_MARKERS: &[&str] = &["pyvenv.cfg", "conda-meta"];

/// Directories that builds write to. A build may copy a file of credentials there.
#[rustfmt::skip]
pub const BUILD_DIRECTORIES: &[&str] = &[
    "target", "build", "_build", ".build", "builddir", "build-*", "cmake-build-*", "CMakeFiles",
    "dist", "dist-newstyle", "out", "obj", "bin", "deps", "_deps", ".deps", ".libs",
    "autom4te.cache", "vendor", "generated", "__generated__", "coverage", "htmlcov", ".nyc_output",
    "test-results", "playwright-report", "_site", ".gradle", ".kotlin", ".cxx", ".bloop",
    ".stack-work", "_opam", ".zig-cache", "zig-cache", "zig-out", ".next", ".nuxt", ".output",
    ".svelte-kit", ".angular", ".astro", ".docusaurus", ".parcel-cache", ".turbo", ".vite", ".venv",
    "venv",
];

/// A directory that has one of these is build output, whatever its name.
pub const BUILD_MARKERS: &[&str] = &["CACHEDIR.TAG", "CMakeCache.txt", "build.ninja", "meson-info"];

/// Files that tools write beside the sources, and ignored files that git or an agent must read.
#[rustfmt::skip]
pub const BUILD_FILES: &[&str] = &[
    "*.o", "*.a", "*.so", "*.d", "*.lo", "*.la", "*.ko", "*.obj", "*.rlib", "*.hi", "*.gch",
    "*.pch", "*.gcda", "*.gcno", "*.class", "*.jar", "*.pyc", "*.pyo", "*.beam", "*.elc", "*.wasm",
    "*.node", "*.map", "*.d.ts", "*.tsbuildinfo", "*.pb.go", "*.pb.h", "*.pb.cc", "*_pb2.py",
    "*_pb2.pyi", "*_pb2_grpc.py", "*.g.dart", "*.mo", "*.aux", "*.toc", "*.lock",
    "package-lock.json", "pnpm-lock.yaml", "go.sum", "go.work", "go.work.sum", ".pnp.*",
    "_version.py", ".coverage", ".eslintcache", "compile_commands.json", "CMakeCache.txt",
    "cmake_install.cmake", "Makefile", "Makefile.in", "configure", "config.h.in", "config.status",
    "config.guess", "config.sub", "aclocal.m4", "libtool", "ltmain.sh", "depcomp", "install-sh",
    "missing", "compile", "stamp-h1", ".python-version", ".node-version", ".nvmrc",
    ".tool-versions", ".DS_Store", ".gitattributes", "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md",
    "AGENTS.override.md", "GEMINI.md",
];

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
pub const PLACEHOLDERS: &[&str] = &[".gitkeep", ".keep", ".gitignore"];

/// What git keeps in a git directory that has no URL or setting in it.
#[rustfmt::skip]
pub const GIT_DATA: &[&str] = &[
    "objects", "refs", "packed-refs", "shallow", "index", "sharedindex.*", "info", "description",
    "commondir", "gitdir", "locked", "rr-cache", "lost-found", "gc.pid", "fsmonitor--daemon*",
    "*.lock",
];

/// What git keeps there that can quote a URL. So can the files whose names are in capitals.
#[rustfmt::skip]
pub const GIT_TEXT: &[&str] = &[
    "logs", "hooks", "branches", "remotes", "rebase-apply", "rebase-merge", "sequencer", "gc.log",
];

/// What Git LFS needs in its directory. Its logs have the URLs of failed transfers.
pub const LFS_DATA: &[&str] = &["objects", "tmp", "incomplete", "cache"];
