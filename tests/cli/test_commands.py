"""The command line itself, and `compile`, `run`, `bench`, `inspect`, `check` and `doctor`."""

import json
import re
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import DIGITS, EXAMPLES, ROOT, Json, attempt, command, load, plait, refusal, save, write, write_model

MODEL = DIGITS / "model.json"
SPLIT = [MODEL, "--strategy", DIGITS / "strategy.json"]
DATA = ["--data", DIGITS / "test.csv"]


def test_every_command_has_help_with_an_example() -> None:
    names = re.findall(r"^  ([a-z]+)  ", plait("--help").partition("Commands:")[2], re.MULTILINE)
    assert {"compile", "train", "run", "check", "bench", "inspect", "doctor"} <= set(names)
    for name in names:
        assert f"Example:\n  plait {name}" in plait(name, "--help")


def test_version_and_doctor() -> None:
    assert re.fullmatch(r"plait \d+\.\d+\.\d+\n", plait("--version"))
    report = plait("doctor")
    assert "\ncpu: available\n" in report
    assert re.search(r"\ncuda: (available|not available: \S+)", report)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "expected a command"),
        (["trian"], "unknown command 'trian'; did you mean 'train'?"),
        (["train", MODEL, "--epoch", 3], "unknown option '--epoch'; did you mean '--epochs'?"),
        (["train", MODEL, "more.json"], "unexpected argument 'more.json'"),
        (["train", MODEL], "give a file with --data"),
        (["train", MODEL, "--steps", "1e3"], "--steps is '1e3', expected a whole number"),
        (["train", MODEL, "--lr", "nan"], "--lr is 'nan'"),
        (["train", MODEL, "--steps", 1, "--epochs", 1], "excludes"),
        (["train", MODEL, "--save-every", 1], "requires --save"),
        (["train", MODEL, *DATA, "--eval-every", 1], "need --eval-data"),
        (["train", MODEL, *DATA, "--entry", "predict"], "has no optimizer"),
        (["train", MODEL, *DATA, "--log", "no/log"], "no/log: error: cannot write"),
        (["run", MODEL, *DATA, "--entry", "train"], "`plait train` runs it"),
        (["run", MODEL, *DATA, "--entry", "predcit"], "did you mean 'predict'?"),
        (["run", MODEL, "--data", "none.csv"], "none.csv: error: cannot read"),
        (["run", MODEL, *DATA, "--out", "."], "found a folder"),
        (["compile", MODEL], "--output is required"),
        (["compile", "none.json", "-o", "plan"], "none.json"),
        (["compile", MODEL, "-o", "plan", "--dp", 0], "at least 1"),
        (["compile", MODEL, "-o", "plan", "--schedule", "gpip"], "did you mean 'gpipe'?"),
        (["compile", MODEL, "-o", "plan", "--set", "width"], "expected NAME=N"),
        (["compile", MODEL, "-o", "plan", "--recompute=fc9"], "fc9"),
        (["inspect", MODEL, "--format", "\x1b[2J"], "'\\x1b[2J'"),
    ],
)
def test_bad_command_line(words: list[object], message: str) -> None:
    assert message in refusal(*words)
    assert not list(Path().iterdir())


def test_an_output_never_replaces_an_input() -> None:
    model, data = write("m.json", MODEL.read_bytes()), write("d.csv", (DIGITS / "test.csv").read_bytes())
    assert "would replace it" in refusal("compile", model, "-o", "./m.json")
    assert "would replace it" in refusal("run", model, "--data", f"pixels={data}", "--out", data)
    assert "would replace it" in refusal("train", model, "--data", data, "--log", data)
    assert Path(model).read_bytes() == MODEL.read_bytes()


def test_a_disk_that_fills_leaves_the_old_output() -> None:
    def limit_files() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    words = command("compile", MODEL, "-o", write("plan", "old"))
    done = subprocess.run(words, capture_output=True, text=True, preexec_fn=limit_files, check=False)
    assert (done.returncode, "plan: error: cannot write" in done.stderr) == (1, True)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"plan": "old"}


def test_a_plan_is_its_model_compiled() -> None:
    plait("compile", "--recompute", *SPLIT, "-o", "plan")
    assert plait("inspect", "plan") == plait("inspect", *SPLIT, "--recompute")
    assert "--dp is for a model" in refusal("inspect", "plan", "--dp", 2)
    assert "the plan is damaged" in refusal("inspect", write("cut", Path("plan").read_bytes()[:-9]))


