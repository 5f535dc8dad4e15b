"""Makes a workload's model file as a user would: from models/, with `plait import`, or with `capture`."""

import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from workloads import HERE, LORA_SCALE, RMS_EPSILON, ROPE_THETA, Sizes, Workload, read_model, run, run_plait

CONFIG_KEYS = {
    "seq": "max_position_embeddings",
    "vocab": "vocab_size",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head": "head_dim",
    "hidden": "intermediate_size",
    "depth": "num_hidden_layers",
    "experts": "num_local_experts",
    "top_k": "num_experts_per_tok",
}


def import_model(program: Path, sizes: Sizes, scratch: Path, **settings: object) -> dict[str, Any]:
    """`settings` replace keys of the config."""
    family = "Mixtral" if "experts" in sizes else "Llama"
    config = {
        "model_type": family.lower(),
        "architectures": [f"{family}ForCausalLM"],
        "rope_theta": ROPE_THETA,
        "rms_norm_eps": RMS_EPSILON,
        "tie_word_embeddings": True,
    } | {key: sizes[size] for size, key in CONFIG_KEYS.items() if size in sizes}
    (scratch / "config.json").write_text(json.dumps(config | settings))
    adapters = ["--lora", sizes["rank"], "--lora-alpha", LORA_SCALE * sizes["rank"]] if "rank" in sizes else []
    run_plait(program, "import", scratch, "-o", scratch / "out", *adapters)
    model: dict[str, Any] = json.loads((scratch / "out/model.json").read_text())
    model["sizes"] |= {"batch": sizes["batch"], "seq": sizes["seq"]}
    return model


def capture_model(workload: Workload, scratch: Path) -> dict[str, Any]:
    paths = filter(None, [str(HERE.parent / "python"), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "CUDA_VISIBLE_DEVICES": ""}
    run([sys.executable, HERE / "torch_capture.py", json.dumps(asdict(workload)), scratch], environment)
    model: dict[str, Any] = json.loads((scratch / "model.json").read_text())
    model["entries"] = {"train": model["entries"]["forward"]}
    return model


def prepare_model(program: Path, workload: Workload, path: Path) -> None:
    """Writes the file, with the workload's sizes and optimizer. A capture is slow, so one that is there is kept."""
    description = f"{workload.model} with {json.dumps(workload.sizes)}"
    if workload.source == "capture" and path.exists() and json.loads(path.read_text())["description"] == description:
        return
    with tempfile.TemporaryDirectory() as scratch:
        if workload.source == "import":
            model = import_model(program, workload.sizes, Path(scratch))
        elif workload.source == "capture":
            model = capture_model(workload, Path(scratch))
        else:
            model = read_model(workload.model) | {"sizes": workload.sizes}
    model["entries"]["train"]["optimizer"] = workload.optimizer
    path.write_text(json.dumps(model | {"description": description}, indent=1))
