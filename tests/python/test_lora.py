"""LoRA against PEFT: training, adapters in both directions, merging, and the manual's walk-through."""

import json
from pathlib import Path

import huggingface_hub
import peft
import pytest
import tokenizers
import torch
import transformers
from command import HYBRID, attempt, difference, plait, run, train
from compare import DROPOUTS, LOGIT_TOLERANCE, LOSS_TOLERANCE, STEPS, fine_tune, load, logits_of, make_data
from plait.hub import with_folders
from safetensors.torch import load_file, save_file
from test_families import make_folder
from test_hub import make_model
from walk_through import walk_through

CLASSES = "ForSequenceClassification"
FILES = (Path("m/model.json"), Path("m/weights.safetensors"))
SIZES = ("--set", "batch=3", "--set", "seq=9")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_base(family="Llama", head="lm", **settings):
    """Writes the folder `base`, and returns data for it."""
    model = make_model(family, head, **dict.fromkeys(DROPOUTS, 0.0), **settings)
    model.save_pretrained("base")
    return make_data(Path("base"), model, STEPS * 3, 9)


def with_adapter(folder, base=None):
    model = peft.PeftModel.from_pretrained(base or load(Path("base")), folder, is_trainable=True).eval()
    # PEFT only warns of tensors that are missing, and says nothing of those that it has no place for.
    saved = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    assert saved.keys() <= load_file(f"{folder}/adapter_model.safetensors").keys()
    return model


def save_peft_adapter(base=None, **settings):
    """Writes the folder `adapter`, with random values in all that trains."""
    model = peft.get_peft_model(base or load(Path("base")), peft.LoraConfig(**{"r": 3, "lora_alpha": 5} | settings))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter) * parameter.requires_grad
    model.save_pretrained("adapter")
    return model.eval()


def assert_trains_like(reference, data, strategy=(), base=None):
    """The imported model `m` and its exports against PEFT's `reference`."""
    first = {name: x[:3] for name, x in data.items()}
    before = logits_of(reference, first).detach()
    assert difference(run(*FILES, first, *SIZES, *strategy)["logits"], before) < LOGIT_TOLERANCE
    start = {
        name: x.clone() for name, x in peft.get_peft_model_state_dict(reference, save_embedding_layers=False).items()
    }
    losses, checkpoint = train(*FILES, data, STEPS, *SIZES, *strategy)
    assert difference(torch.tensor(losses), fine_tune(reference, data, 3)) < LOSS_TOLERANCE
    after = logits_of(reference, first).detach()
    assert difference(after, before) > LOGIT_TOLERANCE

    done = attempt("export", checkpoint, "--like", "base", "-o", "trained")
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    exported = load_file("trained/adapter_model.safetensors")
    expected = peft.get_peft_model_state_dict(reference, save_embedding_layers=False)
    assert exported.keys() == expected.keys()
    updates = [torch.cat([(side[name] - start[name]).flatten() for name in start]) for side in (exported, expected)]
    assert (updates[0] - updates[1]).norm() < 0.02 * updates[1].norm()
    assert difference(logits_of(with_adapter("trained", base), first), after) < LOGIT_TOLERANCE
    plait("export", checkpoint, "--like", "base", "-o", "merged", "--merge")
    assert difference(logits_of(load(Path("merged")), first), after) < LOGIT_TOLERANCE


@pytest.mark.parametrize(
    ("family", "head", "flags", "strategy"),
    [
        ("Llama", "lm", (), ()),
        ("Llama", "lm", ("--lora-alpha", 7.5), (*HYBRID, "--zero", 3)),
        ("Llama", CLASSES, ("--lora-targets", "q_proj,1.mlp.up_proj", "--lora-targets", "v_proj"), ()),
        ("GPT2", "lm", (), HYBRID),
        ("Bert", "lm", ("--lora-targets", "attention.output.dense"), ()),
        ("Roberta", CLASSES, (), ()),
        ("Electra", "ForTokenClassification", (), ()),
    ],
)
def test_new_adapters_train_as_in_peft(family, head, flags, strategy):
    data = save_base(family, head)
    plait("import", "base", "--lora", 4, *flags, "-o", "m")
    plait("export", FILES[1], "--like", "base", "-o", "start")
    assert_trains_like(with_adapter("start"), data, strategy)