def test_metrics_weigh_labels_and_rows_and_outputs_are_joined_or_stacked() -> None:
    inputs = {"x": {"shape": ["batch", 3]}, "label": {"shape": ["batch"], "dtype": "i64"}}
    layers: list[Json] = [
        {"name": "loss", "op": "cross_entropy", "in": ["x", "label"]},
        {"name": "level", "op": "mean", "in": "x"},
        {"name": "totals", "op": "sum", "in": "x", "dim": 0},
        {"name": "flat", "op": "reshape", "in": "x", "shape": [-1]},
        {"name": "turned", "op": "transpose", "in": "x", "dim0": 0, "dim1": 1},
    ]
    entries = {"fine": {"outputs": ["loss", "level", "totals", "flat"]}, "turn": {"outputs": ["turned"]}}
    model = write_model(inputs, layers, entries)
    x = np.random.default_rng(0).normal(size=(10, 3)).astype(np.float32)
    label = np.array([0, -100, 1, 2, -100, -100, -100, -100, 1, -100])
    data = save("d.safetensors", {"x": x, "label": label})

    report = json.loads(plait("run", model, "--dp", 3, "--data", data, "--format", "json", "--out", "out"))
    losses = [np.log(np.exp(row).sum()) - row[right] for row, right in zip(x, label, strict=True) if right >= 0]
    assert report["rows"] == 10
    assert report["metrics"] == pytest.approx({"loss": np.mean(losses), "level": x.mean()}, rel=1e-5)
    out = load("out")
    assert out["flat"].tolist() == x.ravel().tolist()
    assert out["level"].shape == (3,)
    np.testing.assert_allclose(out["totals"], [x[:4].sum(0), x[4:8].sum(0), x[8:].sum(0)], atol=1e-6)
    assert "'turned'" in refusal("run", model, "--data", data, "--entry", "turn", "--out", "out")


def test_bench_and_trace() -> None:
    report = json.loads(plait("bench", *SPLIT, "--samples", 3, "--format", "json", "--trace", "bench.json"))
    assert 0 < report["fastest_seconds"] <= report["step_seconds"] <= report["slowest_seconds"]
    assert report["fastest_seconds"] <= report["mean_seconds"] <= report["slowest_seconds"]
    assert report["peak_bytes"] > 0
    plait("train", *SPLIT, *DATA, "--steps", 1, "--trace", "train.json")
    plait("run", *SPLIT, *DATA, "--trace", "run.json")
    for name in ("bench.json", "train.json", "run.json"):
        events = [event for event in json.loads(Path(name).read_text())["traceEvents"] if event["ph"] == "X"]
        assert {event["pid"] for event in events} == {0, 1, 2, 3}
        assert {"matmul", "transfer"} <= {event["cat"] for event in events}


def test_inspect_counts_parameters_and_products() -> None:
    report = json.loads(plait("inspect", *SPLIT, "--entry", "predict", "--format", "json"))
    assert (report["entry"], report["predicted_step_seconds"], report["warnings"]) == ("predict", None, [])
    assert [device["id"] for device in report["devices"]] == [0, 1, 2, 3]
    assert [device["flops"] for device in report["devices"]] == [2 * 32 * 64 * 512, 2 * 32 * 512 * 10] * 2
    assert report["devices"][0]["parameter_bytes"] == 4 * 65 * 512
    plait("inspect", *SPLIT, "-o", "report")
    assert re.search(r"0, 2 +2 +1 +scaled, fc1, act\n", Path("report").read_text())


def test_check_reports_rounding_when_none_is_allowed() -> None:
    done = attempt("check", EXAMPLES / "gpt/model.json", "--tp", 2, "--tolerance", 0, "--all")
    assert done.returncode == 1
    assert re.search(r"blocks\.0\.mlp\.up\.weight \(gradient\) .* DIFFERS", done.stdout)
    assert "failed: " in done.stdout


def test_inspect_reports_the_arithmetic_that_a_stored_plan_repeats() -> None:
    plait("compile", ROOT / "tests/passes/models/mixing.json", "--tp", 2, "-o", "mixing.plan")
    words = "layer 'gram' is not sharded, so every shard computes all of it, which adds 50% to the arithmetic"
    assert words in plait("inspect", "mixing.plan")
    assert words in json.loads(plait("inspect", "mixing.plan", "--format", "json"))["warnings"][0]
