"""Every plan of every conformance case gives what PyTorch computed in float64."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, Json, Tensors, load, plait, read_log, refusal

FOLDER = ROOT / "tests/conformance/cases"
CASES = {path.parent.name: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*/case.json"))}
PLANS = [(case, plan) for case, spec in CASES.items() for plan in spec["plans"]]
REFUSALS = [(case, name) for case, spec in CASES.items() for name in spec.get("refusals", {})]
# The relative errors allowed in values, and in gradients and updates.
TOLERANCES = {"f32": (1e-4, 2e-3), "bf16": (5e-2, 2.5e-1)}


def assert_near(got: Tensors, want: Tensors, tolerance: float, origin: Tensors | None = None) -> None:
    assert {name: t.shape for name, t in got.items()} == {name: t.shape for name, t in want.items()}
    exact = {name: tensor.astype(np.float64) for name, tensor in want.items()}
    sizes = {name: float(np.linalg.norm(t - origin[name] if origin else t)) for name, t in exact.items()}
    # An update that is zero on paper is rounding noise, and is held to the scale of the largest one.
    floor = max(sizes.values()) / 50 if origin else 0.01
    for name, tensor in exact.items():
        assert np.linalg.norm(got[name] - tensor) <= tolerance * max(sizes[name], floor), name


class Case:
    def __init__(self, name: str, precision: str = "f32") -> None:
        self.folder, self.spec, self.precision = FOLDER / name, CASES[name], precision
        self.values, self.updates = TOLERANCES[precision]
        self.weights = self.folder / "weights.safetensors"
        self.start: list[object] = ["--weights", self.weights] if self.weights.exists() else ["--seed", 1]
        self.data = ["--data", self.folder / "data.safetensors"]

    def model(self, plan: str | None) -> list[object]:
        about = self.spec["plans"][plan] if plan else {}
        strategy = ["--strategy", self.folder / about["strategy"]] if "strategy" in about else []
        flags = shlex.split(about.get("flags", ""))
        return [self.folder / "model.json", "--precision", self.precision, *flags, *strategy]

    def devices(self, *plan: object) -> list[Json]:
        return list(
            json.loads(plait("inspect", *plan, "--format", "json", "--entry", self.spec["train"][0]))["devices"]
        )

    def predict(self, *plan: object) -> Tensors:
        plait("run", *plan, *self.data, *self.start, "--entry", "predict", "--out", "out.safetensors")
        return load("out.safetensors")

    def train(self, name: str, steps: int, *plan: object) -> None:
        order = ["--no-shuffle"] if self.weights.exists() else []
        entries = [f"--entry={entry}" for entry in self.spec["train"]]
        files = ["--log", f"{name}.log", "--save", name, "--resume-if-present", name]
        plait("train", *plan, *self.data, *self.start, *order, *entries, *files, "--steps", steps)

    def check_outputs(self, *plan: object) -> None:
        stored = self.folder / "expected-outputs.safetensors"
        assert_near(
            self.predict(*plan), load(stored) if stored.exists() else self.predict(*self.model(None)), self.values
        )

    def check_training(self, *plan: object) -> None:
        self.train("got", self.spec["steps"], *plan)
        got = load("got/model.safetensors")
        if self.weights.exists():
            origin, log = load(self.weights), self.spec["log"]
            assert_near(got, load(self.folder / "expected-weights.safetensors"), self.updates, origin)
            assert all(np.array_equal(got[name], origin[name]) for name in self.spec["untouched"])
        else:
            self.train("alone", self.spec["steps"], *self.model(None))
            log = read_log("alone.log")
            assert_near(got, load("alone/model.safetensors"), self.values)
        for line, right in zip(read_log("got.log"), log, strict=True):
            assert (line["step"], line["entry"]) == (right["step"], right["entry"])
            assert line["loss"] == pytest.approx(right["loss"], rel=self.values)
            assert line["grad_norm"] == pytest.approx(right["grad_norm"], rel=self.updates)


@pytest.mark.parametrize(("name", "plan"), PLANS)
def test_plan(name: str, plan: str) -> None:
    case = Case(name)
    about = case.spec["plans"][plan]
    plait("compile", *case.model(plan), "-o", "plan")
    devices = case.devices("plan")
    assert len(devices) == about["devices"]
    for key, share in about.get("largest_share", {}).items():
        assert max(device[key] for device in devices) <= share * case.devices(*case.model(None))[0][key], key
    case.check_outputs("plan")
    case.check_training("plan")


@pytest.mark.parametrize("name", CASES)
def test_one_device_resumes_what_another_strategy_began(name: str) -> None:
    case = Case(name)
    case.train("got", case.spec["steps"] // 2, *case.model(case.spec["resume_from"]))
    case.check_training(*case.model(None))


@pytest.mark.parametrize("name", ["gpt", "llama", "encoder-and-heads"])
def test_bf16(name: str) -> None:
    case = Case(name, "bf16")
    model = case.model(case.spec["resume_from"])
    case.check_outputs(*model)
    case.check_training(*model)


@pytest.mark.parametrize(("name", "which"), REFUSALS)
def test_refusal(name: str, which: str) -> None:
    Path("case").symlink_to(FOLDER / name)
    about = CASES[name]["refusals"][which]
    message = refusal(*about["command"].replace("@", "case/").split())
    assert [word for word in about["names"] if word not in message] == []
    assert [path.name for path in Path().iterdir()] == ["case"]
