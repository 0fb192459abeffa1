# shellcheck shell=bash
# The benchmark's peers. They go into the cache, and nothing else uses them.

: "${root:?}" "${cache:?}" "${toolchain:?source tools/setup.sh before this file}"

install_analysis() {
  "$toolchain/bin/uv" venv --quiet --python "$toolchain/bin/python" "$1"
  "$toolchain/bin/uv" pip install --quiet --compile-bytecode --no-deps --python "$1/bin/python" \
    --requirement "$root/tests/benchmarks/peers/requirements.txt"
}

# Unpacked, not installed: that needs no root, and starts no system-wide daemon.
install_lttng() {
  mkdir -p "$1/packages"
  cd "$1/packages" || return
  local package missing
  missing=$(apt-get --simulate --no-install-recommends install lttng-tools liblttng-ust-dev)
  awk '/^Inst / { print $2 }' <<<"$missing" | xargs --no-run-if-empty apt-get -qq download
  for package in *.deb; do
    [[ ! -e $package ]] || dpkg-deb --extract "$package" "$1"
  done
}

use_benchmark_peers() {
  use_pytorch
  export GPUREWIND_PYTORCH_FOLDER=${pytorch:?}
  GPUREWIND_HTA_FOLDER=$cache/hta-$(digest "$root/tests/benchmarks/peers/requirements.txt")
  export GPUREWIND_HTA_FOLDER
  install_once "$GPUREWIND_HTA_FOLDER" install_analysis
  # conda-forge has no lttng-tools. Elsewhere than on Debian and its kin, the system's is used.
  export GPUREWIND_LTTNG_FOLDER=$cache/lttng
  if apt-cache show lttng-tools >/dev/null 2>&1; then
    install_once "$GPUREWIND_LTTNG_FOLDER" install_lttng
  fi
}
