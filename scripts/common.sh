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
