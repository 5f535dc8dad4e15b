#!/usr/bin/env python3
"""Times strategies for `gpt2` on four partitions of one GPU, against one device on one partition.

The partitions share the memory's bandwidth and the power limit. Four copies of the model that exchange nothing, each
on a quarter of the batch, show how much that leaves. The folder gets the model of the copies and a trace of each run.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from roofline import busy_time
from workloads import add_program_option, model_path, read_model, run_plait

DEVICES = 4
BATCH = 32
STRATEGIES = ["--dp 4", "--tp 2", "--pp 4 --microbatches 16", "--pp 4 --microbatches 16 --schedule zero-bubble"]


def write_copies(folder: Path) -> tuple[Path, Path]:
    """A model that holds `gpt2` once for each device and adds up the losses, and the strategy that places them."""
    model = read_model("gpt2")
    inputs = list(model["inputs"])
    names = [f"copy{device}" for device in range(DEVICES)]
    model["modules"]["copy"] = {"inputs": inputs, "layers": model["layers"]}
    model["layers"] = [{"name": name, "op": "copy", "in": inputs} for name in names]
    total = names[0]
    for name in names[1:]:
        model["layers"].append({"name": f"with_{name}", "op": "add", "in": [total, name]})
        total = f"with_{name}"
    model["entries"] = {"train": model["entries"]["train"] | {"loss": total}}
    rules = [{"layers": [name], "devices": [device]} for device, name in enumerate(names)]
    # In a stage of their own, or a copy would wait for the others' losses before it starts.
    rules.append({"layers": ["with_*"], "devices": [0]})
    paths = folder / "copies.json", folder / "copies.strategy.json"
    for path, content in zip(paths, (model, {"plait": 1, "place": rules}), strict=True):
        path.write_text(json.dumps(content, indent=1))
    return paths


def hidden_share(trace: Path) -> float | None:
    """How much of the first device's time in collectives it also computed."""
    events: list[dict[str, Any]] = json.loads(trace.read_text())["traceEvents"]
    own = [event for event in events if event["ph"] == "X" and event["pid"] == 0]
    talks = [event for event in own if event["cat"] == "collective"]
    work = [event for event in own if event["cat"] not in ("collective", "transfer")]
    return (busy_time(talks) + busy_time(work) - busy_time(talks + work)) / busy_time(talks) if talks else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backend", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=N", help="override a size of the model")
    add_program_option(parser)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    copies, placement = write_copies(options.folder)
    whole = [model_path("gpt2"), f"--set=batch={BATCH}"]
    runs: dict[str, list[object]] = {
        "one device": [*whole],
        "four independent copies": [copies, f"--set=batch={BATCH // DEVICES}", "--strategy", placement],
    } | {f"`{flags}`": [*whole, *flags.split()] for flags in STRATEGIES}
    common = ["--precision", "bf16", "--backend", options.backend, *(f"--set={size}" for size in options.set)]
    common += ["--partition-gpus", str(DEVICES)] if options.backend == "cuda" else []

    print("| plan | step | speed | collectives beside arithmetic |\n| --- | --- | --- | --- |")
    times: list[float] = []
    for name, words in runs.items():
        trace = options.folder / f"{len(times)}.trace.json"
        timing = ["--warmup", "2", "--samples", "5", "--format", "json", "--trace", trace]
        times.append(json.loads(run_plait(options.plait, "bench", *words, *common, *timing))["step_seconds"])
        hidden = hidden_share(trace)
        print(
            f"| {name} | {times[-1] * 1e3:.1f} ms | {times[0] / times[-1]:.2f}x "
            f"| {'' if hidden is None else f'{hidden:.0%}'} |",
            flush=True,
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