@pytest.mark.parametrize(
    ("family", "head"),
    [("qwen3", None), ("gemma3_text", None), ("phi3", None), ("distilbert", "SequenceClassification")],
)
def test_further_families(family, head):
    without_dropout = {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}
    data = make_data(Path("base"), make_folder(Path("base"), family, head, **without_dropout), STEPS * 3, 9)
    plait("import", "base", "--lora", 4, "-o", "m")
    plait("export", FILES[1], "--like", "base", "-o", "start")
    assert_trains_like(with_adapter("start"), data)


def test_the_settings_reach_the_adapter():
    save_base()
    flags = ("--lora-alpha", 6, "--lora-dropout", 0.25, "--lora-targets", "q_proj,1.mlp.up_proj")
    plait("import", "base", "--lora", 4, *flags, "-o", "m")
    plait("export", FILES[1], "--like", "base", "-o", "start")
    config = peft.LoraConfig.from_pretrained("start")
    assert (config.r, config.lora_alpha, config.lora_dropout) == (4, 6, 0.25)
    assert config.target_modules == {"q_proj", "1.mlp.up_proj"}
    done = attempt("import", "base", "--lora", 4, "--lora-targets", "qproj", "-o", "never")
    assert done.returncode == 2 and "'qproj'" in done.stderr and "'q_proj'" in done.stderr
    assert not Path("never").exists()


@pytest.mark.parametrize(
    ("family", "tied", "settings"),
    [
        ("Llama", False, {"target_modules": "all-linear", "use_rslora": True}),
        ("Llama", False, {"rank_pattern": {r"0\..*v_proj": 2}, "alpha_pattern": {"^model.layers.1.*q_proj": 11}}),
        ("Llama", False, {"layers_to_transform": [1], "modules_to_save": ["input_layernorm", "lm_head"]}),
        ("Llama", True, {"modules_to_save": ["embed_tokens"]}),
        ("Llama", True, {"target_modules": ["k_proj", "lm_head"]}),
        ("GPT2", True, {"target_modules": ["c_attn", "mlp.c_proj"], "fan_in_fan_out": True}),
    ],
)
def test_pefts_adapters_import(family, tied, settings):
    data = save_base(family, tie_word_embeddings=tied)
    reference = save_peft_adapter(**settings)
    plait("import", "adapter", "-o", "m")
    assert_trains_like(reference, data)


def test_an_adapter_brings_its_classifier():
    data = save_base(num_labels=2) | {"labels": torch.arange(STEPS * 3) % 5}

    def classifier():
        return transformers.LlamaForSequenceClassification.from_pretrained("base", num_labels=5)

    reference = save_peft_adapter(classifier(), task_type="SEQ_CLS")
    plait("import", "base", "--adapter", "adapter", "-o", "m")
    assert_trains_like(reference, data, base=classifier())


def test_a_new_head_goes_into_the_adapter():
    data = save_base("Bert") | {"labels": torch.arange(STEPS * 3) % 5}
    plait("import", "base", "--lora", 2, "--head", "classification", "--labels", 5, "-o", "m")
    plait("export", FILES[1], "--like", "base", "-o", "start")
    assert sorted(peft.LoraConfig.from_pretrained("start").modules_to_save) == ["bert.pooler.dense", "classifier"]
    bases = [transformers.BertForSequenceClassification.from_pretrained("base", num_labels=5) for _ in range(2)]
    assert_trains_like(with_adapter("start", bases[0]), data, base=bases[1])


