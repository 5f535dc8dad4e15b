"""Each example equals one device, and learns."""

import json
import subprocess

import pytest
from harness import DIGITS, EXAMPLES, PLAIT, ROOT, plait, read_log

ON_DIGITS: list[object] = ["--data", DIGITS / "train.csv", "--eval-data", DIGITS / "test.csv"]
# Devices, and how to train.
RUNS: dict[str, tuple[int, list[object]]] = {
    "digits": (4, ON_DIGITS),
    "encoder-and-heads": (6, ON_DIGITS),
    "wide-linear": (3, ON_DIGITS),
    "four-devices": (4, ON_DIGITS),
    "generator-critic": (5, [*ON_DIGITS, "--entry", "fit_critic", "--entry", "fit_generator"]),
    "experts": (4, ["--tokens", ROOT / "LICENSE", "--eval-tokens", ROOT / "LICENSE"]),
    "gpt": (8, ["--tokens", ROOT / "LICENSE", "--eval-tokens", ROOT / "LICENSE"]),
}
KERNEL_TOOL = PLAIT.with_name("plait-kernels")
NAMES = sorted(path.parent.name for path in EXAMPLES.glob("*/strategy.json"))


def example(name: str) -> list[object]:
    return [EXAMPLES / name / "model.json", "--strategy", EXAMPLES / name / "strategy.json"]


@pytest.mark.parametrize("name", NAMES)
def test_equals_one_device(name: str) -> None:
    devices = json.loads(plait("inspect", *example(name), "--format", "json"))["devices"]
    assert [device["flops"] > 0 for device in devices] == [True] * RUNS[name][0]
    assert "tensors agree with one device" in plait("check", *example(name), "--stress", 1)


@pytest.mark.parametrize("name", NAMES)
def test_learns(name: str) -> None:
    losses = []
    for steps in (0, 20):
        plait("train", *example(name), *RUNS[name][1], "--steps", steps, "--log", "log")
        metrics = read_log("log")[-1]["metrics"]
        losses.append(metrics["text_loss" if "text_loss" in metrics else "loss"])
    assert losses[1] < 0.7 * losses[0]


@pytest.mark.skipif(not KERNEL_TOOL.exists(), reason="the build found no CUDA toolkit")
@pytest.mark.parametrize("name", NAMES)
def test_nvrtc_compiles_every_kernel(name: str) -> None:
    plait("compile", *example(name), "-o", "plan")
    subprocess.run([KERNEL_TOOL, "check", "90", "plan"], check=True)


def test_the_digits_reach_97_percent() -> None:
    plait("train", *example("digits"), *ON_DIGITS, "--epochs", 15, "--log", "log")
    assert read_log("log")[-1]["metrics"]["accuracy"] >= 0.97
