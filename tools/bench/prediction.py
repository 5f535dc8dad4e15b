#!/usr/bin/env python3
"""Calibrates on the local GPU, and compares predicted with measured step times and memory.

First the three transformer workloads on the whole GPU, then strategies for `gpt2` on four partitions of it, among them
the planner's pick. The folder gets the cluster files, the plans, a trace of each and results.json.
"""

import argparse
import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from workloads import add_program_option, model_path, run_plait

WORKLOADS = ["gpt2", "encoder", "llama"]
PARTITIONS = ["--partition-gpus", "4"]
STRATEGIES = [
    "--dp 4",
    "--dp 4 --zero 3 --microbatches 2",
    "--tp 4",
    "--dp 2 --tp 2 --sequence-parallel",
    "--dp 2 --pp 2 --microbatches 4 --recompute",
    "--pp 4 --microbatches 4 --schedule gpipe",
    "--pp 4 --microbatches 8",
    "--pp 4 --microbatches 8 --schedule zero-bubble",
]
# The largest relative errors that pass, and how far the pick may lag. Beyond them the exit status is 1.
WHOLE_LIMIT, PARTITION_LIMIT, PICK_LIMIT = 0.10, 0.15, 0.05


@dataclass
class Result:
    name: str
    predicted_seconds: float
    measured_seconds: float
    planned_bytes: int
    measured_bytes: int

    def error(self) -> float:
        return self.predicted_seconds / self.measured_seconds - 1


class Comparison:
    def __init__(self, program: Path, folder: Path, run_options: list[str], sizes: list[str]) -> None:
        self.program, self.folder, self.run_options = program, folder, run_options
        self.compile_options = ["--precision", "bf16", *(f"--set={size}" for size in sizes)]
        self.results: list[Result] = []

    def plait(self, *words: object) -> str:
        return run_plait(self.program, *words)

    def calibrate(self, name: str, devices: list[str]) -> Path:
        cluster = self.folder / f"{name}.cluster.json"
        readings = self.plait("calibrate", "-o", cluster, *devices, *self.run_options)
        (self.folder / f"{name}.readings.txt").write_text(readings)
        return cluster

    def compare(self, name: str, workload: str, flags: list[str], cluster: Path, devices: list[str]) -> Result:
        stem = self.folder / f"{len(self.results):02}-{workload}"
        plan = f"{stem}.plan"
        self.plait("compile", model_path(workload), *self.compile_options, *flags, "--cluster", cluster, "-o", plan)
        predicted = json.loads(self.plait("inspect", plan, "--format", "json"))
        timing = ["--warmup", "2", "--samples", "5", "--trace", f"{stem}.trace.json"]
        measured = json.loads(self.plait("bench", plan, "--format", "json", *timing, *devices, *self.run_options))
        planned = max(device["peak_bytes"] for device in predicted["devices"])
        result = Result(
            name, predicted["predicted_step_seconds"], measured["step_seconds"], planned, measured["peak_bytes"]
        )
        self.results.append(result)
        (self.folder / "results.json").write_text(json.dumps([asdict(each) for each in self.results], indent=1))
        print(
            f"| {name} | {result.measured_seconds * 1e3:.1f} ms | {result.predicted_seconds * 1e3:.1f} ms "
            f"| {result.error():+.1%} | {result.measured_bytes / 2**30:.2f} GiB | {planned / 2**30:.2f} GiB |",
            flush=True,
        )
        return result

    def whole(self) -> bool:
        cluster = self.calibrate("whole", ["--devices", "1"])
        results = [self.compare(workload, workload, [], cluster, []) for workload in WORKLOADS]
        return all(abs(result.error()) <= WHOLE_LIMIT for result in results)

    def partitions(self, devices: list[str]) -> bool:
        cluster = self.calibrate("partitions", ["--devices", "4", *devices])
        results = [self.compare(f"`{flags}`", "gpt2", flags.split(), cluster, devices) for flags in STRATEGIES]
        strategy = self.folder / "pick.json"
        search = ["--devices", "4", "--cluster", cluster, "--format", "json", "-o", strategy]
        trials = json.loads(self.plait("plan", model_path("gpt2"), *self.compile_options, *search))["trials"]
        pick = self.compare(
            f"planner: {trials[0]['strategy']}", "gpt2", ["--strategy", str(strategy)], cluster, devices
        )
        behind = pick.measured_seconds / min(result.measured_seconds for result in results) - 1
        print(f"\nThe planner's pick takes {behind:+.1%} against the best of the others.")
        return behind <= PICK_LIMIT and all(abs(result.error()) <= PARTITION_LIMIT for result in [*results, pick])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=["whole", "partitions"])
    parser.add_argument("--backend", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=N", help="override a size of the models")
    add_program_option(parser)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    comparison = Comparison(options.plait, options.folder, ["--backend", options.backend], options.set)
    print("| plan | measured | predicted | error | measured memory | `peak_bytes` |\n" + "| --- " * 6 + "|")
    whole = options.only == "partitions" or comparison.whole()
    partitions = options.only == "whole" or comparison.partitions(PARTITIONS if options.backend == "cuda" else [])
    if not whole:
        print(f"A prediction for the whole GPU is off by more than {WHOLE_LIMIT:.0%}.")
    if not partitions:
        print(f"One for partitions is off by more than {PARTITION_LIMIT:.0%}, or the pick lags by {PICK_LIMIT:.0%}.")
    return 0 if whole and partitions else 1


if __name__ == "__main__":
    sys.exit(main())
