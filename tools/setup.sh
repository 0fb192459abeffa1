# shellcheck shell=bash
# Installs what ./dev needs on first use. Each install is named after the file that pins it, so
# checkouts share it and a changed pin gets a fresh one.

: "${root:?set root to the checkout before sourcing this file}"
cache=${GPUREWIND_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gpurewind}
# GPUREWIND_PYTORCH names another release to try, such as 2.5.1.
pytorch_release=${GPUREWIND_PYTORCH:-2.11.0}

digest() { cat "$@" | sha256sum | cut -c1-12; }
toolchain=$cache/toolchain-$(digest "$root/environment.yml")
pytorch=$cache/pytorch-$pytorch_release-$(digest "$root/tools/requirements.txt")

# install_once FOLDER INSTALLER: an interrupted install leaves no stamp and starts over.
install_once() {
  [[ -e $1/.complete ]] && return
  mkdir -p "$cache"
  (
    # ./dev python may be running under the recorder or the stand-in; installers should not.
    unset LD_PRELOAD LD_LIBRARY_PATH
    flock 9
    [[ -e $1/.complete ]] && exit
    echo "dev: installing $1 (first use only)"
    rm -rf "$1"
    "$2" "$1"
    touch "$1/.complete"
  ) 9>"$1.lock" >&2 </dev/null
}

# create_environment FILE FOLDER
create_environment() {
  local client
  for client in micromamba mamba; do
    if command -v $client >/dev/null; then
      $client env create --yes --prefix "$2" --file "$1"
      return
    fi
  done
  if command -v conda >/dev/null; then
    conda env create --prefix "$2" --file "$1"
  else
    python3 "$root/tools/create_environment.py" "$1" "$2" "$cache/conda-client"
  fi
}

install_toolchain() { create_environment "$root/environment.yml" "$1"; }

install_pytorch() {
  "$toolchain/bin/uv" venv --quiet --python "$toolchain/bin/python" "$1"
  # Another PyTorch needs the torchvision and the CUDA libraries that were released with it.
  local unpinned=()
  [[ -z ${GPUREWIND_PYTORCH:-} ]] || unpinned=(-e 's/^\(torchvision\|nvidia-.*\)==.*/\1/')
  sed -e '' "${unpinned[@]}" "$root/tools/requirements.txt" |
    "$toolchain/bin/uv" pip install --quiet --compile-bytecode --python "$1/bin/python" \
      "torch==$pytorch_release" --requirement -
}

use_toolchain() {
  install_once "$toolchain" install_toolchain
  export PATH=$toolchain/bin:$PATH CONDA_PREFIX=$toolchain
  export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache} CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
  export GPUREWIND_LINT_CACHE=$cache/lint
  # A system CUDA Toolkit must not leak into the build.
  unset LIBRARY_PATH CPATH CUDA_HOME CUDA_PATH
}

use_pytorch() {
  install_once "$toolchain" install_toolchain
  install_once "$pytorch" install_pytorch
}

# Fails, without asking for a password, where there is no apt or no root.
apt_install() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo --non-interactive)
  command -v apt-get >/dev/null && "${as_root[@]}" true 2>/dev/null || return
  echo "dev: installing $*" >&2
  # One unreachable source fails the update, and the packages may be there all the same.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "$@" >/dev/null </dev/null
}

# The window tests need an X server, a way to send it events, and Mesa's software OpenGL.
use_display_tools() {
  command -v Xvfb >/dev/null && command -v xdotool >/dev/null &&
    [[ $(PATH=$PATH:/sbin ldconfig -p) == *libGLX_mesa* ]] && return
  apt_install xvfb xdotool libglx-mesa0 libgl1-mesa-dri ||
    echo "dev: could not install Xvfb and xdotool; the window tests will be skipped" >&2
}
