"""Convolutions that become matmuls, max pooling and batch norm's statistics, against NumPy."""

from typing import Any

import numpy as np
import pytest
from harness import Json, Tensors, load, plait, save, write_model

STRATEGIES = pytest.mark.parametrize("flags", [(), ("--dp", 2, "--microbatches", 2), ("--tp", 2)], ids=str)


def trained(layers: list[Json], data: Tensors, weights: Tensors, *flags: object) -> Tensors:
    """The states after one step of SGD with the rate 1 on the sum of `y` times the input `g`."""
    inputs = {name: {"shape": ["batch", *value.shape[1:]]} for name, value in data.items()}
    layers = [*layers, {"op": "mul", "in": ["y", "g"]}, {"name": "loss", "op": "sum"}]
    entries = {"train": {"loss": "loss", "optimizer": {"type": "sgd", "lr": 1}}}
    path = write_model(inputs, layers, entries, sizes={"batch": len(data["g"])})
    start = ["--weights", save("start.safetensors", weights)] if weights else []
    plait("train", path, "--data", save("data.safetensors", data), "--no-shuffle", "--save", "out", *start, *flags)
    return load("out/model.safetensors")


def shifted(x: Any) -> list[Json]:
    """Adds a parameter to `x`, which so gets the sum of the samples' gradients."""
    return [{"name": "shift", "op": "parameter", "shape": list(x.shape[1:])}, {"op": "add", "in": ["x", "shift"]}]


@STRATEGIES
@pytest.mark.parametrize("taps", [(1, 1), (2, 3)], ids=str)
def test_windows_that_tile_the_image(taps: tuple[int, int], flags: tuple[object, ...]) -> None:
    random = np.random.default_rng(0)
    x, g, weight = (
        random.integers(-3, 4, shape).astype(np.float32)
        for shape in [(4, 3, 2 * taps[0], 5 * taps[1]), (4, 6, 2, 5), (6, 3, *taps)]
    )
    conv = {"name": "y", "op": "conv", "out_channels": 6, "kernel_size": taps, "stride": taps, "bias": False}
    after = trained([*shifted(x), conv], {"x": x, "g": g}, {"y.weight": weight, "shift": 0 * x[0]}, *flags)
    patches = x.reshape(4, 3, 2, taps[0], 5, taps[1])
    assert np.array_equal(weight - after["y.weight"], np.einsum("bohw,bchiwj->ocij", g, patches))
    assert np.array_equal(-after["shift"], np.einsum("bohw,ocij->chiwj", g, weight).reshape(x.shape[1:]))

    path = write_model(
        {"x": {"shape": ["batch", *x.shape[1:]]}}, [conv], {"run": {"outputs": ["y"]}}, sizes={"batch": 4}
    )
    start = save("start.safetensors", {"y.weight": weight})
    plait("run", path, "--data", save("x.safetensors", {"x": x}), "--weights", start, "--out", "y.safetensors", *flags)
    assert np.array_equal(load("y.safetensors")["y"], np.einsum("bchiwj,ocij->bohw", patches, weight))


@STRATEGIES
def test_max_pooling_gives_its_gradient_to_the_first_of_equal_elements(flags: tuple[object, ...]) -> None:
    random = np.random.default_rng(1)
    x, g = (random.integers(0, 3, shape).astype(np.float32) for shape in [(4, 2, 6, 5), (4, 2, 4, 3)])
    pool = {"name": "y", "op": "max_pool", "kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}
    after = trained([*shifted(x), pool], {"x": x, "g": g}, {"shift": 0 * x[0]}, *flags)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 2), (1, 2)], constant_values=-np.inf)
    expected = np.zeros(padded.shape[1:], np.float32)
    for sample, channel, row, column in np.ndindex(g.shape):
        down, right = divmod(padded[sample, channel, 2 * row : 2 * row + 3, 2 * column : 2 * column + 3].argmax(), 3)
        expected[channel, 2 * row + down, 2 * column + right] += g[sample, channel, row, column]
    assert np.array_equal(-after["shift"], expected[:, 1:-2, 1:-2])


@pytest.mark.parametrize("flags", [(), ("--dp", 2), ("--microbatches", 2)], ids=str)
@pytest.mark.parametrize(("precision", "mean", "error"), [("f32", 10000, 1e-5), ("bf16", 201, 1e-3)])
def test_batch_norm_keeps_the_variance_beside_a_large_mean(
    precision: str, mean: int, error: float, flags: tuple[object, ...]
) -> None:
    # The precision holds these integers exactly. The second channel is constant but for one element.
    x = (mean + np.random.default_rng(2).integers(-2, 3, (8, 2, 20, 20)) * [[[1]], [[0]]]).astype(np.float32)
    x[5, 1, 7, 7] += 1
    layers: list[Json] = [
        {"name": "same", "op": "conv", "in": "x", "out_channels": 2, "kernel_size": 1, "bias": False},
        {"name": "y", "op": "batch_norm", "momentum": 1},
    ]
    ones = np.ones(2, np.float32)
    weights = {"same.weight": np.diag(ones).reshape(2, 2, 1, 1), "y.weight": ones, "y.bias": ones}
    weights |= {"y.running_mean": ones, "y.running_var": ones}
    after = trained(layers, {"x": x, "g": np.ones_like(x)}, weights, "--precision", precision, *flags)
    exact = x.astype(np.float64)
    assert after["y.running_mean"] == pytest.approx(exact.mean((0, 2, 3)), rel=1e-6)
    assert after["y.running_var"] == pytest.approx(exact.var((0, 2, 3), ddof=1), rel=1e-3)
    assert after["y.running_var"] == pytest.approx(exact.var((0, 2, 3), ddof=1), abs=2 * error)
