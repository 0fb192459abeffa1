"""Packs a folder that checks gpurewind on a GPU machine with no network and no compiler."""

import argparse
import json
import os
import re
import shutil
import sys
from pathlib import Path

from bundle import Toolchain, bundle

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "tools/gpu_check"
# The samples need the runtime, and the recorder's audit needs CUPTI. Both may be redistributed.
NVIDIA_LIBRARIES = ["cudart", "cupti"]
LARGEST = 48 << 20


def add_check(build: Path, folder: Path) -> None:
    check = folder / "check"
    litter = shutil.ignore_patterns("__pycache__")
    shutil.copytree(SOURCES / "frameworks", check / "jobs/frameworks", ignore=litter)
    for family in {script.parent for script in ROOT.glob("samples/*/*.py")}:
        if family.name != "standin":
            shutil.copytree(family, check / "jobs" / family.name, ignore=litter)
    shutil.copy(ROOT / "samples/list.json", check / "jobs")
    for script in SOURCES.glob("*.py"):
        shutil.copy(script, check)
    shutil.copy(ROOT / "tests/support/loopback.py", check)
    shutil.copy(SOURCES / "run", folder)
    layer_flags = re.findall(r'"(--no-[a-z-]+)"', (ROOT / "recorder/layers.h").read_text())
    (check / "layer_flags.txt").write_text("\n".join(layer_flags))

    entries = json.loads((ROOT / "samples/list.json").read_text()).values()
    commands = {entry["command"].split()[0] for entry in entries}
    (check / "bin").mkdir()
    for program in {"gpu_probe", *(name for name in commands if not name.endswith(".py"))}:
        shutil.copy(build / "samples" / program, check / "bin")


def add_nvidia_libraries(toolchain: Toolchain, folder: Path) -> None:
    """As they are: their licence allows no changes."""
    for name in NVIDIA_LIBRARIES:
        library = toolchain.prefix / f"lib/lib{name}.so.13"
        toolchain.copy_licence(toolchain.owner(library), folder / name)
        shutil.copy(library, folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options = parser.parse_args()
    folder = options.folder
    if (folder / "check/jobs/list.json").exists():
        for part in ("bin", "check", "lib", "share"):
            shutil.rmtree(folder / part, ignore_errors=True)
    elif folder.exists() and any(folder.iterdir()):
        sys.exit(f"dev: {folder} is neither empty nor an earlier gpu-check; name another folder")

    toolchain = Toolchain(Path(os.environ["CONDA_PREFIX"]))
    add_check(options.build, folder)
    bundle(toolchain, options.build, folder)
    add_nvidia_libraries(toolchain, folder / "check/nvidia")
    size = sum(file.stat().st_size for file in folder.rglob("*"))
    if size >= LARGEST:
        sys.exit(f"dev: {folder} holds {size >> 20} MiB, and must stay under {LARGEST >> 20}")
    print(
        f"Packed {size / (1 << 20):.1f} MiB. Copy {folder} to a GPU machine, and start ./run in it."
    )


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"dev: {error}")
