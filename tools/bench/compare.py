#!/usr/bin/env python3
"""Times whole training steps in Plait and in PyTorch, and checks that their losses and gradient norms agree.

    tools/bench/compare.py                        all workloads on the GPU
    tools/bench/compare.py gpt2 --set batch=8     another shape
    tools/bench/compare.py mlp --device cpu       against PyTorch eager on the CPU
    tools/bench/compare.py llama moe --plait-only --trace traces

First the model files are made and PyTorch compiles, side by side. Then each measurement has the machine to itself.
It needs PyTorch and safetensors in the Python that runs it, and timm for the image models.
"""

import argparse
import contextlib
import json
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from peers import Peer, free_gib, prepare_all, with_empty_caches
from plait_models import prepare_model
from workloads import (
    CHECKED_STEPS,
    WORKLOADS,
    Failure,
    Measurement,
    Workload,
    add_program_option,
    run_plait,
    samples_flag,
)

# Relative, for the losses and for the first gradient's norm. Below f32 the two sides round at different places.
TOLERANCES = {"f32": (1e-4, 2e-3), "bf16": (2e-2, 5e-2), "fp8": (2e-2, 1e-1)}
TITLES = {"eager": "PyTorch eager", "compiled": "torch.compile + graph"}


def largest_difference(pairs: list[tuple[float, float]]) -> float:
    differences = [abs(ours - theirs) / abs(theirs) for ours, theirs in pairs]
    return math.inf if any(map(math.isnan, differences)) else max(differences, default=0)


@dataclass
class Comparison:
    workload: str
    precision: str
    sizes: dict[str, int]
    about: str = ""
    peers: dict[str, Measurement] = field(default_factory=dict)
    plait: Measurement | None = None
    warm_first_step_seconds: float | None = None
    train_step_seconds: float | None = None
    loss_difference: float | None = None
    grad_norm_difference: float | None = None
    errors: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self.errors.append(str(failure))

    def check(self, plait: Measurement) -> None:
        peers = self.peers.values()
        self.loss_difference = largest_difference(
            [pair for peer in peers for pair in zip(plait.losses, peer.losses, strict=True)]
        )
        self.grad_norm_difference = largest_difference(
            [(plait.grad_norms[0], peer.grad_norms[0]) for peer in peers if peer.grad_norms]
        )
        loss_tolerance, norm_tolerance = TOLERANCES[self.precision]
        if self.loss_difference > loss_tolerance or self.grad_norm_difference > norm_tolerance:
            raise Failure("the losses or gradient norms do not agree")

    def report(self) -> str:
        lines = [f"{self.workload}, {self.precision}; {self.about}"]
        sides = {TITLES[name]: peer for name, peer in self.peers.items()} | {"Plait": self.plait}
        if self.peers or self.plait:
            lines.append(f"  {'':22}{'ms a step':>10}{'to Plait':>10}{'peak GiB':>10}{'first step':>12}  losses")
        for title, side in sides.items():
            if side is None:
                continue
            ratio = f"{side.step_seconds / self.plait.step_seconds:.3f}x" if self.plait else "-"
            peak = f"{side.peak_bytes / 2**30:.2f}" if side.peak_bytes else "-"
            lines.append(
                f"  {title:22}{side.step_seconds * 1e3:10.4g}{ratio:>10}{peak:>10}"
                f"{side.first_step_seconds:10.1f} s  {' '.join(f'{loss:.4f}' for loss in side.losses)}"
            )
        if self.warm_first_step_seconds and self.train_step_seconds:
            lines.append(
                f"  Plait's first step with warm caches: {self.warm_first_step_seconds:.1f} s; training from a file: "
                f"{self.train_step_seconds * 1e3:.4g} ms a step"
            )
        if self.loss_difference is not None:
            lines.append(
                f"  losses differ by {self.loss_difference:.1e}, the first gradient's norm by "
                f"{self.grad_norm_difference:.1e}"
            )
        return "\n".join(lines + [f"  FAILED: {error.strip()}" for error in self.errors])


