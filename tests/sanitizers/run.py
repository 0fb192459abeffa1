"""Runs the rings and the supervisor under ThreadSanitizer, and under ASan with UBSan."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PLAIN = ROOT / "build"
LEAKS = ROOT / "tests/sanitizers/leaks.supp"
SANITIZERS = {
    "thread": "-fsanitize=thread",
    "address": "-fsanitize=address,undefined -fno-sanitize-recover=all",
}


def build(name: str) -> Path:
    folder = ROOT / f"build-{name}"
    if not (folder / "build.ninja").exists():
        flags = f"-O0 -gline-tables-only -w -D_GLIBCXX_ASSERTIONS {SANITIZERS[name]}"
        defines = ["-DCMAKE_CXX_COMPILER=clang++-22", f"-DCMAKE_CXX_FLAGS_RELEASE={flags}"]
        subprocess.run(["cmake", "-S", ROOT, "-B", folder, "--preset", "dev", *defines], check=True)
    jobs = os.environ.get("GPUREWIND_JOBS", str(os.cpu_count()))
    subprocess.run(["cmake", "--build", folder, "-j", jobs, "--target", "storm"], check=True)
    shutil.copy(PLAIN / "lib/libgpurewind_preload.so", folder / "tests")
    return folder / "tests/storm"


def run(*command: str | Path) -> str:
    """Gives the output. A child's finding changes no exit code, so the text is searched too."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    if done.returncode != 0 or "Sanitizer" in done.stderr or "runtime error" in done.stderr:
        sys.exit(f"{done.stdout}{done.stderr}{' '.join(map(str, command))}: exit {done.returncode}")
    return done.stdout.strip()


def exercise(name: str, storm: Path, scratch: Path) -> None:
    os.environ["LSAN_OPTIONS"] = f"suppressions='{LEAKS}':print_suppressions=0"
    trace = scratch / "together"
    print(f"{name}, rings:", run(storm, "check", trace, run(storm, "together", trace, scratch)))
    trace = scratch / "supervised"
    calls = run(storm, "record", trace, scratch, storm, "job")
    print(f"{name}, supervisor:", run(storm, "check", trace, calls))
    job: list[str | Path] = [PLAIN / "bin/gpurewind-standin", "--", PLAIN / "tests/cuda_job"]
    run(storm, "record", scratch / "cuda", scratch, *job, "Storm")
    print(f"{name}, supervisor of a CUDA job: clean")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev sanitize", description=__doc__)
    parser.add_argument("sanitizer", nargs="?", choices=SANITIZERS, help="both by default")
    chosen = parser.parse_args().sanitizer
    for name in [chosen] if chosen else SANITIZERS:
        storm = build(name)
        with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="storm-") as scratch:
            exercise(name, storm, Path(scratch))


if __name__ == "__main__":
    main()
