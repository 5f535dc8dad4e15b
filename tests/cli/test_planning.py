"""`plait plan`, `--auto`, `--cluster` and `plait calibrate`."""

import json
import re
from pathlib import Path

import pytest
from harness import DIGITS, EXAMPLES, ROOT, Json, attempt, plait, read_log, refusal, write, write_model

GPT = [EXAMPLES / "gpt/model.json", "--precision=bf16", "--set=width=2048", "--set=seq=1024", "--set=heads=16"]
SGD = {"train": {"loss": "loss", "optimizer": {"type": "sgd", "lr": 0.1}}}


def cluster(**changes: object) -> str:
    return write("cluster.json", json.dumps({"plait": 1, "base": "dgx-a100-80gb", **changes}))


def search(*words: object) -> list[Json]:
    trials: list[Json] = json.loads(plait("plan", *words, "-o", "strategy.json", "--format", "json"))["trials"]
    return trials


def predict(*words: object) -> tuple[float, int]:
    facts = json.loads(plait("inspect", *words, "--format", "json"))
    return facts["predicted_step_seconds"], max(device["peak_bytes"] for device in facts["devices"])


def chosen() -> Json:
    strategy: Json = json.loads(Path("strategy.json").read_text())
    return strategy


def test_a_plan_keeps_its_cluster() -> None:
    plait("compile", *GPT, "--dp", 2, "--cluster", cluster(bf16_tflops=100), "-o", "gpt.plan")
    direct = predict(*GPT, "--dp", 2, "--cluster", "cluster.json")
    Path("cluster.json").unlink()
    assert predict("gpt.plan") == direct
    assert direct[0] > 1.5 * predict(*GPT, "--dp", 2, "--cluster", "dgx-a100-80gb")[0]
    assert predict(*GPT)[0] is None


def test_the_file_is_the_strategy_that_was_simulated() -> None:
    slow_links = ["--cluster", cluster(in_node={"gb_per_second": 5})]
    trials = search(*GPT, "--devices", 4, *slow_links)
    seconds, _ = predict(*GPT, "--strategy", "strategy.json", *slow_links)
    assert seconds == pytest.approx(trials[0]["predicted_step_seconds"], rel=1e-5)
    assert len(chosen()["place"]) > 1, "only a pipeline suits such links"
    for flags in ("--dp 4", "--tp 4", "--pp 4 --microbatches 16", "--dp 2 --pp 2 --microbatches 8"):
        assert seconds <= predict(*GPT, *flags.split(), *slow_links)[0], flags
    assert "dp 4" in [trial["strategy"] for trial in trials]
    assert all(trial["why_it_lost"] for trial in trials[1:])


def test_a_small_model_stays_on_one_device() -> None:
    assert search(DIGITS / "model.json", "--devices", 8)[0]["devices"] == 1


def test_it_keeps_within_the_memory() -> None:
    small = ["--cluster", cluster(memory_gb=2, reserved_gb=0)]
    assert predict(*GPT, "--dp", 4, *small)[1] > 2 * 2**30
    search(*GPT, "--devices", 4, *small)
    assert predict(*GPT, "--strategy", "strategy.json", *small)[1] <= 2 * 2**30


def test_it_says_how_many_devices_would_do() -> None:
    small = ["--cluster", cluster(memory_gb=1)]
    message = refusal("plan", *GPT, "--devices", 2, *small, "-o", "strategy.json")
    assert not Path("strategy.json").exists()
    needed = re.search(r"(\d+) devices would do", message)
    assert needed and int(needed[1]) <= 8, message
    assert search(*GPT, "--devices", needed[1], *small)[0]["fits"]
    assert "would not help" in refusal("plan", *GPT, "--devices", 2, "--cluster", cluster(memory_gb=1e-5))