class Row:
    """One workload. Beside a peer, Plait's caches start empty, as the peer's do."""

    def __init__(self, name: str, workload: Workload, options: argparse.Namespace, scratch: Path) -> None:
        self.workload, self.options = workload, options
        self.model = (options.models or scratch) / f"{name}.json"
        self.log = scratch / f"{name}.log"
        self.environment = None if options.plait_only else with_empty_caches(scratch / f"{name}-caches")
        self.peer: Peer | None = None
        self.result = Comparison(name, workload.precision, workload.sizes)

    def prepare(self) -> None:
        with self.result.noting_failure():
            prepare_model(self.options.plait, self.workload, self.model)

    def plait(self, command: str, *words: object) -> str:
        line = [command, self.model, "--precision", self.workload.precision, "--backend", self.options.device, *words]
        return run_plait(self.options.plait, *line, environment=self.environment, timeout=self.options.timeout)

    def bench(self, *flags: object) -> Measurement:
        trace = ["--trace", self.options.trace / f"{self.result.workload}.json"] if self.options.trace else []
        bench = json.loads(self.plait("bench", "--entry", "train", "--format", "json", *trace, *flags))
        self.result.about = self.result.about or bench["backend"]
        self.result.plait = Measurement(bench["mean_seconds"], bench["peak_bytes"], bench["first_step_seconds"], [], [])
        return self.result.plait

    def first_step_seconds(self, data: Path) -> float:
        """The whole process: compiling the model, initialising the weights, one step and the exit."""
        started = time.perf_counter()
        self.plait("train", "--data", data, "--steps", 1)
        return time.perf_counter() - started

    def compare_with(self, peer: Peer) -> None:
        cold, self.result.warm_first_step_seconds = (self.first_step_seconds(peer.data) for _ in range(2))
        plait = self.bench(*samples_flag(min(side.step_seconds for side in self.result.peers.values())))
        plait.first_step_seconds = cold
        steps = CHECKED_STEPS + max(CHECKED_STEPS, int(1 / plait.step_seconds))
        files = ["--weights", peer.weights, "--data", peer.data, "--log", self.log]
        self.plait("train", *files, "--no-shuffle", "--steps", steps)
        lines = [json.loads(line) for line in self.log.read_text().splitlines()]
        plait.losses, plait.grad_norms = (
            [math.nan if line[key] is None else line[key] for line in lines[:CHECKED_STEPS]]
            for key in ("loss", "grad_norm")
        )
        self.result.train_step_seconds = statistics.mean(line["seconds"] for line in lines[CHECKED_STEPS:])
        self.result.check(plait)

    def measure(self) -> None:
        """Either side is measured even if the other fails."""
        has_model = not self.result.errors
        if self.peer:
            with self.result.noting_failure():
                self.result.peers, self.result.about = self.peer.measure(), self.peer.about
        if has_model:
            with self.result.noting_failure():
                if self.peer and self.result.peers:
                    self.compare_with(self.peer)
                else:
                    self.bench()


def size_setting(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if not value.isdecimal():
        raise argparse.ArgumentTypeError(f"found {text!r}, expected NAME=N")
    return name, int(value)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)}; default: all")
    add_program_option(parser)
    add("--device", choices=("cuda", "cpu"), default="cuda", help="on the CPU, all is f32")
    add("--set", type=size_setting, action="append", default=[], metavar="NAME=N")
    add("--json", type=Path, metavar="FILE", help="also write the measurements here, as they come")
    add("--eager", action="store_true", help="also time PyTorch without torch.compile")
    add("--plait-only", action="store_true", help="only `plait bench`, with weights from the seed and your own caches")
    add("--trace", type=Path, metavar="DIR", help="write a step's timeline to DIR/WORKLOAD.json")
    add("--models", type=Path, metavar="DIR", help="keep the model files here, and use the captured ones again")
    add("--jobs", type=int, metavar="N", help="peers that compile at once (all that fit); 1 for their true first step")
    add("--timeout", type=float, default=600, metavar="SECONDS", help="for each command, and each phase of a peer")
    options = parser.parse_args()
    options.workloads = list(dict.fromkeys(options.workloads or WORKLOADS))
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"no workload {unknown[0]!r}; there are {', '.join(WORKLOADS)}")
    sizes = {size for name in options.workloads for size in WORKLOADS[name].sizes}
    if unknown := [name for name, _ in options.set if name not in sizes]:
        parser.error(f"--set: no size {unknown[0]!r}; there are {', '.join(sorted(sizes))}")
    if options.jobs is not None and options.jobs < 1:
        parser.error("--jobs: expected at least 1")
    if options.trace and options.models and options.trace.resolve() == options.models.resolve():
        parser.error("--trace and --models need a folder each")
    return options


def make_row(name: str, options: argparse.Namespace, scratch: Path) -> Row:
    usual = WORKLOADS[name]
    sizes = usual.sizes | {size: value for size, value in options.set if size in usual.sizes}
    precision = usual.precision if options.device == "cuda" else "f32"
    return Row(name, replace(usual, sizes=sizes, precision=precision), options, scratch)


def assign_peers(rows: list[Row], options: argparse.Namespace, scratch: Path) -> list[Peer]:
    """Rows that are the same to PyTorch share one."""
    peers: list[Peer] = []
    for row in rows:
        workload = row.workload.for_peer()
        row.peer = next((peer for peer in peers if peer.workload == workload), None)
        if row.peer is None:
            row.peer = Peer(workload, scratch / f"peer{len(peers)}", options.device, options.eager, options.timeout)
            peers.append(row.peer)
    return peers


def main() -> int:
    options = parse_options()
    print(run_plait(options.plait, "--version"), end="", flush=True)
    for folder in filter(None, (options.models, options.trace)):
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as cleanup:
        rows = [make_row(name, options, Path(scratch)) for name in options.workloads]
        peers = [] if options.plait_only else assign_peers(rows, options, Path(scratch))
        for peer in peers:
            cleanup.callback(peer.stop)
        started = time.perf_counter()
        with ThreadPoolExecutor(options.jobs) as pool:
            prepared = pool.map(Row.prepare, rows)
            if peers:
                prepare_all(peers, options.jobs or len(peers), free_gib() - 4 if options.device == "cuda" else math.inf)
            list(prepared)
        print(f"prepared in {time.perf_counter() - started:.0f} s", flush=True)
        for done, row in enumerate(rows, 1):
            row.measure()
            print(row.result.report(), flush=True)
            if options.json:
                options.json.write_text(json.dumps([asdict(row.result) for row in rows[:done]], indent=1))
    if failed := [row.result.workload for row in rows if row.result.errors]:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
