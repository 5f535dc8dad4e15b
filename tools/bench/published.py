#!/usr/bin/env python3
"""Compares the simulator with published step times on DGX A100 and DGX H100 nodes. Needs no GPU.

The A100's are table 5 of Korthikanti et al., "Reducing Activation Recomputation in Large Transformer Models" (2022).
The H100's are from NVIDIA/dgxc-benchmarking at v25.04.02, and Qwen3's from yanring/Megatron-MoE-ModelZoo.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from large_models import write_model
from workloads import add_program_option, model_path, run_plait

# Megatron's attention was not fused: the scores went through memory.
CLUSTER = {"plait": 1, "base": "dgx-a100-80gb", "fused_attention": False, "bf16_sums_in_f32": False}
# Nor did it yet cut its collectives up to run beside their matmuls.
NO_OVERLAP = ["--tp-chunks", "1"]
# The largest relative errors that pass. Beyond them the exit status is 1.
MEAN_LIMIT, WORST_LIMIT = 0.06, 0.12
H100_MEAN_LIMIT = 0.08  # Of the dense models.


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


class Run(NamedTuple):
    """On H100s, in bf16, with ZeRO 1 and one row in each replica's micro-batch."""

    model: str
    gpus: int
    seq: int
    batch: int
    replicas: int
    layout: str
    seconds: float

    def flags(self) -> list[str]:
        common = f"--precision bf16 --zero 1 --dp {self.replicas} --microbatches {self.batch // self.replicas}"
        return f"{common} {self.layout} --cluster dgx-h100".split()


LLAMA_70B_LAYOUT = "--cp 2 --tp 4 --pp 4 --virtual-stages 5 --sequence-parallel"
QWEN3_LAYOUT = "--tp 2 --pp 8 --virtual-stages 4 --ep 32 --sequence-parallel --recompute-cheap"
H100_RUNS = [
    Run("GPT-3 175B", 128, 2048, 256, 4, "--tp 4 --pp 8 --virtual-stages 6 --sequence-parallel", 8.309),
    Run("Llama 3 8B", 8, 8192, 128, 4, "--cp 2", 12.27),
    Run("Llama 3 70B", 64, 8192, 128, 2, LLAMA_70B_LAYOUT, 14.66),
    Run("Llama 3 70B", 2048, 8192, 4096, 64, LLAMA_70B_LAYOUT, 14.66),
    Run("Qwen3 235B-A22B", 256, 4096, 2048, 16, QWEN3_LAYOUT, 19.7),
]


def predict(plait: Path, model: Path, flags: list[str]) -> float:
    report = run_plait(plait, "inspect", model, "--format", "json", *flags)
    return float(json.loads(report)["predicted_step_seconds"])


def report(name: str, detail: str, published: float, predicted: float) -> float:
    """Prints a row, and returns the size of the error."""
    error = predicted / published - 1
    print(f"| {name} | {detail} | {published:.2f} s | {predicted:.2f} s | {error:+.1%} |", flush=True)
    return abs(error)


def compare_a100(plait: Path, folder: Path) -> bool:
    print("| model | recomputed | published | predicted | error |\n| --- | --- | --- | --- | --- |")
    cluster = folder / "cluster.json"
    cluster.write_text(json.dumps(CLUSTER))
    errors = []
    for model in MODELS:
        for what, flags, published in (
            ("each block", ["--recompute"], model.full_seconds),
            ("attention", ["--sequence-parallel", "--recompute=h.*.attend"], model.selective_seconds),
        ):
            predicted = predict(
                plait, model_path("gpt2"), [*model.flags(), *flags, *NO_OVERLAP, "--cluster", str(cluster)]
            )
            errors.append(report(model.name, what, published, predicted))
    print(f"\nMean error {statistics.mean(errors):.1%}, worst {max(errors):.1%}.")
    print(f"The limits are {MEAN_LIMIT:.0%} and {WORST_LIMIT:.0%}.\n")
    return statistics.mean(errors) <= MEAN_LIMIT and max(errors) <= WORST_LIMIT


def compare_h100(plait: Path, folder: Path) -> bool:
    print("| model | GPUs | published | predicted | error |\n| --- | --- | --- | --- | --- |")
    errors = []
    for run in H100_RUNS:
        model = write_model(plait, run.model, run.batch, run.seq, folder)
        error = report(run.model, f"{run.gpus:,}", run.seconds, predict(plait, model, run.flags()))
        if "--ep" not in run.layout:
            errors.append(error)
    print(f"\nMean error of the dense models {statistics.mean(errors):.1%}. The limit is {H100_MEAN_LIMIT:.0%}.\n")
    return statistics.mean(errors) <= H100_MEAN_LIMIT


def main() -> int:
    comparisons = {"a100": compare_a100, "h100": compare_h100}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpus", nargs="+", choices=comparisons, default=list(comparisons))
    add_program_option(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        passed = [comparisons[name](options.plait, Path(folder)) for name in options.gpus]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
