#!/usr/bin/env python3
"""Compares the simulator with published step times of Megatron-LM on DGX A100 nodes. Needs no GPU.

The times are table 5 of Korthikanti et al., "Reducing Activation Recomputation in Large Transformer Models" (2022).
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from workloads import add_program_option, model_path, run_plait

# Megatron's attention was not fused: the scores went through memory.
CLUSTER = {"plait": 1, "base": "dgx-a100-80gb", "fused_attention": False, "bf16_sums_in_f32": False}
# Nor did it yet cut its collectives up to run beside their matmuls.
NO_OVERLAP = ["--tp-chunks", "1"]
# The largest relative errors that pass. Beyond them the exit status is 1.
MEAN_LIMIT, WORST_LIMIT = 0.06, 0.12


class Model(NamedTuple):
    name: str
    width: int
    depth: int
    heads: int
    stages: int
    virtual_stages: int
    batch: int
    microbatches: int
    full_seconds: float
    selective_seconds: float

    def flags(self) -> list[str]:
        sizes = {"seq": 2048, "vocab": 51200} | {
            key: getattr(self, key) for key in ("width", "depth", "heads", "batch")
        }
        flags = f"--precision bf16 --tp 8 --pp {self.stages} --microbatches {self.microbatches}".split()
        if self.virtual_stages > 1:
            flags += ["--schedule", "interleaved", "--virtual-stages", str(self.virtual_stages)]
        return flags + [f"--set={name}={value}" for name, value in sizes.items()]


MODELS = [
    Model("22B", 6144, 48, 64, 1, 1, 4, 1, 1.42, 1.10),
    Model("175B", 12288, 96, 96, 8, 3, 64, 64, 18.13, 13.75),
    Model("530B", 20480, 105, 128, 35, 3, 280, 280, 49.05, 37.83),
    Model("1T", 25600, 128, 160, 64, 1, 512, 512, 94.42, 71.49),
]


def predict(plait: Path, flags: list[str]) -> float:
    report = run_plait(plait, "inspect", model_path("gpt2"), "--format", "json", *flags)
    return float(json.loads(report)["predicted_step_seconds"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_program_option(parser)
    plait = parser.parse_args().plait
    print("| model | recomputed | published | predicted | error |\n| --- | --- | --- | --- | --- |")
    errors = []
    with tempfile.TemporaryDirectory() as folder:
        cluster = Path(folder) / "cluster.json"
        cluster.write_text(json.dumps(CLUSTER))
        for model in MODELS:
            for what, flags, published in (
                ("each block", ["--recompute"], model.full_seconds),
                ("attention", ["--sequence-parallel", "--recompute=h.*.attend"], model.selective_seconds),
            ):
                predicted = predict(plait, [*model.flags(), *flags, *NO_OVERLAP, "--cluster", str(cluster)])
                errors.append(abs(predicted / published - 1))
                row = f"{published:.2f} s | {predicted:.2f} s | {predicted / published - 1:+.1%}"
                print(f"| {model.name} | {what} | {row} |", flush=True)
    print(f"\nMean error {statistics.mean(errors):.1%}, worst {max(errors):.1%}.")
    print(f"The limits are {MEAN_LIMIT:.0%} and {WORST_LIMIT:.0%}.")
    return 0 if statistics.mean(errors) <= MEAN_LIMIT and max(errors) <= WORST_LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
