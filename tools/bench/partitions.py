#!/usr/bin/env python3
"""Times strategies on four partitions of one GPU, against one device on one partition.

The partitions share the memory's bandwidth and the power limit. Four copies of the model that exchange nothing, each
with a quarter of the work, show how much that leaves. The folder gets the models and a trace of each run.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plait_models import import_model
from roofline import busy_time
from workloads import WORKLOADS, Sizes, add_program_option, read_model, run_plait

DEVICES = 4
TWO_BLOCKS = {"depth": 2, "vocab": 32000}


@dataclass
class Case:
    workload: str
    sizes: Sizes
    strategies: list[str]
    baselines: tuple[str, ...] = ("copies",)
    quartered: tuple[str, ...] = ("batch",)  # The sizes of which each copy has a quarter.


CASES = {
    "gpt2": Case(
        "gpt2",
        {"batch": 32},
        ["--dp 4", "--tp 2", "--pp 4 --microbatches 16", "--pp 4 --microbatches 16 --schedule zero-bubble"],
        baselines=("one device", "copies"),
    ),
    "context": Case("llama", TWO_BLOCKS | {"batch": 4, "seq": 32768}, ["--cp 4"]),
    # With all experts, a copy would also have four times a device's work in the optimizer.
    "experts": Case("moe", {}, ["--dp 4 --ep 4"], quartered=("batch", "experts")),
    "tensor": Case("llama", TWO_BLOCKS | {"batch": 8}, ["--tp 4 --sequence-parallel"], baselines=()),
}


def write_copies(model: dict[str, Any], folder: Path) -> tuple[Path, Path]:
    """A model that holds this one once for each device and adds up the losses, and the strategy that places them."""
    inputs = list(model["inputs"])
    names = [f"copy{device}" for device in range(DEVICES)]
    loss = [layer.get("name") for layer in model["layers"]].index(model["entries"]["train"]["loss"])
    model["modules"]["copy"] = {"inputs": inputs, "layers": model["layers"][: loss + 1]}
    model["layers"] = [{"name": name, "op": "copy", "in": inputs} for name in names]
    total = names[0]
    for name in names[1:]:
        model["layers"].append({"name": f"with_{name}", "op": "add", "in": [total, name]})
        total = f"with_{name}"
    model["entries"] = {"train": model["entries"]["train"] | {"loss": total, "outputs": []}}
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


def run_case(name: str, options: argparse.Namespace) -> None:
    case, folder = CASES[name], options.folder / name
    folder.mkdir(parents=True, exist_ok=True)
    workload = WORKLOADS[case.workload]
    sizes = workload.sizes | case.sizes | {key: int(n) for key, n in (size.split("=", 1) for size in options.set)}

    def model_with(sizes: Sizes) -> dict[str, Any]:
        if workload.source == "import":
            return import_model(options.plait, sizes, folder)
        return read_model(workload.model) | {"sizes": sizes}

    model = folder / "model.json"
    model.write_text(json.dumps(model_with(sizes), indent=1))
    copies, placement = write_copies(model_with(sizes | {key: sizes[key] // DEVICES for key in case.quartered}), folder)
    baselines: dict[str, list[object]] = {"one device": [model], "copies": [copies, "--strategy", placement]}
    runs = {title: baselines[title] for title in case.baselines}
    runs |= {f"`{flags}`": [model, *flags.split()] for flags in case.strategies}
    common = ["--precision", "bf16", "--backend", options.backend]
    common += ["--partition-gpus", str(DEVICES)] if options.backend == "cuda" else []

    times: dict[str, float] = {}
    for title, words in runs.items():
        trace = folder / f"{len(times)}.trace.json"
        timing = ["--warmup", "1", "--samples", options.samples, "--format", "json", "--trace", trace]
        seconds = json.loads(run_plait(options.plait, "bench", *words, *common, *timing))["step_seconds"]
        times[title] = seconds
        hidden = hidden_share(trace)
        cells = [
            f"{seconds * 1e3:.1f} ms",
            f"{times['one device'] / seconds:.2f}x" if "one device" in times else "",
            f"{times['copies'] / seconds:.0%}" if "copies" in times else "",
            "" if hidden is None else f"{hidden:.0%}",
        ]
        print(f"| {name} | {title} | {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--backend", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--samples", type=int, default=3, help="timings to take the median of")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=N", help="override a size of the models")
    add_program_option(parser)
    options = parser.parse_args()
    print("| case | plan | step | speed | of the copies' speed | collectives beside arithmetic |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in options.cases:
        run_case(name, options)
    return 0


if __name__ == "__main__":
    sys.exit(main())
