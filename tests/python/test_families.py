"""The settings and positions of each family, against `transformers`."""

import json

import pytest
import torch
import transformers
from command import HYBRID, attempt, difference, plait, run
from compare import LOGIT_TOLERANCE, PLAIN_EXPERTS, compare
from safetensors.torch import load_file

LENGTH = 11
SMALL = {
    "vocab_size": 37,
    "hidden_size": 32,
    "intermediate_size": 20,
    "num_attention_heads": 4,
    "num_hidden_layers": 3,
    "max_position_embeddings": 32,
    "initializer_range": 0.2,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
DECODER = SMALL | {"num_key_value_heads": 2, "head_dim": 8}
FAMILIES = {
    "qwen2": DECODER,
    "qwen3": DECODER,
    "mistral": DECODER | {"sliding_window": 3},
    "gemma2": DECODER | {"sliding_window": 3, "attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0},
    "gemma3_text": DECODER | {"sliding_window": 3, "sliding_window_pattern": 2},
    "phi3": DECODER,
    "distilbert": SMALL | {"hidden_dim": 20},
    "xlm-roberta": SMALL,
    "llama": DECODER,
    "gpt2": SMALL,
    "bert": SMALL,
    "electra": SMALL | {"embedding_size": 12},
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 12}
LATENT = {"q_lora_rank": 10, "kv_lora_rank": 6, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 6}
GROUPS = {"n_routed_experts": 9, "n_group": 3, "topk_group": 2, "first_k_dense_replace": 1}
FAMILIES |= {
    "mixtral": DECODER | {"num_local_experts": 5},
    "qwen3_moe": DECODER | EXPERTS | {"num_experts": 7},
    "deepseek_v3": SMALL | EXPERTS | LATENT | GROUPS | {"num_key_value_heads": 4},
}
ENCODERS = ("distilbert", "xlm-roberta", "bert", "electra")
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8}
SLIDING, FULL = "sliding_attention", "full_attention"


def longrope(pairs, **more):
    factors = {"short_factor": [1 + i / 2 for i in range(pairs)], "long_factor": [2.0 + i for i in range(pairs)]}
    return {"type": "longrope", **factors, **more}


def make_folder(folder, family, head=None, **settings):
    """The configuration stays as it is written here, so that Plait has to fill in the defaults too."""
    auto = getattr(transformers, "AutoModelFor" + (head or ("MaskedLM" if family in ENCODERS else "CausalLM")))
    config = FAMILIES[family] | settings | {"model_type": family, "use_cache": False}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    model = auto.from_config(
        transformers.AutoConfig.from_pretrained(folder), attn_implementation="eager", **PLAIN_EXPERTS
    )
    with torch.no_grad():
        # Biases of 0 and gains of 1 would hide a mix-up.
        for parameter in [*model.parameters(), *(x for name, x in model.named_buffers() if name.endswith("_bias"))]:
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config | {"architectures": [type(model).__name__]}))
    return model.eval()


def imported(scratch, family, **settings):
    """A function that compares the logits for some inputs."""
    model = make_folder(scratch / "original", family, **settings)
    plait("import", scratch / "original", "-o", scratch)
    tokens = torch.randint(2, SMALL["vocab_size"], (3, LENGTH))

    def check(*flags, **inputs):
        data = {"input_ids": tokens, **inputs}
        got = run(scratch / "model.json", scratch / "weights.safetensors", data, "--set", "batch=3", *flags)["logits"]
        kept = inputs.get("attention_mask", torch.ones_like(tokens)).bool()
        assert difference(got[kept], model(**data).logits[kept]) < LOGIT_TOLERANCE

    return check