def test_modules_get_groups_of_their_own() -> None:
    # The encoder has much work and few weights, and the head the reverse.
    encoder = [{"op": "linear", "out_features": 256}, {"op": "relu"}] * 4 + [{"op": "mean", "dim": 1}]
    layers: list[Json] = [
        # A name that looks like a pattern must survive in the strategy file.
        {"name": "en{1..2}coder", "op": "encoder", "in": "x"},
        {"name": "head", "op": "linear", "out_features": 1000000},
        {"name": "loss", "op": "cross_entropy", "in": ["head", "y"]},
    ]
    inputs = {"x": {"shape": ["batch", 4096, 256]}, "y": {"shape": ["batch"], "dtype": "i64"}}
    modules = {"encoder": {"inputs": ["x"], "layers": encoder}}
    model = write_model(inputs, layers, SGD, modules=modules, sizes={"batch": 64})
    search(model, "--devices", 4, "--precision=bf16")
    assert [rule["devices"] for rule in chosen()["place"]] == [[0, 1, 2, 3], [[0, 1, 2, 3]]]


def test_auto_trains_as_one_device_does() -> None:
    slow = cluster(f32_tflops=1e-4)
    words = [DIGITS / "model.json", "--data", DIGITS / "train.csv", "--steps", 3]
    plait("train", *words, "--log", "one.jsonl")
    plait("train", *words, "--auto", "--devices", 2, "--cluster", slow, "--log", "auto.jsonl")
    assert (
        len(
            json.loads(plait("inspect", words[0], "--auto", "--devices", 2, "--cluster", slow, "--format=json"))[
                "devices"
            ]
        )
        == 2
    )
    losses = [[line["loss"] for line in read_log(log)] for log in ("one.jsonl", "auto.jsonl")]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compile --auto -o p", "--devices"),
        ("compile --devices 2 -o p", "--auto"),
        ("compile --auto --devices 2 --dp 2 -o p", "--dp"),
        ("plan --devices 100000", "65536"),
        ("plan --devices 2 --cluster dgx-h10", "did you mean 'dgx-h100'"),
        ("plan --devices 2 --entry trian", "did you mean 'train'"),
        ("plan --devices 2 --cluster cluster.json -o cluster.json", "would replace it"),
    ],
)
def test_mistakes(words: str, message: str) -> None:
    cluster()
    name, *rest = words.split()
    assert message in refusal(name, DIGITS / "model.json", *rest)


def test_calibrate_writes_a_cluster_that_the_schema_describes() -> None:
    readings = plait("calibrate", "--backend", "cpu", "-o", "local.json")
    assert "large all-reduces" in readings
    written = json.loads(Path("local.json").read_text())
    assert set(written) | {"base"} == set(json.loads((ROOT / "schemas/cluster.schema.json").read_text())["properties"])
    model = DIGITS / "model.json"
    assert predict(model, "--cluster", "local.json")[0] > predict(model, "--cluster", "dgx-h100")[0]


def test_zero_in_groups_sends_only_a_range_of_the_gradients_between_nodes() -> None:
    def between_nodes(*flags: object) -> float:
        """The bytes that a device sends between nodes, from how a step grows as their links slow down."""
        words = [*GPT, "--dp", 8, "--zero", 3, "--microbatches", 2, *flags, "--cluster"]
        slow, slower = (
            predict(*words, cluster(devices_per_node=4, between_nodes={"gb_per_second": rate}))[0]
            for rate in (0.002, 0.001)
        )
        return 2e6 * (slower - slow)

    weights = json.loads(plait("inspect", GPT[0], *GPT[2:], "--format", "json"))["devices"][0]["parameter_bytes"]
    assert between_nodes("--zero-group", 4) == pytest.approx(weights / 4, rel=0.02)
    assert between_nodes() > 3 * weights / 4
    assert "so ZeRO shards among 3" in attempt("inspect", *GPT, "--dp", 6, "--zero", 1, "--zero-group", 4).stderr


