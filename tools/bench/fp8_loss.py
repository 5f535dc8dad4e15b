#!/usr/bin/env python3
"""Trains a small GPT on the bytes of a text, in bf16 and in FP8, and fails if the losses end more than 1% apart.

Both runs have the same first weights and the same batches. The loss is that of the text's last twentieth, on which
neither trains. 1,500 steps read 12 MB, so a text of several MB suits them.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from workloads import add_program_option, read_model, run_plait

# With bytes for tokens, every linear layer of this model is large enough for FP8.
SIZES = {"vocab": 256, "width": 512, "heads": 8, "depth": 4, "seq": 256, "batch": 32}
OPTIMIZER = ["--lr", "6e-4", "--lr-schedule", "cosine", "--warmup", "100"]
TOLERANCE = 0.01


def held_out_loss(options: argparse.Namespace, folder: Path, precision: str) -> float:
    log = folder / f"{precision}.jsonl"
    words = ["train", folder / "model.json", "--precision", precision, "--backend", options.backend, *OPTIMIZER]
    words += ["--tokens", folder / "train.txt", "--eval-tokens", folder / "test.txt", "--log", log]
    words += ["--steps", options.steps, "--seed", options.seed, *(f"--set={size}" for size in options.set)]
    run_plait(options.plait, *words)
    last = json.loads(log.read_text().splitlines()[-1])
    return float(last["metrics"]["loss"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=N", help="override one of the sizes")
    parser.add_argument("--backend", choices=("cuda", "cpu"), default="cuda")
    add_program_option(parser)
    options = parser.parse_args()
    if not options.text.is_file():
        parser.error(f"{options.text} is not a file")

    model = read_model("gpt2")
    model["sizes"] = SIZES
    model["entries"] = {"train": model["entries"]["train"], "evaluate": {"outputs": ["loss"]}}
    text = options.text.read_bytes()
    cut = len(text) * 19 // 20
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.json").write_text(json.dumps(model))
        (folder / "train.txt").write_bytes(text[:cut])
        (folder / "test.txt").write_bytes(text[cut:])
        bf16, fp8 = (held_out_loss(options, folder, precision) for precision in ("bf16", "fp8"))
    difference = fp8 / bf16 - 1
    print(f"held-out loss after {options.steps} steps: bf16 {bf16:.4f}, fp8 {fp8:.4f} ({difference:+.2%})")
    return 0 if abs(difference) <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
