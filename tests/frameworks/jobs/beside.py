"""usage: beside.py SCRIPT ARGUMENT COMMAND...

Prints the script's pid, and runs the command once the script has printed a line.
"""

import subprocess
import sys

script = [sys.executable, *sys.argv[1:3]]
with subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
    assert other.stdout is not None and other.stdout.readline()
    print(other.pid, flush=True)
    sys.exit(subprocess.call(sys.argv[3:]))
