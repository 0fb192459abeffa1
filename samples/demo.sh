#!/usr/bin/env bash
# Records a crash, finds a queue limit that cures it, proves the cure, and shows both runs.
# usage: demo.sh BUILD_FOLDER [OUTPUT_FOLDER]
set -euo pipefail

build=$1
out=${2:-$build/demo}
gpurewind=$build/bin/gpurewind
job=$build/samples/run_ahead
limits=none,512,128,32,8
mkdir -p "$out"

heading() { printf '\n== %s\n' "$*"; }

# One step is enough to tell whether a real GPU can run the job.
if "$job" --steps 1 >/dev/null 2>&1; then
  on_device=()
  heading "Running on this machine's GPU"
else
  on_device=("$build/bin/gpurewind-standin" --memory 80GiB --)
  heading "No usable GPU: running on the stand-in device, whose times are modelled"
fi

heading "1. Record the job: gpurewind record -o crash.rewind -- run_ahead"
if "${on_device[@]}" "$gpurewind" record --force -o "$out/crash.rewind" -- "$job" 2>&1; then
  echo "demo: the job did not crash; the host never got far enough ahead of this device" >&2
  exit 1
fi

heading "2. Replay it under queue limits: gpurewind replay crash.rewind --max-inflight $limits"
"$gpurewind" replay "$out/crash.rewind" --max-inflight $limits

heading "3. Ask for the best limit: gpurewind tune crash.rewind"
advice=$("$gpurewind" tune "$out/crash.rewind")
head -n 1 <<<"$advice"
limit=$(sed -n '1s/.*--max-inflight \([0-9][0-9]*\).*/\1/p' <<<"$advice")
if [[ -z $limit ]]; then
  echo "demo: tune named no limit" >&2
  exit 1
fi

heading "4. Rerun the job, pacing itself at that limit: run_ahead --max-inflight $limit"
"${on_device[@]}" "$job" --max-inflight "$limit"

heading "5. View the crash beside its replay: gpurewind view crash.rewind paced.rewind"
"$gpurewind" replay "$out/crash.rewind" --max-inflight "$limit" --force -o "$out/paced.rewind" >/dev/null
view=("$gpurewind" view "$out/crash.rewind" "$out/paced.rewind")
if [[ -z ${DISPLAY:-}${WAYLAND_DISPLAY:-} ]] || ! "${view[@]}"; then
  "${view[@]}" --screenshot "$out/demo.png"
  echo "No display, so the picture is in $out/demo.png"
fi
