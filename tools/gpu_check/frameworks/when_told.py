"""Imports PyTorch, says so, and runs a script once standard input is closed.

usage: when_told.py SCRIPT [ARGUMENT...]
"""

import importlib
import runpy
import sys

if __name__ == "__main__":
    importlib.import_module("torch")
    print("ready", flush=True)
    sys.stdin.read()
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
