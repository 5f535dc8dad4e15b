"""What the benchmarks share: the workloads, and the way to the `plait` command."""

import argparse
import json
import math
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

HERE = Path(__file__).resolve().parent
# The losses of this many steps from the same weights are compared.
CHECKED_STEPS = 3
# A PyTorch or Python loop is timed for about this long. A card at its power limit is faster in its first second.
TIMED_SECONDS = 2.1
ROPE_THETA = 500000.0
RMS_EPSILON = 1e-5
LORA_SCALE = 2

Sizes = dict[str, int]


class Failure(SystemExit):
    """Unless it is caught, the benchmark ends with its message."""


def model_path(name: str) -> Path:
    return HERE / "models" / f"{name}.json"


def read_model(name: str) -> dict[str, Any]:
    model: dict[str, Any] = json.loads(model_path(name).read_text())
    return model


@dataclass(frozen=True)
class Workload:
    model: str  # Of torch_models.MODELS.
    source: Literal["file", "import", "capture"]  # Of Plait's model file.
    sizes: Sizes
    optimizer: dict[str, Any]
    peer_gib: int  # About what PyTorch needs on the GPU while it compiles, without an optimizer.
    precision: str = "bf16"

    def for_peer(self) -> "Workload":
        """FP8 is compared with PyTorch's bf16."""
        return replace(self, precision="bf16") if self.precision == "fp8" else self


def from_file(name: str, peer_gib: int, precision: str = "bf16") -> Workload:
    model = read_model(name)
    return Workload(name, "file", model["sizes"], model["entries"]["train"]["optimizer"], peer_gib, precision)


def imported(peer_gib: int, precision: str = "bf16", **sizes: int) -> Workload:
    """The shape of Llama 3.2 1B, unless `sizes` says otherwise."""
    return Workload("llama", "import", read_model("llama")["sizes"] | sizes, ADAMW, peer_gib, precision)


def captured(name: str, peer_gib: int, **sizes: int) -> Workload:
    return Workload(name, "capture", {"batch": 128, "image": 224, "classes": 1000} | sizes, ADAMW, peer_gib)


ADAMW = {"type": "adamw", "lr": 1e-4, "clip_grad_norm": 1.0}
WORKLOADS = {
    "mlp": from_file("mlp", 1, "f32"),
    "gpt2": from_file("gpt2", 10),
    "encoder": from_file("encoder", 7),
    "llama": imported(26),
    "llama-fp8": imported(26, "fp8"),
    "llama-lora": imported(19, rank=16),
    "llama-long": imported(19, batch=1, seq=16384, vocab=32000, heads=16, kv_heads=4, head=128, depth=8),
    "moe": imported(
        28, batch=8, vocab=50304, heads=16, kv_heads=16, head=128, hidden=1024, depth=4, experts=64, top_k=8
    ),
    "vit": captured("vit", 11, depth=12),
    "resnet50": captured("resnet50", 9),
}


def add_program_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plait", type=Path, default=HERE.parents[1] / "build/bin/plait", help="the binary")


def run(words: Sequence[object], environment: dict[str, str] | None = None, timeout: float | None = None) -> str:
    """A command's output."""
    command = list(map(str, words))
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise Failure(f"{' '.join(command)} did not end within {timeout:g} s") from None
    if done.returncode:
        raise Failure(f"{' '.join(command)} failed with status {done.returncode}:\n{done.stderr}")
    return done.stdout


def run_plait(
    program: Path, *words: object, environment: dict[str, str] | None = None, timeout: float | None = None
) -> str:
    if not program.is_file():
        raise Failure(f"{program} does not exist; build it with make, or name it with --plait")
    return run([program.resolve(), *words], environment, timeout)


def samples_flag(step_seconds: float) -> tuple[str, int]:
    """For as many steps of `plait bench` as fill `TIMED_SECONDS` at this pace, and more if they are under 20 ms."""
    return "--samples", math.ceil(TIMED_SECONDS / max(step_seconds, 0.02))


@dataclass
class Measurement:
    step_seconds: float
    peak_bytes: int
    first_step_seconds: float
    losses: list[float]
    grad_norms: list[float]  # Empty where nothing is clipped.
