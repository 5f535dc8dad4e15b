"""`--tp-chunks`, `--loss-chunks` and `--recompute-cheap`: the same results, in less time or memory."""

import json

import pytest
from harness import EXAMPLES, Json, attempt, plait, write

GPT = [EXAMPLES / "gpt/model.json", "--set", "depth=2"]
LLAMA = [EXAMPLES.parent / "tools/bench/models/llama.json", "--precision", "bf16", "--set", "depth=2"]
WIDE = [f"--set={size}" for size in ("width=8192", "heads=64", "head=128", "hidden=28672", "seq=8192", "vocab=1024")]


def inspect(*words: object) -> Json:
    facts: Json = json.loads(plait("inspect", *words, "--cluster", "dgx-h100", "--format", "json"))
    return facts


def most(facts: Json, key: str) -> float:
    return float(max(device[key] for device in facts["devices"]))


@pytest.mark.parametrize(
    "flags",
    [
        "--tp 3 --tp-chunks 4 --set seq=7",
        "--tp 4 --sequence-parallel --tp-chunks 3 --set seq=5 --recompute",
        "--tp 2 --sequence-parallel --tp-chunks 2 --cp 2 --zero 1 --set seq=11 --recompute-cheap",
        "--tp 2 --sequence-parallel --tp-chunks 4 --pp 2 --microbatches 3 --schedule zero-bubble --loss-chunks 3",
        "--loss-chunks 5 --dp 3 --cp 2 --zero 3 --microbatches 2 --set seq=3",
        "--recompute=blocks.*.mlp.act --recompute=blocks.*.mlp.drop --recompute=blocks.1.attn.norm",
    ],
)
def test_results_are_those_of_one_device(flags: str) -> None:
    plait("check", *GPT, "--set", "batch=4", *flags.split())


@pytest.mark.parametrize("flags", ["", "--sequence-parallel", "--sequence-parallel --cp 2 --zero 1"])
def test_large_collectives_are_overlapped_unasked(flags: str) -> None:
    words = [*LLAMA, *WIDE, "--set=batch=16", "--microbatches", 16, "--tp", 8, *flags.split()]
    plain, overlapped = inspect(*words, "--tp-chunks", 1), inspect(*words)
    assert overlapped["predicted_step_seconds"] < 0.98 * plain["predicted_step_seconds"]
    for key in ("flops", "sent_bytes"):
        assert most(overlapped, key) == most(plain, key)


def test_one_row_a_microbatch_is_not_copied_around_matmuls() -> None:
    listing = plait("inspect", *LLAMA, "--set=batch=1", "--tp=2", "--sequence-parallel", "--format=listing")
    copied = [line for line in listing.splitlines() if ": copy" in line and "embed: copy" not in line]
    # Each block saves a shard's values, of 256 features, apart from the projection that holds them.
    assert len(copied) == 2 and all("[1, 2048, 256]" in line for line in copied)


def test_large_logits_are_never_whole() -> None:
    words = [*LLAMA, "--set=batch=1", "--set=seq=65536", "--set=depth=1"]
    listing = plait("inspect", *words, "--format", "listing")
    assert "[1, 4096, 128256] logits: matmul" in listing
    assert "65536, 128256]" not in listing
    assert most(inspect(*words), "flops") == most(inspect(*words, "--loss-chunks", 1), "flops")


def test_shifted_and_capped_logits_are_chunked_too() -> None:
    model = EXAMPLES.parent / "tests/passes/models/language.json"
    words = [model, "--set=seq=4097", "--set=vocab=4096"]
    assert most(inspect(*words, "--loss-chunks", 8), "peak_bytes") < most(inspect(*words), "peak_bytes") / 6
    plait("check", model, "--loss-chunks", 3, "--tp", 3, "--cp", 2)


def test_logits_that_are_an_output_stay_whole_with_a_warning() -> None:
    model = json.loads((EXAMPLES / "gpt/model.json").read_text())
    model["entries"]["train"]["outputs"] = ["logits"]
    warned = attempt("inspect", write("model.json", json.dumps(model)), "--loss-chunks", 2)
    assert "loss_chunks has no effect" in warned.stderr
    assert "no effect" not in attempt("inspect", *GPT, "--loss-chunks", 2).stderr


def test_cheap_recomputation_saves_memory_and_repeats_no_matmul() -> None:
    def kept(*flags: str) -> float:
        deep, shallow = (inspect(*GPT, "--set=batch=512", f"--set=depth={depth}", *flags) for depth in (4, 2))
        return (most(deep, "peak_bytes") - most(shallow, "peak_bytes")) / 2 / (512 * 32 * 64 * 4)

    # In activations of the model's width: the two norms' results, and the four of the activation.
    assert kept() - kept("--recompute-cheap") == pytest.approx(6, abs=0.2)
    assert kept() - kept("--recompute=blocks.*.mlp.act") == pytest.approx(4, abs=0.1)
    assert most(inspect(*GPT, "--recompute-cheap"), "flops") == most(inspect(*GPT), "flops")


def test_a_file_has_the_same_settings() -> None:
    strategy = write("strategy.json", '{"plait": 1, "tp_chunks": 2, "loss_chunks": 3, "recompute_cheap": true}')
    words = ["inspect", *GPT, "--tp", 2, "--format", "listing"]
    assert plait(*words, "--strategy", strategy) == plait(
        *words, "--tp-chunks=2", "--loss-chunks=3", "--recompute-cheap"
    )
    assert "--loss-chunks is 65" in attempt(*words, "--loss-chunks", 65).stderr
    assert "no effect without tensor shards" in attempt("inspect", *GPT, "--tp-chunks", 2).stderr
