"""Times a workload's step from a Python loop over `plait.parallelize`, beside `plait bench` of its model file.

It needs the wheel. The module is the benchmark's own PyTorch model, so any cost of capture counts too.
"""

import argparse
import functools
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import plait
import torch
from torch_models import MODELS
from workloads import WORKLOADS, add_program_option, model_path, read_model, run_plait

ROUNDS = 3
SAMPLES = 7
SAMPLE_SECONDS = 0.2


def seconds_per_step(model: Any, batch: dict[str, torch.Tensor]) -> float:
    def timed(steps: int) -> float:
        started = time.perf_counter()
        for _ in range(steps):
            loss = model(**batch)
        float(loss)  # Waits for the last step.
        return (time.perf_counter() - started) / steps

    timed(3)
    steps = max(1, round(SAMPLE_SECONDS / timed(3)))
    return statistics.median(timed(steps) for _ in range(SAMPLES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=("mlp", "gpt2", "encoder", "llama"))
    parser.add_argument("--backend", choices=("cpu", "cuda"), default="cuda")
    add_program_option(parser)
    options = parser.parse_args()
    spec, precision = read_model(options.workload), WORKLOADS[options.workload].precision

    def bench() -> float:
        flags = ("--precision", precision, "--backend", options.backend, "--format", "json")
        return float(
            json.loads(run_plait(options.plait, "bench", model_path(options.workload), *flags))["step_seconds"]
        )

    module = MODELS[options.workload](spec["sizes"])
    rows = module.random_batch(spec["sizes"]["batch"])
    settings = spec["entries"]["train"]["optimizer"]
    kind = torch.optim.AdamW if settings["type"] == "adamw" else torch.optim.SGD
    batches = {device: {name: x.to(device) for name, x in rows.items()} for device in ("cpu", options.backend)}
    model = plait.parallelize(
        module,
        batches[options.backend],
        optimizer=kind(module.parameters(), lr=settings["lr"]),
        clip_grad_norm=settings.get("clip_grad_norm"),
        precision=precision,
        backend=options.backend,
        check=False,
    )
    ways: dict[str, Callable[[], float]] = {"plait bench": bench}
    for device, batch in batches.items():
        ways[f"Python, with inputs on {device}"] = functools.partial(seconds_per_step, model, batch)
    # In turns, since a card slows down as it warms up.
    rounds = [[measure() for measure in ways.values()] for _ in range(ROUNDS)]
    seconds = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, own in zip(ways, seconds, strict=True):
        print(f"{name}: {own * 1e3:.3f} ms, {own / seconds[0] - 1:+.1%}")


if __name__ == "__main__":
    main()
