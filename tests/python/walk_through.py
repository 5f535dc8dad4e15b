"""Runs the LoRA commands of docs/fine-tuning.md on a model, and compares the losses and the adapter with PEFT's."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import peft
import torch
import torch.nn.functional as F
import transformers
from command import PLAIT, ROOT, Tensors, difference, plait
from plait.hub import folder_of
from safetensors.torch import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS, BATCH, RATE = 10, 2, 5e-4
TOLERANCE = 1e-3
# The reference needs the rows' order and the losses.
SHELL_FUNCTION = """plait() {
  case $1 in
    prepare) "$PYTHON" -m plait "$@";;
    train) "$PLAIT" "$@" --no-shuffle --log log.jsonl --backend cpu $STRATEGY;;
    *) "$PLAIT" "$@";;
  esac
}
"""


@dataclass
class Differences:
    losses: float
    # The exported adapter in PEFT, against the one that PEFT trained.
    logits: float
    # How far the training moved the logits, which shows that `logits` tests something.
    moved: float

    def check(self) -> None:
        assert self.losses < TOLERANCE and self.logits < TOLERANCE < self.moved / 10, self


def logits_of(model: Any, batch: Tensors) -> torch.Tensor:
    # With a cache, `transformers` does not look for packed documents.
    logits: torch.Tensor = model(batch["input_ids"], position_ids=batch["position_ids"], use_cache=False).logits
    return logits


def walk_through(folder: Path, scratch: Path, strategy: str = "") -> Differences:
    page = (ROOT / "docs/fine-tuning.md").read_text()
    commands, *_ = re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert len(commands.replace("\\\n", "").splitlines()) == 4
    (scratch / "examples").symlink_to(ROOT / "examples")
    variables = {"PLAIT": PLAIT, "PYTHON": sys.executable, "MODEL": str(folder), "STRATEGY": strategy}
    script = SHELL_FUNCTION + commands.replace(MODEL, '"$MODEL"')
    subprocess.run(["bash", "-ec", script], cwd=scratch, env=os.environ | variables, check=True)
    losses = torch.tensor([json.loads(line)["loss"] for line in (scratch / "log.jsonl").read_text().splitlines()])

    plait("export", scratch / "model/weights.safetensors", "--like", folder, "-o", scratch / "start")
    base = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    reference = peft.PeftModel.from_pretrained(base, scratch / "start", is_trainable=True)
    (shard,) = (load_file(path) for path in (scratch / "shards").glob("*.safetensors"))
    starts = range(0, len(shard["labels"]), BATCH)
    batches = [{name: x[start : start + BATCH].long() for name, x in shard.items()} for start in starts]
    before = logits_of(reference, batches[0]).detach()
    optimizer = torch.optim.AdamW([p for p in reference.parameters() if p.requires_grad], RATE)
    expected = []
    for batch in islice(cycle(batches), STEPS):
        loss = F.cross_entropy(logits_of(reference, batch).flatten(0, 1), batch["labels"].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected.append(loss.item())

    exported = peft.AutoPeftModelForCausalLM.from_pretrained(scratch / "adapter", dtype=torch.float32)
    with torch.no_grad():
        after = logits_of(reference, batches[0])
        return Differences(
            float((losses - torch.tensor(expected)).abs().max()),
            difference(logits_of(exported, batches[0]), after),
            difference(after, before),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL, help="a folder or a name")
    parser.add_argument("--strategy", default="", help="as in --strategy='--dp 2 --tp 2'")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        result = walk_through(Path(folder_of(options.model)).absolute(), Path(scratch), options.strategy)
    print(", ".join(f"{name} {value:.1e}" for name, value in vars(result).items()))
    result.check()


if __name__ == "__main__":
    main()
