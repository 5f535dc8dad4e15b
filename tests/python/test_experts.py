"""Mixtures of experts against `transformers`. test_families.py has the settings of each family."""

import copy
import json
import warnings
from pathlib import Path

import pytest
import torch
import transformers
from command import HYBRID, attempt, difference, plait, run, save_data, train
from compare import LOGIT_TOLERANCE, PLAIN_EXPERTS, load, make_data
from plait_capture import capture
from safetensors.torch import load_file, save_file
from test_families import DECODER, FAMILIES, make_folder

SPARSE = ("mixtral", "qwen3_moe", "deepseek_v3")
BALANCED = {"output_router_logits": True, "router_aux_loss_coef": 0.7}
SGD = {"type": "sgd", "lr": 0.1}
BATCH, LENGTH = 5, 9
SIZES = ("--set", f"batch={BATCH}", "--set", f"seq={LENGTH}")
FILES = (Path("m/model.json"), Path("m/weights.safetensors"))
BASE = Path("base")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_own_loss(model, data):
    """Its outputs. `transformers` shifts a causal model's labels itself."""
    shifts = type(model).__name__.endswith("CausalLM")
    return model(**data, **({"shift_labels": data["labels"].contiguous()} if shifts else {}))


def assert_trains_like(model, data, strategies, *flags):
    """Two steps of `m`, the second on a short batch, and the export."""
    reference, expected = copy.deepcopy(model).train(), []
    optimizer = torch.optim.SGD(reference.parameters(), SGD["lr"])
    for start in (0, BATCH):
        loss = with_own_loss(reference, {name: x[start : start + BATCH] for name, x in data.items()}).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    for strategy in strategies:
        losses, checkpoint = train(*FILES, data, 2, *flags, *strategy.split())
        assert losses == pytest.approx(expected, rel=1e-4), strategy
        done = attempt("export", checkpoint, "--like", BASE, "-o", "out")
        assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
        exported = load(Path("out")).state_dict()
        for name, start in model.state_dict().items():
            wanted = reference.state_dict()[name] - start
            assert (exported[name] - start - wanted).norm() <= 2e-3 * wanted.norm() + 1e-6, (strategy, name)


def import_for_sgd():
    plait("import", BASE, "-o", "m")
    document = json.loads(FILES[0].read_text())
    document["entries"]["train"]["optimizer"] = SGD
    FILES[0].write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("family", "head", "settings", "strategies"),
    [
        ("mixtral", None, BALANCED, ["", "--dp 2 --tp 2 --ep 4 --pp 2 --microbatches 3", "--cp 3 --ep 3 --recompute"]),
        ("mixtral", "SequenceClassification", BALANCED, ["--dp 2 --ep 2"]),
        ("qwen3_moe", None, BALANCED | {"mlp_only_layers": [1]}, ["--dp 3 --ep 3 --zero 3 --pp 3 --microbatches 2"]),
        ("qwen3_moe", None, {"router_aux_loss_coef": 0.7}, ["--dp 8 --ep 8", "--tp 3 --sequence-parallel"]),
        ("deepseek_v3", None, BALANCED, ["", "--dp 2 --cp 2 --tp 2 --ep 4 --zero 2 --recompute", "--tp 3 --pp 2"]),
    ],
)
def test_training_has_the_loss_of_transformers(family, head, settings, strategies):
    model = make_folder(BASE, family, head, **settings)
    import_for_sgd()
    assert_trains_like(model, make_data(BASE, model, 2 * BATCH - 2, LENGTH), strategies, *SIZES)
    assert load_file("out/model.safetensors").keys() == load_file("base/model.safetensors").keys()


@pytest.mark.parametrize("masked", [False, True])
def test_the_log_has_the_load_and_evaluation_both_losses(masked):
    model = make_folder(BASE, "qwen3_moe", **BALANCED, decoder_sparse_step=1, mlp_only_layers=[0])
    plait("import", BASE, "-o", "m")
    data = make_data(BASE, model, BATCH, LENGTH)
    counted = (data["attention_mask"] if masked else torch.ones_like(data.pop("attention_mask"))).flatten().bool()
    results = with_own_loss(model, data)
    counts = [torch.bincount(x[counted].topk(2).indices.flatten(), minlength=7).float() for x in results.router_logits]

    train(*FILES, data, 1, *SIZES, *HYBRID, "--ep", 2, "--microbatches", 2, "--tensorboard", "events")
    line = json.loads(Path("m/log.jsonl").read_text())
    assert line["max_expert_load"] == pytest.approx([float(x.max() / x.mean()) for x in counts], rel=1e-3)
    assert line["min_expert_load"] == pytest.approx([float(x.min() / x.mean()) for x in counts], rel=1e-3)
    assert b"train/max_expert_load" in next(Path("events").iterdir()).read_bytes()

    outputs = run(*FILES, data, *SIZES, "--entry", "evaluate")
    assert outputs["loss"].item() == pytest.approx(results.loss.item(), rel=1e-5)
    assert outputs["lm_loss"].item() == pytest.approx((results.loss - 0.7 * results.aux_loss).item(), rel=1e-5)


@pytest.mark.parametrize("family", SPARSE)
def test_files_may_hold_the_experts_stacked_and_exports_keep_their_types(family):
    model = make_folder(BASE, family)
    plait("import", BASE, "-o", "m")
    model.save_pretrained("stacked", save_original_format=False)
    plait("import", "stacked", "-o", "again")
    for folder in ("m", "again"):
        torch.testing.assert_close(load_file(f"{folder}/weights.safetensors"), model.state_dict(), rtol=0, atol=0)

    # As in DeepSeek's files, the routers' bias stays f32.
    halved = {k: x if k.endswith("_bias") else x.bfloat16() for k, x in load_file("base/model.safetensors").items()}
    plait("export", FILES[1], "--like", BASE, "-o", "out", "--dtype", "bf16")
    torch.testing.assert_close(load_file("out/model.safetensors"), halved, rtol=0, atol=0)


