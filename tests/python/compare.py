"""Compares Plait with `transformers` on one model folder: logits, five steps of fine-tuning, and the export."""

import argparse
import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from command import HYBRID, ROOT, Tensors, difference, plait, run, train

STEPS = 5
LOGIT_TOLERANCE = 1e-4
LOSS_TOLERANCE = 1e-3
# PyTorch's grouped matmul takes only some sizes.
PLAIN_EXPERTS = {"experts_implementation": "eager"}
DROPOUTS = (
    "attn_pdrop",
    "embd_pdrop",
    "resid_pdrop",
    "attention_probs_dropout_prob",
    "hidden_dropout_prob",
    "attention_dropout",
    "classifier_dropout",
    "dropout",
    "seq_classif_dropout",
)


@dataclass
class Differences:
    strategy: str
    logits: float
    losses: float
    # The exported folder in `transformers`, against Plait with the checkpoint.
    exported: float
    # How far the fine-tuning moved the logits, which shows that `exported` tests something.
    moved: float

    def check(self) -> None:
        assert self.logits < LOGIT_TOLERANCE and self.losses < LOSS_TOLERANCE, self
        assert self.exported < LOGIT_TOLERANCE < self.moved, self


def without_dropout(folder: Path, copy: Path) -> Path:
    copy.mkdir()
    for path in folder.iterdir():
        if path.name != "config.json":
            (copy / path.name).symlink_to(path.resolve())
    config = json.loads((folder / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | dict.fromkeys(DROPOUTS, 0.0)))
    return copy


def load(folder: Path) -> Any:
    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    model, report = getattr(transformers, architecture).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **PLAIN_EXPERTS
    )
    assert not report["missing_keys"]
    return model.eval()


def make_data(folder: Path, model: Any, rows: int, length: int) -> Tensors:
    """Rows of different lengths, padded on the right. They are text where the folder has a tokenizer."""
    config, name = model.config, type(model).__name__
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(2, config.vocab_size, (rows, length + 1), generator=generator)
    if (folder / "tokenizer.json").exists():
        text = " ".join((ROOT / "LICENSE").read_text().split()[: tokens.numel()])
        tokens = torch.tensor(
            transformers.AutoTokenizer.from_pretrained(folder)(text)["input_ids"][: tokens.numel()]
        ).view_as(tokens)
    mask = torch.arange(length) < torch.randint(length // 2, length + 1, (rows, 1), generator=generator)
    data = {"input_ids": tokens[:, :-1].where(mask, config.pad_token_id or 0), "attention_mask": mask.long()}
    if getattr(config, "type_vocab_size", 1) > 1:
        data["token_type_ids"] = (torch.arange(length) >= length // 3).long().expand(rows, -1)
    if name.endswith("SequenceClassification"):
        labels = torch.randint(config.num_labels, (rows,), generator=generator)
        return data | {"labels": labels if config.num_labels > 1 else torch.randn(rows, generator=generator)}
    if name.endswith("TokenClassification"):
        return data | {
            "labels": torch.randint(config.num_labels, (rows, length), generator=generator).where(mask, -100)
        }
    return data | {"labels": (tokens[:, :-1] if name.endswith("MaskedLM") else tokens[:, 1:]).where(mask, -100)}


def logits_of(model: Any, data: Tensors) -> torch.Tensor:
    logits: torch.Tensor = model(**{name: x for name, x in data.items() if name != "labels"}).logits
    return logits


def fine_tune(model: Any, data: Tensors, batch: int) -> torch.Tensor:
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    losses = []
    for step in range(STEPS):
        part = {name: x[step * batch : (step + 1) * batch] for name, x in data.items()}
        logits, labels = logits_of(model, part), part["labels"]
        regression = labels.is_floating_point()
        loss = (
            F.mse_loss(logits[:, 0], labels) if regression else F.cross_entropy(logits.flatten(0, -2), labels.flatten())
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def compare(
    original: Path, scratch: Path, strategies: Sequence[Sequence[str]], batch: int, length: int
) -> list[Differences]:
    folder = without_dropout(original, scratch / "folder")
    reference = load(folder)
    data = make_data(folder, reference, STEPS * batch, length)
    first = {name: x[:batch] for name, x in data.items()}
    before = logits_of(reference, first).detach()
    expected_losses = fine_tune(reference, data, batch)

    plait("import", folder, "-o", scratch / "imported")
    model, weights = scratch / "imported/model.json", scratch / "imported/weights.safetensors"
    results = []
    for strategy in strategies:
        # The bound on the length is above the data's, as it is in use.
        flags = (*strategy, "--set", f"batch={batch}", "--set", f"seq={length + 2}")
        logits = run(model, weights, first, *flags)["logits"]
        losses, checkpoint = train(model, weights, data, STEPS, *flags)
        after = run(model, checkpoint, first, *flags)["logits"]
        plait("export", checkpoint, "--like", folder, "-o", scratch / "exported")
        results.append(
            Differences(
                " ".join(strategy) or "one device",
                difference(logits, before),
                float((torch.tensor(losses) / expected_losses - 1).abs().max()),
                difference(after, logits_of(load(scratch / "exported"), first)),
                difference(after, before),
            )
        )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=16)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = compare(options.folder, Path(scratch), [(), HYBRID], options.batch, options.length)
    for result in results:
        figures = (f"{name} {value:.1e}" for name, value in vars(result).items() if name != "strategy")
        print(f"{result.strategy}: {', '.join(figures)}")
    for result in results:
        result.check()


if __name__ == "__main__":
    main()
