"""Prints what HolisticTraceAnalysis takes, after its imports, to find a trace's queue depths."""

import json
import sys
import time
from pathlib import Path

from hta.trace_analysis import TraceAnalysis


def memory(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


path = Path(sys.argv[1])
before, start = memory("VmRSS"), time.perf_counter_ns()
analysis = TraceAnalysis({0: str(path)}, str(path.parent), include_last_profiler_step=True)
depths = analysis.get_queue_length_time_series([0])[0]
elapsed = time.perf_counter_ns() - start
deepest = int(depths.queue_length.max())
print(json.dumps({"time": elapsed, "memory": memory("VmHWM") - before, "deepest": deepest}))
