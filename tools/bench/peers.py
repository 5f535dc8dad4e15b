"""Drives the processes of torch_peer.py, which compile side by side and then wait for their turns."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import asdict
from pathlib import Path

from workloads import HERE, Failure, Measurement, Workload, run


def with_empty_caches(folder: Path) -> dict[str, str]:
    caches = ("PLAIT_CACHE_DIR", "CUDA_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
    return os.environ | {name: str(folder / name.lower()) for name in caches}


class Peer:
    def __init__(self, workload: Workload, folder: Path, device: str, eager: bool, timeout: float) -> None:
        self.workload, self.folder, self.timeout = workload, folder, timeout
        self.weights, self.data = folder / "weights.safetensors", folder / "data.safetensors"
        self.arguments = [json.dumps(asdict(workload)), str(folder), device] + ["--eager"] * eager
        self.process: subprocess.Popen[str] | None = None
        self.about = ""
        self.results: dict[str, Measurement] = {}
        folder.mkdir()

    def prepare(self, threads: int) -> None:
        """Returns when it is ready, or has failed."""
        with (self.folder / "errors").open("w") as errors:
            self.process = subprocess.Popen(
                [sys.executable, HERE / "torch_peer.py", *self.arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env={"TORCHINDUCTOR_COMPILE_THREADS": str(threads)} | with_empty_caches(self.folder),
            )
        self.read_until("ready")

    def read_until(self, start: str) -> str:
        """The next line that starts so, or nothing if the process ends or runs out of time first."""
        assert self.process and self.process.stdout
        watchdog = threading.Timer(self.timeout, self.process.kill)
        watchdog.daemon = True
        watchdog.start()
        line = next((line for line in self.process.stdout if line.startswith(start)), "")
        watchdog.cancel()
        if not line:
            self.process.wait()
        return line

    def measure(self) -> dict[str, Measurement]:
        """Only the first call runs anything. The process has then left the GPU."""
        assert self.process and self.process.stdin
        if self.process.poll() is None:
            print("go", file=self.process.stdin, flush=True)
            if line := self.read_until("{"):
                answer = json.loads(line)
                self.about = answer["about"]
                self.results = {name: Measurement(**result) for name, result in answer["results"].items()}
            self.process.wait()
        if not self.results:
            errors = (self.folder / "errors").read_text()[-1500:]
            raise Failure(f"PyTorch failed with status {self.process.returncode}, or ran out of time:\n{errors}")
        return self.results

    def stop(self) -> None:
        if self.process and self.process.poll() is None:
            self.process.kill()
            self.process.wait()


def free_gib() -> float:
    """Of the GPU that has least."""
    return min(map(int, run(["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]).split())) / 1024


def prepare_all(peers: list[Peer], jobs: int, gib: float) -> None:
    """At most `jobs` at a time, the largest first, as far as they fit into `gib` together."""
    waiting = sorted(peers, key=lambda peer: -peer.workload.peer_gib)
    threads = min(os.cpu_count() or 1, max(4, 2 * (os.cpu_count() or 1) // min(jobs, len(peers))))
    running: dict[Future[None], int] = {}
    with ThreadPoolExecutor(jobs) as pool:
        while waiting or running:
            fitting = [one for one in waiting if not running or sum(running.values()) + one.workload.peer_gib <= gib]
            if fitting and len(running) < jobs:
                waiting.remove(fitting[0])
                running[pool.submit(fitting[0].prepare, threads)] = fitting[0].workload.peer_gib
                continue
            for ended in wait(running, return_when=FIRST_COMPLETED).done:
                ended.result()
                del running[ended]
