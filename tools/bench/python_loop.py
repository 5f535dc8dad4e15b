"""Times a workload's step from a Python loop over `plait.parallelize`, beside `plait bench` of its model file.

It needs the wheel. The module is the benchmark's own PyTorch model, so any cost of capture counts too.
"""

import argparse
import json
import statistics
import time
from typing import Any

import plait
import torch
from torch_models import MODELS
from workloads import WORKLOADS, add_program_option, model_path, read_model, run_plait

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

    flags = ("--precision", precision, "--backend", options.backend, "--format", "json")
    bench = json.loads(run_plait(options.plait, "bench", model_path(options.workload), *flags))["step_seconds"]
    print(f"plait bench: {bench * 1e3:.3f} ms", flush=True)

    module = MODELS[options.workload](spec["sizes"])
    batch = module.random_batch(spec["sizes"]["batch"])
    settings = spec["entries"]["train"]["optimizer"]
    kind = torch.optim.AdamW if settings["type"] == "adamw" else torch.optim.SGD
    started = time.perf_counter()
    model = plait.parallelize(
        module,
        batch,
        optimizer=kind(module.parameters(), lr=settings["lr"]),
        clip_grad_norm=settings.get("clip_grad_norm"),
        precision=precision,
        backend=options.backend,
        check=False,
    )
    print(f"parallelize: {time.perf_counter() - started:.1f} s", flush=True)
    for device in dict.fromkeys(("cpu", options.backend)):
        seconds = seconds_per_step(model, {name: x.to(device) for name, x in batch.items()})
        print(f"Python, with inputs on {device}: {seconds * 1e3:.3f} ms, {seconds / bench - 1:+.1%}", flush=True)


if __name__ == "__main__":
    main()