@pytest.mark.parametrize(
    ("family", "head"),
    [
        *((family, None) for family in list(FAMILIES)[:8]),
        ("qwen2", "TokenClassification"),
        ("gemma2", "SequenceClassification"),
        ("gemma3_text", "SequenceClassification"),
        ("phi3", "TokenClassification"),
        ("distilbert", "SequenceClassification"),
        ("distilbert", "TokenClassification"),
        ("xlm-roberta", "SequenceClassification"),
        ("mixtral", "SequenceClassification"),
        ("deepseek_v3", "TokenClassification"),
    ],
)
def test_fine_tuning_and_export(family, head, tmp_path):
    # With a window, a query needs a key that is not padding.
    window = {"sliding_window": 6} if "sliding_window" in FAMILIES[family] else {}
    make_folder(tmp_path / "original", family, head, **window)
    compare(tmp_path / "original", tmp_path, [HYBRID if head is None else ()], batch=3, length=9)[0].check()


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen2", {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}),
        ("qwen2", {"sliding_window": 3, "max_window_layers": 0, "num_key_value_heads": None}),
        ("qwen2", {"rope_theta": 50.0, "rope_scaling": {"type": "yarn", "factor": 4.0}}),
        ("qwen3", {"use_sliding_window": True, "sliding_window": 3, "layer_types": [SLIDING, FULL, FULL]}),
        ("qwen3", {"attention_bias": True, "head_dim": 12, "hidden_act": "gelu", "tie_word_embeddings": True}),
        ("qwen3", {"rope_parameters": YARN | {"rope_theta": 9.0, "beta_fast": 1, "beta_slow": 0.3, "truncate": False}}),
        ("llama", {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
        ("llama", {"rope_parameters": YARN | {"attention_factor": 0.7}, "original_max_position_embeddings": 30}),
        ("llama", {"rope_parameters": longrope(4, factor=3.0, original_max_position_embeddings=8)}),
        ("llama", {"partial_rotary_factor": 0.5}),
        ("mistral", {"sliding_window": None}),
        ("mistral", {"layer_types": [FULL, SLIDING, FULL]}),
        ("gemma2", {"attn_logit_softcapping": None, "final_logit_softcapping": None, "query_pre_attn_scalar": 3}),
        ("gemma2", {"attention_bias": True, "tie_word_embeddings": False, "hidden_act": "relu"}),
        ("gemma3_text", {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "rope_local_base_freq": 20.0}),
        ("gemma3_text", {"rope_parameters": {FULL: YARN, SLIDING: {"rope_type": "default", "rope_theta": 7.0}}}),
        ("gemma3_text", {"final_logit_softcapping": 2.0, "attn_logit_softcapping": 0.1, "query_pre_attn_scalar": 2}),
        ("gemma3_text", {"use_bidirectional_attention": True, "sliding_window": 5}),
        ("phi3", {"partial_rotary_factor": 0.5, "sliding_window": 4}),
        ("phi3", {"partial_rotary_factor": 0.4}),
        ("phi3", {"partial_rotary_factor": 0.75, "original_max_position_embeddings": 8, "rope_scaling": longrope(3)}),
        ("gpt2", {"scale_attn_weights": False}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
        ("distilbert", {"sinusoidal_pos_embds": True, "activation": "relu", "tie_word_embeddings": False}),
        ("mixtral", {"sliding_window": 3, "num_experts_per_tok": 5, "head_dim": None, "hidden_act": "gelu"}),
        ("mixtral", {"num_experts": 3, "num_experts_per_tok": 1, "tie_word_embeddings": True, "rope_theta": 30.0}),
        ("qwen3_moe", {"norm_topk_prob": True, "mlp_only_layers": [1], "attention_bias": True, "sliding_window": 3}),
        ("qwen3_moe", {"decoder_sparse_step": 2, "use_sliding_window": True, "sliding_window": 3}),
        (
            "qwen3_moe",
            {"num_local_experts": 4, "rope_scaling": YARN, "use_sliding_window": True, "sliding_window": None},
        ),
        ("qwen3_moe", {"num_experts": 0}),
        ("deepseek_v3", {"q_lora_rank": None, "rope_interleave": False, "attention_bias": True, "n_shared_experts": 2}),
        (
            "deepseek_v3",
            {"norm_topk_prob": False, "routed_scaling_factor": 0.7, "rms_norm_eps": 0.1, "n_group": 1, "topk_group": 1},
        ),
        ("deepseek_v3", {"rope_scaling": {"type": "yarn", "factor": 4.0, "mscale": 1.5, "mscale_all_dim": 0.7}}),
        ("deepseek_v3", {"rope_parameters": YARN, "first_k_dense_replace": 0, "attention_bias": True}),
        ("deepseek_v3", {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "mscale_all_dim": 2.0}}),
        ("deepseek_v3", {"rope_interleave": None, "norm_topk_prob": None, "n_shared_experts": 0, "topk_group": 1}),
        ("deepseek_v3", {"first_k_dense_replace": 3}),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value),
)
def test_settings(family, settings, tmp_path):
    imported(tmp_path, family, **settings)()


@pytest.mark.parametrize("family", FAMILIES)
def test_position_ids(family, tmp_path):
    check = imported(tmp_path, family)
    packed = torch.tensor([[2, 3, 4, 5, 2, 3, 4, 5, 6, 7, 2], [*range(9, 20)], [2, 2, 2, 3, 4, 9, 10, 11, 12, 3, 4]])
    check(*HYBRID, position_ids=packed)
    check(position_ids=packed, attention_mask=torch.ones_like(packed))
    mask = (torch.arange(LENGTH) >= torch.tensor([[0], [2], [5]])).long()
    check(position_ids=(mask.cumsum(1) - 1).clamp(min=0), attention_mask=mask)


@pytest.mark.parametrize("family", ["gpt2", "bert", "distilbert"])
def test_only_given_positions_fill_rows_longer_than_the_table(family, tmp_path):
    check = imported(tmp_path, family, max_position_embeddings=LENGTH - 1)
    check("--set", f"seq={LENGTH}", position_ids=(torch.arange(LENGTH) % 6).expand(3, -1))
    with pytest.raises(AssertionError, match=f"seq must be at most {LENGTH - 1}, .* unless the data has position_ids"):
        check("--set", f"seq={LENGTH}")


def test_rotary_positions_have_no_bounds(tmp_path):
    imported(tmp_path, "llama")(position_ids=torch.arange(LENGTH) + torch.tensor([[-4], [0], [300]]))


def test_longrope_follows_the_largest_position_of_the_whole_batch(tmp_path):
    check = imported(tmp_path, "phi3", original_max_position_embeddings=16, rope_scaling=longrope(4))
    for last in (15, 16):
        positions = torch.arange(LENGTH) + torch.tensor([[0], [0], [last + 1 - LENGTH]])
        check(*HYBRID, "--microbatches", 2, position_ids=positions)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_export_keeps_the_dtype_in_shards(dtype, tmp_path):
    folder, out = tmp_path / "original", tmp_path / "exported"
    make_folder(folder, "qwen3").to(dtype).save_pretrained(folder)
    plait("import", folder, "-o", tmp_path)
    export = ("export", tmp_path / "weights.safetensors", "--like", folder, "-o", out)
    plait(*export)
    plait(*export, "--dtype", "auto", "--max-shard-size", "8KB")
    assert len(list(out.glob("model-*.safetensors"))) > 2
    model = transformers.AutoModelForCausalLM.from_pretrained(out, dtype="auto")
    torch.testing.assert_close(model.state_dict(), load_file(folder / "model.safetensors"), rtol=0, atol=0)
    assert "expected a size such as" in attempt(*export, "--max-shard-size", "5 gigs").stderr
