"""What schedules, recomputation and ZeRO do to the planned memory of GPT-2, and what a run takes."""

import json
from pathlib import Path

from harness import ROOT, plait, refusal


def peak(*options: object) -> int:
    report = json.loads(plait("inspect", ROOT / "tools/bench/models/gpt2.json", "--format", "json", *options))
    return max(int(device["peak_bytes"]) for device in report["devices"])


def pipeline_peak(schedule: str, microbatches: int) -> int:
    return peak("--pp", 4, "--schedule", schedule, "--microbatches", microbatches, "--set", f"batch={2 * microbatches}")


def test_gpipe_grows_with_microbatches() -> None:
    assert pipeline_peak("gpipe", 32) > 2 * pipeline_peak("gpipe", 8)


def test_1f1b_does_not() -> None:
    assert pipeline_peak("1f1b", 32) <= 1.01 * pipeline_peak("1f1b", 8)


def test_recomputation_and_each_zero_level_lower_the_peak() -> None:
    replicas = ["--dp", 4, "--microbatches", 4]
    levels = [peak(*replicas, "--zero", level) for level in range(4)]
    assert levels[0] > levels[1] > levels[2] > levels[3]
    assert peak(*replicas, "--recompute") < levels[0]


def test_an_entry_that_is_not_called_takes_no_memory() -> None:
    huge = {"name": "wide", "op": "linear", "in": "y", "out_features": 100_000}
    model = {
        "plait": 1,
        "sizes": {"batch": 2},
        "inputs": {"x": {"shape": ["batch", 3]}, "y": {"shape": ["batch", 10_000_000, 1]}},
        "layers": [{"name": "fc", "op": "linear", "in": "x", "out_features": 1}, {"name": "loss", "op": "mean"}, huge],
        "entries": {
            "train": {"loss": "loss", "optimizer": {"type": "sgd", "lr": 0.1}},
            "predict": {"outputs": ["wide"]},
        },
    }
    Path("model.json").write_text(json.dumps(model))
    assert json.loads(plait("bench", "model.json", "--samples", 1, "--format", "json"))["peak_bytes"] < 2**31
    assert "TiB" in refusal("bench", "model.json", "--entry", "predict")


def test_large_logits_are_not_kept_for_work_on_the_side() -> None:
    def stream(batch: int) -> str:
        options = ["--precision=bf16", "--set=depth=1", f"--set=batch={2 * batch}", "--dp=2", "--format=listing"]
        lines = plait("inspect", ROOT / "tools/bench/models/gpt2.json", *options).splitlines()
        return next(line.split()[1] for line in lines if "logits: matmul (weight gradient)" in line)

    assert (stream(2), stream(16)) == ("side", "compute")


def test_sequence_parallelism_keeps_only_a_shard_of_every_activation() -> None:
    def kept(*options: object) -> int:
        """By two more blocks for eight more rows."""
        sizes = [(4, 9, 1), (4, 1, -1), (2, 9, -1), (2, 1, 1)]
        fixed = ["--precision", "bf16", "--set", "vocab=64", *options]
        return sum(
            sign * peak(*fixed, "--set", f"depth={depth}", "--set", f"batch={rows}") for depth, rows, sign in sizes
        )

    assert kept("--tp", 4, "--sequence-parallel") < 1.05 * kept() / 4
