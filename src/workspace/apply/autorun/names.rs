//! The names of the files that tools run or obey on their own, when a folder is opened or entered.
//!
//! A pattern is one or more names in lower case, each with at most one `*`. It counts at any depth,
//! and for all that lies beneath it.

/// Patterns, and what makes them run.
#[rustfmt::skip]
pub const AUTORUN: &[(&str, &str)] = &[
    (".envrc .envrc.* .direnv", "direnv sources it on entering the directory"),
    (".autoenv .autoenv.* .autoenv_leave.zsh .env.leave", "autoenv sources it on entering or leaving"),
    (".rvmrc", "RVM sources it on entering"),
    ("mise.toml mise.*.toml .mise.toml .mise.*.toml .rtx.toml .rtx.*.toml .miserc.toml .mise \
      .config/mise mise/config*.toml mise/conf.d", "mise runs its hooks and templates on entering"),
    (".shadowenv.d", "shadowenv sets the shell's variables from it on entering"),

    (".vscode *.code-workspace .theia", "it has tasks that run on opening, and the paths of tools"),
    (".devcontainer .devcontainer.json", "its initializeCommand runs on the host"),
    (".idea .run *.ipr *.iws .fleet", "JetBrains IDEs run its startup tasks and file watchers"),
    (".zed .helix", "it names the language servers and formatters that the editor starts"),
    ("*.sublime-project .kateproject", "it names the build and language tools that the editor starts"),
    (".exrc .vimrc .gvimrc .nvimrc .nvim.lua .lvimrc .lazy.lua", "Vim or Neovim sources it on starting"),
    (".neoconf.json .vim/coc-settings.json", "it names the language servers that Vim starts"),
    (".dir-locals.el .dir-locals-2.el", "Emacs evaluates its forms on opening a file"),
    (".gdbinit .lldbinit .ghci .rprofile", "the debugger or interpreter runs it on starting there"),

    (".mcp.json .github/mcp.json", "agents start the MCP servers that it names"),
    (".claude .codex .gemini .qwen .opencode opencode.json opencode.jsonc .cursor .windsurf .kiro \
      .amazonq .roo .kilocode .continue .factory .crush.json crush.json .github/copilot",
     "it has an agent's hooks, plugins, MCP servers or permissions"),
    (".github/hooks .clinerules/hooks", "Copilot or Cline runs these hooks during a session"),
    (".aider.conf.yml", "aider runs the lint and test commands that it names"),

    (".pre-commit-config.yaml .pre-commit-config.yml prek.toml .overcommit.yml .git-hooks .githooks \
      .husky .huskyrc .huskyrc.* husky.config.js .simple-git-hooks.* simple-git-hooks.json \
      .lintstagedrc .lintstagedrc.* lint-staged.config.*", "an installed git hook runs what it names"),
    ("lefthook.yml lefthook.yaml lefthook.toml lefthook.json lefthook.jsonc lefthook-local.* \
      .lefthook .lefthook.* .lefthook-local .lefthook-local.*", "lefthook's git hooks run what it names"),
];

/// Instructions and examples, which nothing runs, even where they match a pattern above.
#[rustfmt::skip]
pub const INERT: &str = "claude.md claude.local.md agents.md gemini.md .claude/rules .cursor/rules \
    .windsurf/rules .roo/rules .amazonq/rules .kiro/steering .envrc.example .envrc.sample";

/// Nobody opens what installed packages ship beneath these.
pub const PACKAGES: &str = "node_modules site-packages";
