"""Processes that share one GPU, linked by NCCL: the result of one process, and a clean end when a peer fails."""

import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from harness import DIGITS, EXAMPLES, PLAIT, ROOT, TIMEOUT_SECONDS, plait, read_log, save, wait_for_lines, write_model

MPIRUN = ["mpirun", "--oversubscribe", "--allow-run-as-root", "-np"]
ON_ONE_GPU = ["--backend", "cuda", "--share-gpus"]
LOOPBACK = os.environ | {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun")]


@pytest.mark.parametrize(
    ("processes", "flags", "tolerance"),
    [
        (2, "--dp 2", 1e-4),
        (2, "--tp 2 --precision bf16", 1e-2),
        (3, "--cp 3 --zero 1", 1e-4),
        (2, "--dp 4 --zero 3 --microbatches 2", 1e-4),
        (4, "--dp 2 --tp 2 --pp 2 --microbatches 2 --sequence-parallel", 1e-4),
    ],
)
def test_losses(processes: int, flags: str, tolerance: float) -> None:
    train = [PLAIT, "train", EXAMPLES / "gpt/model.json", *flags.split(), "--tokens", ROOT / "LICENSE", "--steps", "4"]
    assert_same_as_one_process(train, processes, tolerance)


def test_expert_shards() -> None:
    train = [PLAIT, "train", EXAMPLES / "experts/model.json", "--dp", "4", "--ep", "2", "--zero", "1"]
    assert_same_as_one_process([*train, "--tokens", ROOT / "LICENSE", "--steps", "4"], 2, 1e-4)


@pytest.mark.parametrize(("processes", "shards"), [(2, 2), (3, 3), (2, 4)])
def test_an_all_to_all_of_uneven_parts(processes: int, shards: int) -> None:
    layers = [
        {"name": "columns", "op": "linear", "in": "x", "out_features": 5},
        {"name": "rows", "op": "transpose", "dim0": 1, "dim1": 2},
        {"name": "both", "op": "mul", "in": ["columns", "rows"]},
        {"name": "loss", "op": "mse_loss", "in": ["both", "x"]},
    ]
    entries = {"train": {"loss": "loss", "optimizer": {"type": "sgd", "lr": 0.1}}}
    model = write_model({"x": {"shape": ["batch", 5, 5]}}, layers, entries)
    assert "all-to-all" in plait("inspect", model, "--tp", shards, "--format", "listing")
    data = save("data.safetensors", {"x": np.random.default_rng(0).normal(size=(16, 5, 5)).astype(np.float32)})
    assert_same_as_one_process(
        [PLAIT, "train", model, "--tp", str(shards), "--data", data, "--steps", "4"], processes, 1e-4
    )


TRAIN_DIGITS = [PLAIT, "train", DIGITS / "model.json", "--dp", "2", "--data", DIGITS / "train.csv", "--steps", "4"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.mark.parametrize("way", ["torchrun", "address", "pmi", "mpirun"])
def test_meeting(way: str) -> None:
    """127.0.1.1 is what a Debian host's name resolves to."""
    port = free_port()
    if way == "torchrun" and not shutil.which("torchrun"):
        pytest.skip("needs torchrun")
    # Runs its arguments twice, with the rank in the variable that the first names.
    twice = ["sh", "-c", 'env "$0=1" "$@" & env "$0=0" "$@" && wait $!']
    launcher = {
        "torchrun": f"torchrun --nproc-per-node 2 --master-addr 127.0.1.1 --master-port {port} --no-python --".split(),
        "address": ["env", "WORLD_SIZE=2", f"NCCL_COMM_ID=127.0.1.1:{port}", *twice, "RANK"],
        "pmi": ["env", "PMI_SIZE=2", "MASTER_ADDR=127.0.1.1", f"MASTER_PORT={port - 1}", *twice, "PMI_RANK"],
        "mpirun": ["env", f"NCCL_COMM_ID=127.0.1.1:{port}", *MPIRUN, "2"],
    }[way]
    assert_same_as_one_process([*TRAIN_DIGITS, "--timeout", "20"], 2, 1e-4, launcher)


def test_meeting_keeps_the_timeout() -> None:
    variables = {"RANK": "0", "WORLD_SIZE": "2", "NCCL_COMM_ID": f"127.0.0.1:{free_port()}"}
    words = [*TRAIN_DIGITS, *ON_ONE_GPU, "--timeout", "3"]
    done = subprocess.run(
        words, env=LOOPBACK | variables, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    assert done.returncode == 1, done.stderr
    assert "timed out after 3 s, waiting for process 1" in done.stderr


def assert_same_as_one_process(train: list, processes: int, tolerance: float, launcher: list | None = None) -> None:
    train = [*train, *ON_ONE_GPU, "--log"]
    for words in ([*train, "alone"], [*(launcher or [*MPIRUN, str(processes)]), *train, "together"]):
        done = subprocess.run(words, env=LOOPBACK, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False)
        assert done.returncode == 0, done.stderr
    assert "NCCL" in done.stderr
    alone, together = ([line["loss"] for line in read_log(name)] for name in ("alone", "together"))
    assert len(alone) == 4
    assert together == pytest.approx(alone, rel=tolerance)


def test_processes_save_their_parts_while_they_train() -> None:
    train = [PLAIT, "train", EXAMPLES / "gpt/model.json", "--dp", "2", "--tp", "2", "--zero", "1", *ON_ONE_GPU]
    train += ["--tokens", ROOT / "LICENSE", "--steps", "5", "--save-every", "2", "--save"]
    for words in (["background/{step}"], ["blocking/{step}", "--blocking-saves"]):
        subprocess.run([*MPIRUN, "2", *train, *words], env=LOOPBACK, timeout=TIMEOUT_SECONDS, check=True)
    for name in ("2/checkpoint.json", "4/checkpoint.json", "4/model.safetensors", "4/optimizer.safetensors"):
        assert Path("background", name).read_bytes() == Path("blocking", name).read_bytes(), name
    plait("train", EXAMPLES / "gpt/model.json", "--tokens", ROOT / "LICENSE", "--steps", 5, "--resume", "background/4")


def test_a_peer_that_freezes_inside_a_step_is_named() -> None:
    # At this size nearly all of the time is spent inside steps, so the signal is likely to fall into one.
    train = [PLAIT, "train", EXAMPLES / "gpt/model.json", "--dp", "2", "--set", "width=512"]
    train += ["--tokens", ROOT / "LICENSE", "--steps", "1000000", "--timeout", "10", "--log", "log", *ON_ONE_GPU]
    with subprocess.Popen([*MPIRUN, "2", *train], env=LOOPBACK, stderr=subprocess.PIPE, text=True) as job:
        try:
            wait_for_lines("log", 5, job)
            time.sleep(0.01)
            children = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
            os.kill(max(map(int, children)), signal.SIGSTOP)
            errors = job.communicate(timeout=TIMEOUT_SECONDS)[1]
        finally:
            job.terminate()
    assert job.returncode == 1, errors
    assert "process 1" in errors
    assert "Segmentation" not in errors
