"""The models of published runs on H100s, in the sizes of their makers' configs, and with no weights."""

import json
from pathlib import Path

from plait_models import import_model
from workloads import Sizes, read_model

LLAMA = {"vocab": 128256, "kv_heads": 8, "head": 128}
SIZES = {
    "GPT-3 175B": {"vocab": 51200, "width": 12288, "heads": 96, "depth": 96},
    "Llama 3 8B": LLAMA | {"width": 4096, "heads": 32, "hidden": 14336, "depth": 32},
    "Llama 3 70B": LLAMA | {"width": 8192, "heads": 64, "hidden": 28672, "depth": 80},
    "Qwen3 235B-A22B": {"vocab": 151936, "width": 4096, "heads": 64, "kv_heads": 4, "head": 128, "depth": 94},
}
QWEN3_EXPERTS = {
    "model_type": "qwen3_moe",
    "architectures": ["Qwen3MoeForCausalLM"],
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 1536,
    "norm_topk_prob": True,
}


def write_model(program: Path, name: str, batch: int, seq: int, folder: Path) -> Path:
    sizes: Sizes = SIZES[name] | {"batch": batch, "seq": seq}
    if name.startswith("GPT"):
        model = read_model("gpt2") | {"sizes": sizes}
    else:
        settings = QWEN3_EXPERTS if name.startswith("Qwen3") else {}
        model = import_model(program, sizes, folder, tie_word_embeddings=False, **settings)
    path = folder / "model.json"
    path.write_text(json.dumps(model | {"entries": {"train": model["entries"]["train"]}}))
    return path
