"""Processes that share one GPU, linked by NCCL, compute what one process does."""

import os
import shutil
import subprocess

import pytest
from harness import EXAMPLES, PLAIT, ROOT, TIMEOUT_SECONDS, plait, read_log

pytestmark = pytest.mark.skipif(
    not shutil.which("mpirun") or "cuda: available" not in plait("doctor"), reason="needs a GPU and mpirun"
)


@pytest.mark.parametrize(
    ("processes", "flags", "tolerance"),
    [
        (2, "--dp 2", 1e-4),
        (2, "--tp 2 --precision bf16", 1e-2),
        (2, "--dp 4 --zero 3 --microbatches 2", 1e-4),
        (4, "--dp 2 --tp 2 --pp 2 --microbatches 2 --sequence-parallel", 1e-4),
    ],
)
def test_losses(processes: int, flags: str, tolerance: float) -> None:
    train = [PLAIT, "train", EXAMPLES / "gpt/model.json", *flags.split(), "--tokens", ROOT / "LICENSE", "--steps", "4"]
    train += ["--backend", "cuda", "--share-gpus", "--log"]
    launcher = ["mpirun", "--oversubscribe", "--allow-run-as-root", "-np", str(processes)]
    loopback = os.environ | {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    for words in ([*train, "alone"], [*launcher, *train, "together"]):
        done = subprocess.run(words, env=loopback, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False)
        assert done.returncode == 0, done.stderr
    assert "NCCL" in done.stderr
    alone, together = ([line["loss"] for line in read_log(name)] for name in ("alone", "together"))
    assert len(alone) == 4
    assert together == pytest.approx(alone, rel=tolerance)
