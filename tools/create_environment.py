"""Creates a conda environment on a machine with no conda client, through py-rattler from PyPI.

usage: create_environment.py ENVIRONMENT_FILE PREFIX CLIENT_FOLDER
"""

import asyncio
import importlib
import subprocess
import sys
from pathlib import Path

CLIENT = ["py-rattler==0.30.0", "PyYAML==6.0.3"]


def install_client(folder: Path) -> None:
    stamp = folder / ".complete"
    if not stamp.exists() or stamp.read_text().split() != CLIENT:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade"]
        if subprocess.run([*pip, "--target", str(folder), *CLIENT], check=False).returncode != 0:
            sys.exit("dev: set-up needs micromamba, mamba or conda, or Python 3.10+ with pip")
        stamp.write_text(" ".join(CLIENT))
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


async def create(environment_file: Path, prefix: Path) -> None:
    rattler = importlib.import_module("rattler")
    environment = importlib.import_module("yaml").safe_load(environment_file.read_text())
    records = await rattler.solve(
        [channel for channel in environment["channels"] if channel != "nodefaults"],
        [rattler.MatchSpec(spec) for spec in environment["dependencies"]],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


def main() -> None:
    environment_file, prefix, client_folder = map(Path, sys.argv[1:])
    install_client(client_folder / sys.implementation.cache_tag)
    asyncio.run(create(environment_file, prefix))


if __name__ == "__main__":
    main()
