"""Two hosts, made of network namespaces that a virtual cable joins.

The script runs itself again in namespaces of its own, which are the first host. Nothing outside them can be reached,
and all that it starts ends with it.
"""

import os
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from job import MPIRUN, TIMEOUT, JobTest, is_running

SKIPPED = 77
ISOLATE = ["unshare", "--user", "--map-root-user", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
NEAR = "192.0.2.1"
FAR = "192.0.2.2"


def run(*command: str) -> None:
    subprocess.run(command, check=True)


class HostsTest(JobTest):
    def setUp(self) -> None:
        super().setUp()
        host = subprocess.Popen(["unshare", "--net", "--uts", "sh", "-c", "hostname far && exec sleep infinity"])
        self.addCleanup(host.wait)
        self.addCleanup(host.kill)
        self.wait_until(lambda: Path(f"/proc/{host.pid}/comm").read_text() == "sleep\n")
        there = ["nsenter", "--target", str(host.pid), "--net", "--uts"]
        run("ip", "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", str(host.pid))
        self.addCleanup(run, "ip", "link", "delete", "cable")
        for enter, address in (([], NEAR), (there, FAR)):
            run(*enter, "ip", "address", "add", f"{address}/24", "dev", "cable")
            run(*enter, "ip", "link", "set", "cable", "up")
            run(*enter, "ip", "link", "set", "lo", "up")
        # It stands in for ssh.
        agent = self.folder / "agent"
        agent.write_text(f'#!/bin/sh\nshift\nexec {" ".join(there)} sh -c "$*"\n')
        agent.chmod(0o755)
        self.launcher = [
            *MPIRUN,
            "--host",
            f"{NEAR},{FAR}",
            "-np",
            "2",
            "--bind-to",
            "none",
            "--mca",
            "plm_rsh_agent",
            str(agent),
            "--mca",
            "pml",
            "ob1",
            "--mca",
            "btl",
            "tcp,self",
        ]

    def sent_bytes(self) -> int:
        lines = Path("/proc/net/dev").read_text().splitlines()
        return next(int(line.split()[9]) for line in lines if line.split()[0] == "cable:")

    def test_training_crosses_the_cable(self) -> None:
        self.assert_same_bits_as_alone(self.launcher)
        # Seven steps of weights and gradients; starting the job takes a few kilobytes.
        self.assertGreater(self.sent_bytes(), 500_000)

    def test_a_cut_cable_ends_both_processes(self) -> None:
        job = self.start_endless(self.launcher)
        run("ip", "link", "set", "cable", "down")
        self.wait_until(lambda: not is_running(self.pid(0)) and not is_running(self.pid(1)), 3 * TIMEOUT)
        for rank in (0, 1):
            self.assertRegex(
                self.errors(str(rank)),
                rf"timed out after {TIMEOUT} s in .+, waiting for (process {1 - rank}|the other)",
            )
        # mpirun may wait for its own helper on the host that it has lost.
        job.kill()


def obstacle() -> str | None:
    for tool in ("unshare", "nsenter", "ip", "hostname"):
        if shutil.which(tool) is None:
            return f"{tool} is not installed"
    trial = subprocess.run([*ISOLATE, "ip", "link", "add", "type", "veth"], capture_output=True, text=True, check=False)
    return trial.stderr.strip() if trial.returncode != 0 else None


if __name__ == "__main__":
    if os.environ.get("PLAIT_ISOLATED"):
        unittest.main()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if reason := obstacle():
        print(f"skipped: this system cannot make network namespaces: {reason}")
        sys.exit(SKIPPED)
    os.execvpe(ISOLATE[0], [*ISOLATE, sys.executable, *sys.argv], os.environ | {"PLAIT_ISOLATED": "1"})
