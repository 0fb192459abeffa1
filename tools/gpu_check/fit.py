"""Compares what `gpurewind fit` finds on the stand-in with the same job's peak on the GPU."""

from __future__ import annotations

import json

from harness import MIB, Check, Word, require

# Each job, and the module that it needs.
JOBS: dict[str, tuple[list[Word], str]] = {
    "transformer": (["frameworks/bf16_transformer.py", 4], "torch"),
    "trainer": (["pytorch/transformers_finetune.py", "--steps=4"], "transformers"),
    "convnet": (["pytorch/convnet.py", "--steps=4"], "torch"),
}
# cuBLAS's workspaces are larger on newer cards.
SLACK = 96 * MIB
TOLERANCE = 0.02


def fit(check: Check) -> None:
    def compare(name: str) -> str:
        (script, *arguments), module = JOBS[name]
        check.module_folder(module)
        job = [check.machine.python, check.script(script), *arguments]
        # These jobs save nothing, and a GPU machine's container often allows no sandbox.
        flags = ["--allow-writes", "--allow-network", "--steps", 100, "--json"]
        found = json.loads(check.run(check.gpurewind, "fit", *flags, "--", *job).stdout)
        trace, _ = check.record(name, *job)
        real = check.ask("report", trace)["devices"][0]
        least, most = found["range"]
        text = (
            f"{real['peak_reserved'] // MIB} MiB reserved, fit {least // MIB} to {most // MIB}; "
            f"{real['peak_requested'] // MIB} requested, fit {found['peak_requested'] // MIB}"
        )
        slack = SLACK + TOLERANCE * most
        require(least - slack <= real["peak_reserved"] <= most + slack, text)
        return text

    for name in JOBS:
        check.part(name, compare, name)
