"""What a job can and cannot do under `gpurewind fit`."""

import json
import shlex
import socket
import subprocess
import sys

import pytest

JOB = """
import pathlib, socket, sys, torch

model = torch.nn.Linear(64, 64).cuda()
optimizer = torch.optim.SGD(model.parameters())
port, unix_socket, *folders = sys.argv[1:]
for folder in map(pathlib.Path, folders):
    torch.save(model.state_dict(), folder / "last.pt")
    (folder / "best.pt").unlink()
    (folder / "new.txt").write_text("new")
    assert (folder / "new.txt").read_text() == "new"
for family, address in [(socket.AF_INET, ("127.0.0.1", int(port))), (socket.AF_UNIX, unix_socket)]:
    socket.socket(family).connect_ex(address)
while True:
    model(torch.ones(8, 64).cuda()).sum().backward()
    optimizer.step()
"""
AS_ROOT = []
AS_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
# No further namespace may be made, and this one's rights are dropped.
NO_SANDBOX = [
    *("unshare", "--map-root-user", "sh", "-c"),
    'echo 0 >/proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-all "$@"',
    "sh",
]


class Machine:
    """Checkpoints on two mounts, and two mock servers."""

    def __init__(self, build, folder):
        self.program = build / "bin/gpurewind"
        self.folder = folder
        (folder / "job.py").write_text(JOB)
        self.servers = [socket.create_server(("127.0.0.1", 0)), socket.socket(socket.AF_UNIX)]
        self.servers[1].bind(str(folder / "socket"))
        self.servers[1].listen()

    def fit(self, wrapper, *flags):
        """Returns the command's result, and what the two folders then hold."""
        job = [sys.executable, "job.py", self.servers[0].getsockname()[1], "socket", "a", "b c"]
        command = [*wrapper, self.program, "fit", "--json", "--gpu", "t4", *flags, "--", *job]
        script = f"""
            mkdir -p a 'b c' && mount -t tmpfs -o size=1m none 'b c' || exit 99
            for folder in a 'b c'; do echo old | tee "$folder/last.pt" >"$folder/best.pt"; done
            {shlex.join(map(str, command))}; code=$?
            grep -a '' a/* 'b c'/* >files
            exit $code"""
        unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
        done = subprocess.run(unshare, cwd=self.folder, capture_output=True, text=True, check=False)
        return done, (self.folder / "files").read_bytes().splitlines()

    def connections(self):
        def was_reached(server):
            server.setblocking(False)
            try:
                server.accept()[0].close()
            except BlockingIOError:
                return False
            return True

        return [was_reached(server) for server in self.servers]


UNCHANGED = [b"a/best.pt:old", b"a/last.pt:old", b"b c/best.pt:old", b"b c/last.pt:old"]


@pytest.fixture
def machine(build, tmp_path_factory):
    made = Machine(build, tmp_path_factory.mktemp("m"))
    yield made
    for server in made.servers:
        server.close()


@pytest.mark.parametrize("wrapper", [AS_ROOT, AS_USER], ids=["root", "user"])
def test_writes_are_thrown_away_and_servers_are_out_of_reach(machine, wrapper):
    done, files = machine.fit(wrapper)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["fits"] is True
    assert files == UNCHANGED
    assert machine.connections() == [False, False]


def test_each_permission_opens_only_its_own_way(machine):
    _, files = machine.fit(AS_ROOT, "--allow-writes")
    assert b"b c/new.txt:new" in files
    assert machine.connections() == [False, False]
    (machine.folder / "a/new.txt").unlink()
    _, files = machine.fit(AS_ROOT, "--allow-network")
    assert files == UNCHANGED
    assert machine.connections()[0]


@pytest.mark.parametrize("flags", [[], ["--allow-writes"], ["--allow-network"]])
def test_with_no_sandbox_the_job_does_not_start(machine, flags):
    done, files = machine.fit(NO_SANDBOX, *flags)
    assert done.returncode == 1
    assert "add --allow-writes and --allow-network" in done.stderr
    assert files == UNCHANGED


def test_with_no_sandbox_and_both_permissions_it_runs(machine):
    done, _ = machine.fit(NO_SANDBOX, "--allow-writes", "--allow-network")
    assert json.loads(done.stdout)["fits"] is True
    assert machine.connections() == [True, True]


def test_a_job_is_ended_at_its_time(build):
    command = [build / "bin/gpurewind", "fit", "--timeout", "1s", "--", "sleep", "1000"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "the job was ended after 1.00 s (--timeout)" in done.stdout
