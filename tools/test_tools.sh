# shellcheck shell=bash
# Other people's programs that the tests run. They stay out of the toolchain, so that a new one
# rebuilds nothing. Source tools/setup.sh first.

: "${cache:?source tools/setup.sh before this file}" "${root:?}"
real_driver=$cache/real-driver-$(digest "$root/tools/real_driver.yml")

install_real_driver() { create_environment "$root/tools/real_driver.yml" "$1"; }

use_test_tools() {
  install_once "$real_driver" install_real_driver
  export GPUREWIND_REAL_DRIVER=$real_driver
  [[ -e /lib/ld-musl-x86_64.so.1 ]] || apt_install musl ||
    echo "dev: could not install musl; its test will be skipped" >&2
}
