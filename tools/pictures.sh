#!/usr/bin/env bash
# Records three failing samples on the stand-in, and draws the documentation's pictures of them.
# usage: pictures.sh BUILD_FOLDER PYTHON OUTPUT_FOLDER
set -euo pipefail

build=$1
python=$2
out=$(realpath "$3")
samples=$(cd "$(dirname "${BASH_SOURCE[0]}")/../samples/pytorch" && pwd)
PATH=$build/bin:$PATH
export OMP_NUM_THREADS=1

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$samples"/*.py .
# Python would make a script's path absolute, and call sites would name the scratch folder.
run=("$python" -c 'import sys; sys.argv.pop(0); f = sys.argv[0]; exec(compile(open(f).read(), f, "exec"))')

# usage: record_failure TRACE GPUS MEMORY COMMAND...
record_failure() {
  if gpurewind-standin --gpus "$2" --memory "$3" -- gpurewind record -o "$1" -- "${@:4}" >log 2>&1; then
    cat log >&2
    echo "pictures: $1 did not fail" >&2
    exit 1
  fi
}

# usage: draw PICTURE VIEW_ARGUMENTS...
draw() { gpurewind view "${@:2}" --size 1920x1140 --scale 1.5 --screenshot "$out/$1"; }

record_failure crash.rewind 1 80GiB "$build/lib/gpurewind/demo/run_ahead"
draw demo.png crash.rewind --max-inflight 8

record_failure fragmented.rewind 1 16GiB "${run[@]}" fragmentation.py
draw viewer-memory.png fragmented.rewind --theme dark

record_failure hang.rewind 4 16GiB "$python" -m torch.distributed.run --nproc-per-node=4 \
  --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1 \
  --no-python "${run[@]}" late_rank.py --timeout 3
draw viewer-ranks.png hang.rewind
