# ruff: noqa: F821 - lit provides `config` and `lit_config`.
import os
import re
from pathlib import Path

import lit.formats

config.name = "passes"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = lit_config.params["work"]
config.environment["PATH"] = os.pathsep.join(
    [lit_config.params["plait_bin"], lit_config.params["llvm_bin"], os.environ["PATH"]]
)

# The passes up to and including the one named, for tests that start from a model file.
pipeline = Path(__file__).parents[2] / "passes/pipeline.cpp"
steps = re.findall(r'^    \{"([a-z-]+)", "', pipeline.read_text(), re.MULTILINE)
for count, step in enumerate(steps, start=1):
    config.substitutions.append((f"%through-{step}", "plait-opt " + " ".join(f"--{s}" for s in steps[:count])))
