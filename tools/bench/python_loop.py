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
from workloads import TIMED_SECONDS, WORKLOADS, add_program_option, model_path, read_model, run_plait, samples_flag

ROUNDS = 3
# About as long as the card rests while `plait bench` starts.
REST_SECONDS = 1


def seconds_per_step(model: Any, batch: dict[str, torch.Tensor]) -> float:
    def timed(steps: int) -> float:
        started = time.perf_counter()
        for _ in range(steps):
            loss = model(**batch)
        float(loss)  # Waits for the last step.
        return (time.perf_counter() - started) / steps

    time.sleep(REST_SECONDS)
    timed(1)
    return timed(max(1, round(TIMED_SECONDS / timed(5))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=("mlp", "gpt2", "encoder", "llama"))
    parser.add_argument("--backend", choices=("cpu", "cuda"), default="cuda")
    add_program_option(parser)
    options = parser.parse_args()
    spec, precision = read_model(options.workload), WORKLOADS[options.workload].precision

    def bench(*more: object) -> float:
        flags = ("--precision", precision, "--backend", options.backend, "--format", "json", *more)
        printed = run_plait(options.plait, "bench", model_path(options.workload), *flags)
        return float(json.loads(printed)["mean_seconds"])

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
    ways: dict[str, Callable[[], float]] = {"plait bench": functools.partial(bench, *samples_flag(bench()))}
    for device, batch in batches.items():
        ways[f"Python, with inputs on {device}"] = functools.partial(seconds_per_step, model, batch)
    # In turns, since a card slows down as it warms up.
    rounds = [[measure() for measure in ways.values()] for _ in range(ROUNDS)]
    seconds = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, own in zip(ways, seconds, strict=True):
        print(f"{name}: {own * 1e3:.3f} ms, {own / seconds[0] - 1:+.1%}")


if __name__ == "__main__":
    main()
