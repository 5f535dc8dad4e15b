"""`--cp`: devices that share each sequence."""

import json
import re

import pytest
from harness import EXAMPLES, Json, plait, write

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