def test_what_a_folder_lacks_or_adds_is_named():
    make_folder(BASE, "deepseek_v3", scoring_func="softmax", num_nextn_predict_layers=1)
    path = "base/model.safetensors"
    tensors = {name: x.clone() for name, x in load_file(path).items()}
    save_file(tensors | {"model.layers.3.eh_proj.weight": torch.ones(2, 2)}, path)
    said = attempt("import", BASE, "-o", "m").stderr
    assert "left out: 'model.layers.3.eh_proj.weight'" in said and "'scoring_func' is ignored" in said

    name = "model.layers.2.mlp.experts.8.up_proj.weight"
    save_file(tensors | {name: tensors[name].T.contiguous()}, path)
    assert f"'{name}' has shape [32, 12]" in attempt("import", BASE, "-o", "m").stderr
    del tensors[name]
    save_file(tensors, path)
    assert f"the weights lack '{name}'" in attempt("import", BASE, "-o", "m").stderr


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("mixtral", "router_jitter_noise", 0.01),
        ("deepseek_v3", "quantization_config", {"quant_method": "fp8"}),
        ("qwen3_moe", "mlp_only_layers", ["0"]),
    ],
)
def test_refusals_name_the_setting(family, key, value):
    BASE.mkdir()
    (BASE / "config.json").write_text(json.dumps(FAMILIES[family] | {"model_type": family, key: value}))
    save_file(
        {"weight": torch.ones(2).to(torch.float8_e4m3fn)} if key == "quantization_config" else {},
        "base/model.safetensors",
    )
    done = attempt("import", BASE, "-o", "m")
    assert done.returncode == 2 and key in done.stderr, done.stderr


@pytest.mark.parametrize("family", SPARSE)
def test_a_configuration_alone_gives_the_shapes_and_first_weights_of_transformers(family):
    BASE.mkdir()
    (BASE / "config.json").write_text(json.dumps({"model_type": family, "num_hidden_layers": 4}))
    plait("import", BASE, "-o", "m")
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(BASE))
    assert json.loads(attempt("inspect", FILES[0], "--format", "json").stdout)["parameters"] == model.num_parameters()

    (BASE / "config.json").write_text(json.dumps(FAMILIES[family] | {"model_type": family, "initializer_range": 0.05}))
    plait("import", BASE, "-o", "m")
    data = save_data(Path(), {"input_ids": torch.tensor([[2, 3]]), "labels": torch.tensor([[3, 4]])})
    plait("train", FILES[0], *SIZES, "--data", data, "--lr", 0, "--save", "saved", "--backend", "cpu")
    for name, x in load_file("saved/model.safetensors").items():
        assert x.dim() == 1 or x.std().item() == pytest.approx(0.05, rel=0.25), name


OTHERS = {
    # Its experts are stored transposed, have biases, and interleave their gates.
    "gpt_oss": DECODER | {"num_local_experts": 4, "num_experts_per_tok": 2, "max_position_embeddings": 131072},
    "qwen2_moe": FAMILIES["qwen3_moe"] | {"shared_expert_intermediate_size": 8},
}


@pytest.mark.parametrize(
    ("family", "masked", "strategy"),
    [
        ("mixtral", False, "--dp 2 --ep 2 --pp 2 --microbatches 2"),
        ("qwen3_moe", True, "--dp 2 --cp 2 --ep 4 --recompute"),
        ("deepseek_v3", True, "--dp 2 --tp 2 --ep 4"),
        ("gpt_oss", False, "--dp 2 --ep 2"),
        ("qwen2_moe", True, "--tp 2 --ep 2"),
    ],
)
def test_capture(family, masked, strategy):
    config = transformers.AutoConfig.for_model(family, **(FAMILIES | OTHERS)[family] | BALANCED, use_cache=False)
    model = transformers.AutoModelForCausalLM.from_config(config, **PLAIN_EXPERTS).train()
    model.save_pretrained(BASE)
    data = make_data(BASE, model, 2 * BATCH - 2, LENGTH)
    if not masked:
        del data["attention_mask"]

    def fit(**batch):
        return with_own_loss(model, batch).loss

    example = {name: x[:BATCH] for name, x in data.items()}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="test_experts")
        capture(model, None, "m", entries={"fit": (fit, example)}, optimizer=SGD, check=True)
    assert model.config._experts_implementation == "eager"
    assert_trains_like(model, data, [strategy])
    sparse = sum(name.endswith(".experts") for name, _ in model.named_modules())
    assert len(json.loads(Path("m/log.jsonl").read_text().splitlines()[0])["max_expert_load"]) == sparse


def test_all_tokens_may_pick_the_same_experts():
    model = make_folder(BASE, "deepseek_v3")
    for layer in model.model.layers[1:]:
        layer.mlp.gate.e_score_correction_bias[:2] = 10
    model.save_pretrained(BASE)
    plait("import", BASE, "-o", "m")
    tokens = torch.randint(2, 37, (BATCH, LENGTH))
    logits = run(*FILES, {"input_ids": tokens}, *SIZES, "--dp", 4, "--ep", 4)["logits"]
    assert difference(logits, model(tokens).logits) < LOGIT_TOLERANCE
