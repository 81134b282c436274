# shellcheck shell=bash
# Set-up that the scripts share.

# Takes PROGRAM:PACKAGE pairs, where a program is a name on PATH or the path of any file.
need_packages() {
  local missing=() pair as_root=()
  for pair in "$@"; do
    command -v "${pair%:*}" >/dev/null || [ -e "${pair%:*}" ] || missing+=("${pair#*:}")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  command -v apt-get >/dev/null || { echo "Install these first: ${missing[*]}" >&2; return 1; }
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

need_rust() {
  command -v cargo >/dev/null || PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
  command -v cargo >/dev/null || { echo "Install Rust 1.88 or later first: https://rustup.rs" >&2; return 1; }
}

# Sets $tools to a place that an ordinary user can read too, and only its owner can change.
need_tools() {
  umask 022
  if [ "$(id -u)" = 0 ]; then tools=/var/cache; else tools=${XDG_CACHE_HOME:-$HOME/.cache}; fi
  tools=$tools/safe-cli-test-tools
  mkdir -p "$tools"
}

need_python_tools() {
  need_packages /usr/share/doc/python3-venv:python3-venv
  need_tools
  cmp -s tests/requirements.txt "$tools/python/installed" && return 0
  /usr/bin/python3 -m venv --clear "$tools/python"
  "$tools/python/bin/pip" install --quiet --disable-pip-version-check -r tests/requirements.txt
  cp tests/requirements.txt "$tools/python/installed"
}

need_agents() {
  need_packages node:nodejs npm:npm
  need_tools
  local agents=(@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 @google/gemini-cli@0.72.0 opencode-ai@1.19.5)
  if [ "$(cat "$tools/agents/installed" 2>/dev/null)" != "${agents[*]}" ]; then
    npm install --silent --ignore-scripts --no-audit --no-fund --prefix "$tools/agents" "${agents[@]}"
    echo "${agents[*]}" > "$tools/agents/installed"
  fi
}

# The one that this machine's apt uses.
debian_mirror() {
  # shellcheck disable=SC2016
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}
