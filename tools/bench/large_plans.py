#!/usr/bin/env python3
"""Lets `plait plan` search for large models on DGX H100 nodes, and prints what it finds and how long that takes."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from compile_time import children_seconds
from large_models import write_model
from workloads import add_program_option, run_plait


class Task(NamedTuple):
    model: str
    gpus: int
    seq: int
    batch: int


TASKS = {
    "llama-70b": Task("Llama 3 70B", 64, 8192, 128),
    "long": Task("Llama 3 8B", 16, 131072, 8),
    "qwen3": Task("Qwen3 235B-A22B", 256, 4096, 2048),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    add_program_option(parser)
    options = parser.parse_args()
    print("| model | GPUs | batch | pick | step | memory | time to plan | processor time |")
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for task in (TASKS[name] for name in options.only):
            model = write_model(options.plait, task.model, task.batch, task.seq, Path(folder))
            flags = f"--devices {task.gpus} --cluster dgx-h100 --precision bf16 --format json".split()
            started, used = time.monotonic(), children_seconds()
            found = run_plait(options.plait, "plan", model, *flags, "-o", Path(folder, "strategy.json"))
            pick = json.loads(found)["trials"][0]
            print(
                f"| {task.model} | {task.gpus} | {task.batch:,} x {task.seq:,} | {pick['strategy']} "
                f"| {pick['predicted_step_seconds']:.2f} s | {pick['peak_bytes'] / 2**30:.1f} GiB "
                f"| {time.monotonic() - started:.0f} s | {children_seconds() - used:.0f} s |",
                flush=True,
            )
    return 0


if __name__ == "__main__":
    sys.exit(main())
