"""`--precision fp8`."""

import json
import re

import numpy as np
import pytest
from harness import EXAMPLES, ROOT, attempt, load, plait, read_log, save, weight_bits, write, write_model

GPT = [EXAMPLES / "gpt/model.json", "--set=width=256", "--set=depth=1", "--set=batch=3", "--set=seq=7"]
FP8 = ["--precision", "fp8"]
# Bits of fraction, the least normal exponent, and the largest number.
BF16, E4M3, E5M2 = (7, -126, 3e38), (3, -6, 448), (2, -14, 57344)


def rounded(x, form):
    fraction, least, _ = form
    unit = 2.0 ** (np.maximum(np.frexp(x)[1] - 1, least) - fraction)
    return np.round(x / unit) * unit


def in_fp8(x, form):
    """As a matmul sees it that sums along its rows, and one that sums along its columns."""
    scales = 2.0 ** np.ceil(np.log2(np.maximum(np.abs(x).max(axis=1, keepdims=True) / form[2], 2.0**-60)))
    by_rows = rounded(x / scales, form) * scales
    return by_rows, rounded(by_rows / scales.max(), form) * scales.max()


def two_layers(rows, widths):
    """The loss is the sum of `y` times `dy`, so that `dy` is the gradient, and a step of SGD subtracts the weights'."""
    layers = [
        {"name": "first", "op": "linear", "in": "x", "out_features": widths[1]},
        {"name": "y", "op": "linear", "out_features": widths[2], "bias": False},
        {"name": "terms", "op": "mul", "in": ["y", "dy"]},
        {"name": "loss", "op": "sum"},
    ]
    entries = {"train": {"loss": "loss", "optimizer": {"type": "sgd", "lr": 1}}, "predict": {"outputs": ["y"]}}
    inputs = {"x": {"shape": ["batch", widths[0]]}, "dy": {"shape": ["batch", widths[2]]}}
    random = np.random.default_rng(0)

    def draw(*shape, size=1.0):
        return rounded(random.normal(size=shape) * size, BF16).astype("f4")

    sizes = 2.0 ** random.integers(-12, 4, (rows, 1))
    data = {"x": draw(rows, widths[0], size=sizes), "dy": draw(rows, widths[2], size=sizes[::-1])}
    data["dy"][0] = 0
    weights = {"first.weight": draw(widths[1], widths[0], size=0.1), "y.weight": draw(widths[2], widths[1], size=0.1)}
    weights["first.bias"] = draw(widths[1], size=0.01)
    model = write_model(inputs, layers, entries, sizes={"batch": rows})
    return [model, *FP8, "--weights", save("weights.safetensors", weights)], data, weights


def predict(words, x):
    plait("run", *words, "--data", save("x.safetensors", {"x": x}), "-o", "y.safetensors")
    return load("y.safetensors")["y"]


def on_cpu(*words):
    """A GPU's fast accumulation would move some values across a rounding."""
    done = attempt(*words, run_options=["--backend", "cpu"])
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("rows", "widths", "flags"),
    [(32, (256, 272, 256), ""), (13, (259, 256, 301), ""), (13, (259, 256, 301), "--dp 2 --microbatches 3")],
)
def test_a_step_has_the_documented_roundings(rows, widths, flags):
    words, data, weights = two_layers(rows, widths)
    x, w1, w2 = (in_fp8(tensor, E4M3) for tensor in (data["x"], weights["first.weight"], weights["y.weight"]))
    h = in_fp8(rounded(x[0] @ w1[0].T + weights["first.bias"], BF16), E4M3)
    dy = in_fp8(data["dy"], E5M2)
    dh = in_fp8(rounded(dy[0] @ w2[1], BF16), E5M2)
    expected = {"y": rounded(h[0] @ w2[0].T, BF16), "first.weight": dh[1].T @ x[1], "y.weight": dy[1].T @ h[1]}

    words += [*flags.split(), "--data", save("data.safetensors", data)]
    on_cpu("run", *words, "-o", "y.safetensors")
    on_cpu("train", *words, "--steps", 1, "--save", "run")
    found = {name: weights[name] - weight for name, weight in load("run/model.safetensors").items()}
    found |= load("y.safetensors")
    for name, tensor in expected.items():
        # FP8's own error is 4e-2 and more.
        assert np.linalg.norm(found[name] - tensor) < 2e-3 * np.linalg.norm(tensor), name


def test_a_row_does_not_depend_on_the_others():
    words, data, _ = two_layers(8, (256, 256, 256))
    x = data["x"].copy()
    x[1:] *= 1e20
    x[2, 5] = np.inf
    among_large = predict(words, x)
    assert np.array_equal(among_large[0], predict(words, data["x"])[0])
    assert np.isnan(among_large[2]).all() and np.isfinite(np.delete(among_large, 2, axis=0)).all()


@pytest.mark.parametrize(
    "flags",
    [
        "--dp 4 --zero 3 --microbatches 2 --recompute",
        "--tp 3 --sequence-parallel --set vocab=301",
        "--tp 2 --tp-chunks 2 --loss-chunks 2 --microbatches 2 --recompute-cheap",
        "--cp 2 --pp 2 --microbatches 2 --schedule zero-bubble --zero 1",
    ],
)
def test_results_are_those_of_one_device(flags):
    plait("check", *GPT, *FP8, *flags.split())
    listing = plait("inspect", *GPT, *FP8, *flags.split(), "--format", "listing")
    assert "scaled_matmul" in listing and not re.search(r" matmul bf16", listing)


def test_a_resumed_run_is_the_same():
    words = ["train", *GPT, *FP8, "--tokens", ROOT / "LICENSE"]
    on_cpu(*words, "--steps", 3, "--save", "whole", "--log", "whole.jsonl")
    on_cpu(*words, "--steps", 2, "--save", "part")
    on_cpu(*words, "--steps", 3, "--resume", "part", "--save", "rest")
    assert weight_bits("rest") == weight_bits("whole")
    assert all(np.isfinite(line["loss"]) for line in read_log("whole.jsonl"))


def test_casts_join_the_kernels_that_make_their_rows():
    llama = [ROOT / "tools/bench/models/llama.json", "--set", "depth=2", "--format", "listing"]
    kernels = {name: plait("inspect", *llama, "--precision", name).count(" kernel ") for name in ("bf16", "fp8")}
    # One more for each of nine weights, and in each block for attention's result and for its three gradients.
    assert kernels["fp8"] == kernels["bf16"] + 9 + 2 * 2


def test_small_layers_and_routers_stay_in_bf16():
    done = attempt("inspect", EXAMPLES / "gpt/model.json", *FP8, "--format", "listing")
    assert "this model has none" in done.stderr and "scaled_matmul" not in done.stdout
    layers = [
        {"name": "hidden", "op": "linear", "out_features": 256},
        {"name": "router", "op": "linear", "out_features": 256},
        {"name": "shares", "op": "softmax"},
        {"name": "best", "op": "top_k", "k": 2},
    ]
    model = write_model({"x": {"shape": ["batch", 256]}}, layers, {"predict": {"outputs": ["best"]}})
    assert re.findall(r"(\w+): FP8 matmul", plait("inspect", model, *FP8, "--format", "listing")) == ["hidden"]


def test_the_flag_replaces_the_key_of_a_strategy():
    words = ["inspect", *GPT, "--strategy", write("s.json", '{"plait": 1, "precision": "fp8"}'), "--format", "json"]
    assert json.loads(plait(*words))["precision"] == "fp8"
    assert json.loads(plait(*words, "--precision", "f32"))["precision"] == "f32"
