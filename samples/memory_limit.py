"""Plays the kernel's part at a memory limit, for machines on which no cgroup can be made.

It keeps FOLDER up to date as a version 2 memory cgroup, in ordinary files, and runs COMMAND. When
the command's descendants hold more anonymous memory than the limit, it counts a kill and sends
SIGKILL to the largest of them. It touches no real cgroup, and signals nothing else.

    memory_limit.py 800 FOLDER gpurewind record --cgroup FOLDER -- python job.py
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, (task / "children").read_text().split())
    return children + [below for child in children for below in descendants(child)]


def anonymous_bytes(pid: int) -> int:
    """With each shared page divided among its users, since a cgroup is charged for it once."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss_Anon:"):
                return int(line.split()[1]) * 1024
    return 0


def publish(folder: Path, limit: int, usage: int, peak: int, kills: int) -> None:
    files = {
        "memory.max": limit,
        "memory.current": min(usage, limit),
        "memory.peak": min(peak, limit),
        "memory.stat": f"anon {min(usage, limit)}\nfile 0\ninactive_file 0\nactive_file 0",
        "memory.events": f"low 0\nhigh 0\nmax {kills}\noom {kills}\noom_kill {kills}",
    }
    for name, content in files.items():
        # The kernel's files are never seen half written.
        (folder / "next").write_text(f"{content}\n")
        (folder / "next").replace(folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mebibytes", type=int)
    parser.add_argument("folder", type=Path)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    limit, peak = options.mebibytes << 20, 0
    killed: set[int] = set()
    options.folder.mkdir(parents=True, exist_ok=True)
    publish(options.folder, limit, 0, 0, 0)
    with subprocess.Popen(options.command) as command:
        while command.poll() is None:
            sizes = {pid: anonymous_bytes(pid) for pid in set(descendants(command.pid)) - killed}
            usage = sum(sizes.values())
            peak = max(peak, usage)
            victim = max(sizes, key=sizes.__getitem__) if usage > limit else None
            publish(options.folder, limit, usage, peak, len(killed) + (victim is not None))
            if victim is not None:
                killed.add(victim)
                os.kill(victim, signal.SIGKILL)
            time.sleep(0.05)
    sys.exit(command.returncode if command.returncode >= 0 else 128 - command.returncode)


if __name__ == "__main__":
    main()
