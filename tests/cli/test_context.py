"""`--cp`: devices that share each sequence."""

import json
import re
from itertools import pairwise

import pytest
from harness import EXAMPLES, ROOT, Json, plait, write, write_model

GPT = [EXAMPLES / "gpt/model.json"]


def inspect(*words: object) -> Json:
    facts: Json = json.loads(plait("inspect", *words, "--format", "json"))
    return facts


@pytest.mark.parametrize(
    "flags",
    [
        "--cp 3 --set seq=17",
        "--cp 4 --set seq=3",
        "--cp 2 --tp 2 --sequence-parallel --pp 2 --microbatches 2 --set seq=11",
        "--dp 2 --cp 2 --zero 3 --recompute --set seq=10",
    ],
)
def test_results_are_those_of_one_device(flags: str) -> None:
    plait("check", *GPT, "--set", "depth=2", "--set", "batch=4", *flags.split())


def test_arithmetic_is_shared_evenly() -> None:
    (whole,) = inspect(*GPT)["devices"]
    assert [4 * device["flops"] for device in inspect(*GPT, "--cp", 4)["devices"]] == [whole["flops"]] * 4


def test_who_has_the_first_queries_has_the_last() -> None:
    listing = plait("inspect", *GPT, "--set", "seq=64", "--cp", 4, "--format", "listing")
    assert set(re.findall(r"first_query=(\d+)", listing)) == {"56"}


def test_a_rule_has_context_shards_of_its_own() -> None:
    rules = [
        {"layers": ["blocks.0"], "devices": [0, 1, 2, 3], "cp": 2},
        {"layers": ["blocks.1"], "devices": [4, 5, 6], "cp": 3},
    ]
    strategy = write("strategy.json", json.dumps({"plait": 1, "place": rules}))
    words = [*GPT, "--set", "depth=2", "--set", "seq=9", "--strategy", strategy]
    assert [(group["replicas"], group["context_shards"]) for group in inspect(*words)["groups"]] == [(4, 2), (3, 3)]
    plait("check", *words)


def listing_of(*words: object) -> list[str]:
    return plait("inspect", *words, "--format", "listing").splitlines()


@pytest.mark.parametrize("flags", ["", "--zero 1 --recompute"])
def test_keys_and_values_travel_beside_a_matmul(flags: str) -> None:
    sizes = [f"--set={size}" for size in ("width=64", "hidden=64", "head=4", "vocab=50", "seq=32", "depth=1")]
    lines = listing_of(ROOT / "tools/bench/models/llama.json", *sizes, "--cp", 2, *flags.split())
    exchange = re.compile(r"h\.0\.(attend|k_turned|v|k): (all-gather|reduce-scatter)")
    heavy = [
        (n, line) for n, line in enumerate(lines) if exchange.search(line) or re.search(": (matmul|attention)", line)
    ]
    # Each last exchange of a run, with the arithmetic that follows it.
    ends = [
        (a, b) for (a, first), (b, second) in pairwise(heavy) if exchange.search(first) and not exchange.search(second)
    ]
    assert len(ends) >= 3
    for last, following in ends:
        assert ": matmul" in lines[following]
        waits = re.compile(rf"\(after.* {lines[last].split()[0]}\b")
        assert not any(map(waits.search, lines[last : following + 1])), lines[last]


@pytest.mark.parametrize("flattened", [False, True])
def test_a_loss_on_shifted_logits_does_not_gather_them(flattened: bool) -> None:
    layers: list[Json] = [
        {"name": "embed", "op": "embedding", "in": "ids", "num_embeddings": 1000, "embedding_dim": 4},
        {"name": "attend", "op": "attention", "in": ["embed"] * 3, "heads": 1, "causal": True},
        {"name": "logits", "op": "linear", "out_features": 1000},
        {"op": "tanh"},
        {"name": "early", "op": "slice", "dim": 1, "end": -1},
        {"name": "rows", "op": "reshape", "shape": [-1, 1000]},
        {"name": "labels", "op": "slice", "in": "ids", "dim": 1, "start": 1},
        {"name": "loss", "op": "cross_entropy", "in": ["rows" if flattened else "early", "labels"]},
    ]
    entries = {"train": {"loss": "loss", "optimizer": {"type": "sgd", "lr": 0.1}}}
    model = write_model({"ids": {"shape": ["batch", 400], "dtype": "i64"}}, layers, entries, sizes={"batch": 1})
    logit_bytes = 400 * 1000 * 4
    for device in inspect(model, "--cp", 4)["devices"]:
        assert device["sent_bytes"] < logit_bytes / 10
        assert device["peak_bytes"] < logit_bytes
    plait("check", model, "--cp", 3)
