"""Runs the commands that the README and the manual show.

A ```sh block runs as written, on the stand-in, in a folder that holds a train.py and a recording of
it. A ```bash block needs a cluster or a clone, so only its commands and flags are looked up.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, Standin

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# There is no display here, and rendezvous stays on loopback.
PRELUDE = """
set -euo pipefail
unset DISPLAY WAYLAND_DISPLAY
gpurewind() {
  if [[ $1 == view && $* != *--screenshot* ]]; then set -- "$@" --screenshot window.png; fi
  command gpurewind "$@"
}
"""
LOOPBACK = {
    "PET_RDZV_BACKEND": "c10d",
    "PET_RDZV_ENDPOINT": "127.0.0.1:0",
    "PET_LOCAL_ADDR": "127.0.0.1",
}


def blocks(language):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        )
    ]


def run_in(folder, script, build):
    shutil.copy(ROOT / "tests/frameworks/jobs/readers_job.py", folder / "train.py")
    path = f"{build / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    Standin(build, folder / "stats").run(
        *("bash", "-c", f'cd "$0"\n{PRELUDE}{script}', folder),
        gpus=2,
        env={"PATH": path, **LOOPBACK},
    )


@pytest.fixture(scope="module")
def recording(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    script = """gpurewind record -o run.rewind -- python train.py
                gpurewind replay run.rewind --max-inflight 8 -o paced.rewind"""
    run_in(folder, script, build)
    return folder


@pytest.mark.parametrize("script", blocks("sh"))
def test_a_block_runs_as_written(script, recording, build, tmp_path):
    for trace in recording.glob("*.rewind"):
        if f"-o {trace.name}" not in script:
            shutil.copytree(trace, tmp_path / trace.name)
    (tmp_path / "build").symlink_to(build)
    run_in(tmp_path, script, build)


@functools.cache
def help_of(*command):
    return subprocess.check_output([*command, "--help"], text=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_command_and_flag_that_is_shown_exists(page, build):
    text = page.read_text().replace("\\\n", " ")
    code = re.findall(r"^```(?:ba)?sh\n(.*?)^```", text, re.M | re.S)
    code += re.findall(r"(?<!`)`([^`\n]+)`", text)
    for line in "\n".join(code).splitlines():
        line = line.split("#")[0]
        for command in re.findall(r"\./dev ([a-z-]+)", line):
            assert f"\n  {command} " in help_of(ROOT / "dev"), line
        for command, rest in re.findall(
            r"(?:^|[ /])gpurewind +([a-z]+)(?![\w-])(.*?)(?: -- |$)", line
        ):
            assert f"\n  {command} " in help_of(build / "bin/gpurewind"), line
            for flag in re.findall(r" (--?[a-z][a-z-]*)", rest):
                assert re.search(rf" {flag}\b", help_of(build / "bin/gpurewind", command)), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
