"""Mixtures of experts, and `--ep`."""

import json

import numpy as np
import pytest
from harness import EXAMPLES, Json, attempt, load, plait, read_log, refusal, save, write, write_model

MODEL = EXAMPLES / "experts/model.json"
SMALL = [MODEL, "--set", "batch=5", "--set", "seq=7"]
ROWS = [
    {"name": "scores", "op": "linear", "in": "x", "out_features": 4},
    {"name": "picks", "op": "route", "k": 2},
    {"name": "rows", "op": "dispatch", "in": ["x", "picks"], "experts": 4},
]


def inspect(*words: object) -> Json:
    facts: Json = json.loads(plait("inspect", *words, "--format", "json"))
    return facts


@pytest.mark.parametrize("flags", ["", "--dp 3 --ep 3 --microbatches 2", "--dp 2 --tp 3 --ep 2"])
def test_layers_mean_what_the_manual_says(flags: str) -> None:
    layers: list[Json] = [
        {"name": "bias", "op": "parameter", "shape": [8]},
        {"name": "router", "op": "linear", "in": "x", "out_features": 8, "bias": False},
        {"name": "scores", "op": "sigmoid"},
        {"name": "picks", "op": "route", "in": ["scores", "bias"], "k": 3, "groups": 4, "top_groups": 2},
        {"name": "weights", "op": "route_weights", "in": ["scores", "picks"], "normalize": True, "scale": 2.5},
        {"name": "rows", "op": "dispatch", "in": ["x", "picks"], "experts": 8},
        {"name": "up", "op": "grouped_linear", "out_features": 7},
        {"op": "tanh"},
        {"name": "down", "op": "grouped_linear", "out_features": 3, "bias": False},
        {"name": "y", "op": "combine", "in": ["down", "weights"]},
        {"name": "load", "op": "expert_load", "in": ["picks", "mask"], "experts": 8},
        {"op": "router_statistics", "in": ["scores", "picks", "mask"]},
        {"name": "balance", "op": "balancing_loss"},
    ]
    inputs = {"x": {"shape": ["batch", 5, 6]}, "mask": {"shape": ["batch", 5]}}
    model = write_model(inputs, layers, {"all": {"outputs": ["y", "load", "balance"]}})
    random = np.random.default_rng(0)
    shapes = {"bias": [8], "router.weight": [8, 6], "up.weight": [8, 7, 6], "up.bias": [8, 7], "down.weight": [8, 3, 7]}
    w = {name: random.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    x, mask = random.normal(size=(4, 5, 6)).astype("f4"), random.integers(0, 2, (4, 5)).astype("f4")
    files = ["--weights", save("w.safetensors", w), "--data", save("x.safetensors", {"x": x, "mask": mask})]
    plait("run", model, *files, "-o", "out.safetensors", *flags.split())

    scores = 1 / (1 + np.exp(-x @ w["router.weight"].T))
    y, picked = np.zeros((4, 5, 3)), np.zeros(8)
    for token in np.ndindex(4, 5):
        biased = scores[token] + w["bias"]
        groups = np.argsort(-biased.reshape(4, 2).sum(1))[:2]
        picks = [expert for expert in np.argsort(-biased) if expert // 2 in groups][:3]
        picked[picks] += mask[token]
        for expert in picks:
            hidden = np.tanh(w["up.weight"][expert] @ x[token] + w["up.bias"][expert])
            y[token] += 2.5 * scores[token][expert] / scores[token][picks].sum() * (w["down.weight"][expert] @ hidden)
    got = load("out.safetensors")
    np.testing.assert_allclose(got["y"], y, rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(got["load"].ravel(), picked)
    balance = 8 * picked @ np.einsum("bte,bt->e", scores, mask) / mask.sum() ** 2
    np.testing.assert_allclose(got["balance"], balance, rtol=1e-5)


@pytest.mark.parametrize(
    "flags",
    [
        "--dp 4 --ep 4",
        "--dp 8 --ep 8 --zero 3",
        "--dp 4 --ep 2 --zero 3",
        "--dp 2 --cp 2 --ep 2 --zero 3",
        "--dp 2 --cp 2 --ep 4 --pp 2 --microbatches 2 --zero 1",
        "--dp 4 --ep 2 --tp 2 --zero 2 --optimizer muon",
        "--dp 2 --tp 2 --ep 4 --sequence-parallel --recompute",
        "--cp 4 --ep 2 --pp 3 --microbatches 2 --schedule zero-bubble",
    ],
)
def test_results_are_those_of_one_device(flags: str) -> None:
    plait("check", *SMALL, *flags.split())


def test_shards_share_the_parameters_and_the_arithmetic() -> None:
    sizes = [MODEL, "--set", "experts=8"]
    (whole,) = inspect(*sizes)["devices"]
    dealt = inspect(*sizes, "--dp", 4, "--ep", 4)
    assert dealt["groups"][0]["expert_shards"] == 4
    assert [4 * device["flops"] for device in dealt["devices"]] == [whole["flops"]] * 4
    experts = 2 * 8 * 3 * 64 * 32 * 4
    assert {whole["parameter_bytes"] - device["parameter_bytes"] for device in dealt["devices"]} == {experts * 3 // 4}


def test_a_run_resumes_with_other_expert_shards() -> None:
    words = ["train", *SMALL, "--tokens", write("text.txt", MODEL.read_text()), "--lr-schedule", "constant"]
    plait(*words, "--steps", 4, "--log", "whole.jsonl")
    plait(*words, "--steps", 2, "--save", "run", "--dp", 4, "--ep", 2, "--zero", 1)
    plait(*words, "--steps", 4, "--resume", "run", "--dp", 2, "--tp", 2, "--ep", 4, "--log", "rest.jsonl")
    whole, rest = ([line["loss"] for line in read_log(name)] for name in ("whole.jsonl", "rest.jsonl"))
    assert rest == pytest.approx(whole[2:], rel=1e-5)


@pytest.mark.parametrize(
    "layer",
    [
        {"op": "dropout", "p": 0.5},
        {"op": "linear", "out_features": 6},
        {"op": "rms_norm"},
        {"op": "cumsum", "dim": 0},
        {"op": "softmax", "dim": 0},
        {"op": "mean"},
        {"op": "mul", "in": ["rows", "gain"]},
        {"op": "add", "in": ["rows", "others"]},
    ],
)
def test_what_depends_on_the_order_of_routed_rows_is_refused(layer: Json) -> None:
    layers: list[Json] = [
        *ROWS,
        {"name": "gain", "op": "parameter", "shape": [6]},
        {"name": "others", "op": "dispatch", "in": ["x", "picks"], "experts": 4},
        {"name": "odd", "in": "rows", **layer},
        {"op": "combine"},
        {"name": "loss", "op": "mean"},
    ]
    entries = {"train": {"loss": "loss", "optimizer": {"type": "sgd", "lr": 1}}}
    message = refusal("inspect", write_model({"x": {"shape": ["batch", 6]}}, layers, entries))
    assert "layer 'odd'" in message and "are in no fixed order" in message


def test_routed_rows_are_no_output() -> None:
    model = write_model({"x": {"shape": ["batch", 6]}}, ROWS, {"all": {"outputs": ["rows"]}})
    assert "'combine' them first" in refusal("inspect", model)


def test_expert_shards_need_devices_and_experts() -> None:
    assert "--ep 4 must divide the 6 devices" in refusal("inspect", MODEL, "--dp", 3, "--tp", 2, "--ep", 4)
    assert "has no effect" in attempt("inspect", EXAMPLES / "gpt/model.json", "--dp", 2, "--ep", 2).stderr


def test_a_rule_cannot_part_a_dispatch_from_its_combine() -> None:
    rules = [{"layers": ["*.down"], "devices": [2]}, {"layers": ["*"], "devices": [0, 1], "ep": 2}]
    done = attempt("check", *SMALL, "--strategy", write("strategy.json", json.dumps({"plait": 1, "place": rules})))
    assert done.returncode == 0 and "stands between a dispatch and its combine" in done.stderr