def test_what_is_not_plain_lora_is_refused_by_name():
    save_base()
    save_peft_adapter()
    path = Path("adapter/adapter_config.json")
    plain = json.loads(path.read_text())
    for key, value in {
        "use_dora": True,
        "bias": "all",
        "init_lora_weights": "pissa_niter_4",
        "layer_replication": [[0, 1], [0, 2]],
        "peft_type": "ADALORA",
        "task_type": "SEQ_2_SEQ_LM",
        "a_later_variant": {"on": 1},
        "r": 4,
        "target_modules": ["q_proj"],
    }.items():
        path.write_text(json.dumps(plain | {key: value}))
        done = attempt("import", "adapter", "-o", "never")
        assert done.returncode == 2 and f"'{key}'" in done.stderr, key
    path.write_text(json.dumps(plain | {"base_model_name_or_path": "someone/model"}))
    assert "--adapter" in attempt("import", "adapter", "-o", "never").stderr
    save_peft_adapter(target_modules=["embed_tokens"])
    assert "lora_embedding_A" in attempt("import", "adapter", "-o", "never").stderr
    assert not Path("never").exists()


def test_an_export_names_other_base_weights():
    save_base()
    plait("import", "base", "--lora", 2, "-o", "m")
    weights = {name: x.clone() for name, x in load_file("base/model.safetensors").items()}
    weights["model.norm.weight"][3] += 1
    save_file(weights, "base/model.safetensors", {"format": "pt"})
    assert "such as 'model.norm.weight'" in attempt("export", FILES[1], "--like", "base", "-o", "out").stderr
    # Either kind of export would change what the other one means.
    assert attempt("export", FILES[1], "--like", "base", "-o", "out", "--merge").returncode == 2
    plait("export", FILES[1], "--like", "base", "-o", "merged", "--merge")
    assert attempt("export", FILES[1], "--like", "base", "-o", "merged").returncode == 2


def test_only_models_are_looked_up_by_name(monkeypatch, capsys):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **_: f"/cache/{name}")
    Path("local").mkdir()
    for given, expected in {
        "import --lora 4 a/b -o c/d --adapter=e/f": "import --lora 4 /cache/a/b -o c/d --adapter=/cache/e/f",
        "import local/typo --output=c/d": "import local/typo --output=c/d",
        "export runs/10 --merge --like a/b": "export runs/10 --merge --like /cache/a/b",
        "train a/b --like a/b": "train a/b --like a/b",
    }.items():
        assert with_folders(given.split()) == expected.split()
    assert "'a/b' has no weights in safetensors" in capsys.readouterr().err


def test_the_manuals_walk_through(tmp_path):
    chats = Path(__file__).parents[2].joinpath("examples/chats/chats.jsonl").read_text()
    core = tokenizers.ByteLevelBPETokenizer()
    core.train_from_iterator([chats], vocab_size=400, special_tokens=["<|start|>", "<|end|>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|end|>")
    tokenizer.chat_template = (
        "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
    )
    tokenizer.save_pretrained("base")
    make_model("Llama", "lm", vocab_size=400, max_position_embeddings=128, tie_word_embeddings=True).save_pretrained(
        "base"
    )
    walk_through(tmp_path / "base", tmp_path).check()


@pytest.mark.parametrize("family", ["mixtral", "deepseek_v3"])
def test_routers_and_routed_experts_stay_frozen(family):
    data = make_data(Path("base"), make_folder(Path("base"), family), STEPS * 3, 9)
    assert (
        "names no frozen linear layer"
        in attempt("import", "base", "-o", "m", "--lora", 2, "--lora-targets", "gate").stderr
    )
    plait("import", "base", "-o", "m", "--lora", 2)
    plait("export", FILES[1], "--like", "base", "-o", "first")
    reference = with_adapter("first")
    adapted = {name.split(".lora_")[0] for name, x in reference.named_parameters() if x.requires_grad}
    assert any("shared_experts" in name for name in adapted) == (family == "deepseek_v3")
    assert not any(".experts" in name or name.endswith(".gate") for name in adapted)
    assert_trains_like(reference, data, ("--dp", 2, "--ep", 2))
