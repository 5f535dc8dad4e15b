"""Each folder includes only what the table in docs/architecture.md allows it."""

import re

import pytest
from harness import ROOT

PLAN = "runtime/plan/"
ALLOWED = {
    "runtime/include/": [],
    "compiler/include/": [],
    "support/": [],
    "runtime/": ["support/"],
    "ir/": ["support/", PLAN, "llvm/", "mlir/"],
    "passes/": ["support/", PLAN, "llvm/", "mlir/", "ir/"],
    "codegen/": ["support/", PLAN, "llvm/", "mlir/", "ir/", "passes/"],
    "compiler/": ["support/", "runtime/", "llvm/", "mlir/", "ir/", "passes/", "codegen/"],
    "tools/plait/": ["support/"],
}


@pytest.mark.parametrize("folder", ALLOWED)
def test_includes(folder: str) -> None:
    includes = [
        (path.name, name)
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".h", ".cpp")
        for name in re.findall(r'^#include "(.+/.+)"', path.read_text(), re.MULTILINE)
    ]
    assert includes
    assert [item for item in includes if not item[1].startswith((folder, "plait/", *ALLOWED[folder]))] == []


def test_the_command_leaves_a_plans_contents_alone() -> None:
    assert [path.name for path in (ROOT / "tools/plait").iterdir() if ".contents(" in path.read_text()] == []
