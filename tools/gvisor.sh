# shellcheck shell=bash
# Installs gVisor's runsc for the tests that record under it. Source this after setup.sh.
#
# It comes from Debian 13, since Debian 12's is too old to list threads as a process's children. The
# program is static, so it is only unpacked, and apt keeps its lists apart from the system's.

: "${cache:?source tools/setup.sh first}"

install_gvisor() {
  local keys=/usr/share/keyrings/debian-archive-keyring.gpg work
  work=$(mktemp -d) && chmod 755 "$work" && mkdir -p "$work"/{lists/partial,parts} || exit
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list"
    -o "Dir::Etc::SourceParts=$work/parts" -o "Dir::State::Lists=$work/lists"
    -o "Dir::Cache=$work" -o Dir::State::Status=/dev/null)
  echo "deb [signed-by=$keys] http://deb.debian.org/debian trixie main" >"$work/sources.list"
  (cd "$work" && "${apt[@]}" update && "${apt[@]}" download runsc) &&
    dpkg-deb --extract "$work"/runsc_*.deb "$1"
  rm -rf "$work"
  # A caller's `if` turns errexit off, and a failed install must leave no stamp.
  [[ -x $1/usr/bin/runsc ]] || exit
}

# Puts runsc on PATH.
use_gvisor() {
  if command -v apt-get >/dev/null && install_once "$cache/gvisor-trixie" install_gvisor; then
    export PATH=$cache/gvisor-trixie/usr/bin:$PATH
  else
    echo "dev: could not install gVisor; the tests under it will be skipped" >&2
  fi
}
