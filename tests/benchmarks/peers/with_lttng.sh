#!/usr/bin/env bash
# Runs a command while LTTng records its tracepoints into FOLDER/trace.
# usage: unshare --map-root-user --mount --net with_lttng.sh FOLDER COMMAND...
# In those namespaces LTTng has no network, and its fixed paths lead into FOLDER.
set -euo pipefail
folder=$1
shift

mkdir -p "$folder/run"
mount --bind "$folder/run" /var/run
mount -t tmpfs tmpfs /dev/shm
export LTTNG_HOME=$folder LTTNG_UST_REGISTER_TIMEOUT=60000

lttng-sessiond --no-kernel --quiet &
daemon=$!
trap 'kill $daemon; wait $daemon' EXIT
control() { lttng --no-sessiond --quiet "$@"; }
for _ in {1..600}; do
  control list 2>/dev/null && break
  sleep 0.1
done

control create benchmark --output "$folder/trace"
# As large as the recorder's ring, and overwritten when full as that is.
control enable-channel --userspace --overwrite --subbuf-size 1M --num-subbuf 8 launches
control enable-event --userspace --channel launches benchmark:launch
control start
"$@"
control destroy benchmark
