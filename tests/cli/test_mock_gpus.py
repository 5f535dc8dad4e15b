"""Several GPUs in one process, on a mock of CUDA and NCCL that fails wherever real ones could deadlock."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from harness import DIGITS, EXAMPLES, PLAIT, ROOT, attempt, plait, weight_bits

MOCK = PLAIT.parents[1] / "tests/mock"
GPT = [EXAMPLES / "gpt/model.json", "--tokens", ROOT / "LICENSE"]
# The last batch of the training and that of the evaluation each bring new sizes, between calls that are under way.
CHANGING = [DIGITS / "model.json", "--data", DIGITS / "train.csv", "--epochs", 2]
CHANGING += ["--eval-data", DIGITS / "test.csv", "--eval-every", 7]

pytestmark = pytest.mark.skipif(not (MOCK / "libmock_gpus.so").exists(), reason="built without the CUDA back end")


@pytest.fixture(autouse=True)
def mock(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    monkeypatch.setenv("LD_LIBRARY_PATH", str(MOCK))
    monkeypatch.delenv("LD_PRELOAD", raising=False)
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("MOCK_GPUS", "8")
    monkeypatch.setenv("MOCK_NCCL_LOG", "nccl.log")
    # Freed memory is wiped, which the mock needs to find a kernel's pointers.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.perturb=1:glibc.malloc.tcache_count=0")


def train(*words: object, status: int = 0) -> str:
    done = attempt("train", *words, run_options=["--backend", "cuda", "--timeout", "20"])
    assert done.returncode == status, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--dp 2",
        "--tp 2",
        "--pp 2 --microbatches 2",
        "--dp 3 --zero 3",
        "--dp 2 --cp 2 --zero 1",
        "--dp 2 --tp 2 --pp 2 --microbatches 4 --sequence-parallel",
        "--dp 2 --pp 4 --microbatches 4",
        "--dp 4 --tp 2 --zero 3 --zero-group 2 --optimizer muon",
        "--dp 2 --tp 2 --gpus 0,1 --share-gpus",
        "--dp 2 --pp 2 --microbatches 2 --gpus 0,1 --partition-gpus 2",
    ],
)
def test_nothing_blocks_while_a_collective_is_open(flags: str) -> None:
    assert "GPUs" in train(
        *GPT, *flags.split(), "--steps", 8, "--trace", "trace.json", "--save", "run", "--save-every", 3
    )


@pytest.mark.parametrize("flags", ["--dp 8", "--tp 4 --precision bf16", "--dp 2 --pp 2 --microbatches 2"])
def test_nor_when_sizes_change(flags: str) -> None:
    assert "NCCL" in train(*CHANGING, *flags.split())


def test_a_save_collects_the_shards_of_all_gpus() -> None:
    """The mock runs no kernel, so the weights stay as they were loaded."""
    plait("train", *GPT, "--steps", 1, "--save", "first")
    flags = ["--dp", 2, "--tp", 2, "--pp", 2, "--weights", "first"]
    assert "host memory" not in train(*GPT, *flags, "--steps", 2, "--save", "r/{step}", "--save-every", 1)
    assert weight_bits("r/1") == weight_bits("r/2") == weight_bits("first")


def bf16_sums_by_nccl(steps: int, *flags: str) -> int:
    Path("nccl.log").write_text("")
    data = [DIGITS / "model.json", "--data", DIGITS / "train.csv"]
    train(*data, "--tp", 4, "--precision", "bf16", "--steps", steps, *flags)
    lines = Counter(Path("nccl.log").read_text().splitlines())
    return lines["all-reduce bf16"] + lines["reduce-scatter bf16"]


@pytest.mark.parametrize(
    ("choice", "nvswitch", "by_nccl"),
    [("auto", 0, False), ("auto", 1, True), ("exchange", 1, False), ("nccl", 0, True)],
)
def test_nccl_adds_bf16_only_in_f32_or_on_request(
    choice: str, nvswitch: int, by_nccl: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("MOCK_NVSWITCH", str(nvswitch))
    # A trial runs once, however many steps follow.
    one, two = (bf16_sums_by_nccl(steps, "--bf16-sums", choice) for steps in (1, 2))
    assert (two > one) == by_nccl


@pytest.mark.parametrize(
    ("flags", "tflops"),
    [
        ("--precision bf16", 312),
        ("--dp 2 --tp 2", 4 * 19.5),
        ("--dp 2 --tp 2 --gpus 0,1 --share-gpus", 2 * 19.5),
        ("--dp 3 --gpus 0 --partition-gpus 4", 0.75 * 19.5),
    ],
)
def test_the_peak_rate_is_that_of_the_gpus_in_use(flags: str, tflops: float) -> None:
    words = ["bench", GPT[0], *flags.split(), "--samples", 1, "--format", "json"]
    report = json.loads(attempt(*words, run_options=["--backend", "cuda", "--no-cudnn"]).stdout)
    assert report["model_flops"] / report["step_seconds"] / report["mfu"] == pytest.approx(tflops * 1e12, rel=1e-4)


def test_fp8_needs_a_gpu_that_has_it(monkeypatch: pytest.MonkeyPatch) -> None:
    words = [*GPT, "--set", "width=256", "--set", "depth=1", "--precision", "fp8", "--steps", 3, "--no-cudnn"]
    train(*words, "--microbatches", 2)
    train(*words, "--set", "vocab=32768")
    monkeypatch.setenv("MOCK_GPU_GENERATION", "8")
    assert "fp8 needs a GPU of compute capability 8.9" in train(*words, status=2)


def test_a_large_model_in_the_default_precision_hears_of_bf16() -> None:
    def notes(*words: object) -> list[str]:
        return re.findall(r"at least ([\d.]+) times as fast in bf16", train(*words, "--steps", 2, "--no-cudnn"))

    large = [*GPT, "--set", "width=1024", "--set", "depth=1", "--set", "seq=1024", "--set", "batch=8"]
    (gain,) = notes(*large)
    assert 2 < float(gain) < 20
    assert not notes(*large, "--precision", "f32") and not notes(*GPT)


def test_the_doctor_finds_gpus_that_compute_nothing() -> None:
    done = attempt("doctor", "--test", "--devices", 2, "--no-cudnn")
    assert done.returncode == 1, done.stderr
    assert re.search(r"link 0-1 +FAILED", done.stdout)
    assert re.search(r"dp 2, f32 +FAILED", done.stdout)


def test_nccl_buffers_count_as_memory(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MOCK_GPU_MIB", "40")
    train(*CHANGING)
    assert "for NCCL's buffers" in train(*CHANGING, "--dp", 2, status=2)
    # This is enough for the least that they take anywhere, and not for what they take here.
    monkeypatch.setenv("MOCK_GPU_MIB", "70")
    assert "NCCL needs room for its buffers" in train(*CHANGING, "--dp", 2, status=1)