def test_a_tied_weight_travels_beside_the_pipeline() -> None:
    gpt2 = ROOT / "tools/bench/models/gpt2.json"
    flags = ["--precision=bf16", "--dp=2", "--tp=2", "--pp=4", "--microbatches=8", "--cluster=dgx-h100"]
    untied = json.loads(gpt2.read_text())
    for layer in untied["layers"]:
        layer.pop("share", None)
    assert predict(gpt2, *flags)[0] < 1.05 * predict(write("untied.json", json.dumps(untied)), *flags)[0]


def test_a_near_tie_goes_to_the_plan_with_memory_to_spare() -> None:
    sizes = ["--set=width=512", "--set=seq=16384", "--set=depth=32", "--set=batch=1"]
    pick, fastest, *_ = search(*GPT, *sizes, "--devices", 1, "--cluster", cluster(memory_gb=6.8, reserved_gb=0))
    assert pick["peak_bytes"] < 0.95 * 6.8 * 2**30 < fastest["peak_bytes"]
    assert 1 < pick["predicted_step_seconds"] / fastest["predicted_step_seconds"] < 1.025
    assert fastest["fits"] and "less memory to spare" in fastest["why_it_lost"]


def test_a_near_tie_goes_to_groups_of_one_shape() -> None:
    sizes = {"width": 4096, "hidden": 14336, "depth": 32, "head": 128, "seq": 8192, "batch": 8}
    settings = [f"--set={name}={value}" for name, value in sizes.items()]
    pick, fastest, *_ = search(ROOT / "tools/bench/models/llama.json", *settings, "--precision=bf16", "--devices", 8)
    assert pick["strategy"].startswith("dp 8") and fastest["strategy"].startswith("groups")
    assert "less simple" in fastest["why_it_lost"]


def test_a_cut_through_two_tensors_does_not_make_stages_take_turns() -> None:
    rules = [{"layers": ["wte"], "devices": [[0, 1]]}, {"layers": ["h.1.down"], "devices": [[2, 3]]}]
    strategy = write("cut.json", json.dumps({"plait": 1, "place": rules, "microbatches": 16}))
    words = [ROOT / "tools/bench/models/gpt2.json", "--precision=bf16", "--strategy", strategy, "--cluster"]
    words[1:1] = [f"--set={size}" for size in ("width=4096", "heads=16", "depth=4", "vocab=100", "batch=64")]
    # Parts of one processor do not use NCCL, and so need not start their kernels in order.
    in_any_order = predict(*words, cluster(concurrent_memory=8))[0]
    assert predict(*words, cluster())[0] < 1.05 * in_any_order


def test_long_sequences_get_context_shards() -> None:
    sizes = ["--set=width=1024", "--set=seq=65536", "--set=heads=2", "--set=batch=1"]
    pick = search(*GPT, *sizes, "--devices", 8)[0]
    assert re.search("cp [48]", pick["strategy"]), pick
    assert predict(*GPT, *sizes, "--strategy", "strategy.json", "--cluster", "dgx-h100")[0] == pytest.approx(
        pick["predicted_step_seconds"], rel=1e-5
    )


def test_zero_stays_inside_nodes_that_have_slow_links() -> None:
    slow = cluster(devices_per_node=4, memory_gb=2.5, reserved_gb=0, between_nodes={"gb_per_second": 1})
    trials = search(*GPT, "--set=batch=512", "--set=seq=512", "--devices", 8, "--cluster", slow)
    assert any("in groups of" in trial["strategy"] for trial in trials), trials


def test_experts_are_dealt_out_where_their_gradients_would_cost_most() -> None:
    sizes = [f"--set={size}" for size in ("width=1024", "hidden=4096", "experts=64", "seq=256", "batch=8")]
    pick = search(EXAMPLES / "experts/model.json", *sizes, "--precision=bf16", "--devices", 8)[0]
    assert "ep " in pick["strategy"] and chosen()["place"][0]["ep"] > 1, pick
