"""The types of what tools/python/bindings defines. The C++ headers in include/plait document it."""

import enum
from collections.abc import Mapping, Sequence
from typing import Final, TypeAlias

import torch

# What `torch.utils.dlpack.to_dlpack` gives for a contiguous tensor of float32 or int64.
_Capsule: TypeAlias = object

CALLS_IN_FLIGHT: Final[int]

class Error(Exception): ...
class InputError(Error): ...
class RunError(Error): ...
class InternalError(Error): ...

def version() -> str: ...

class Source:
    def __init__(self, name: str, text: str | None = None) -> None: ...

class StrategyFlags:
    dp: int | None
    cp: int | None
    ep: int | None
    tp: int | None
    pp: int | None
    virtual_stages: int | None
    microbatches: int | None
    schedule: str | None
    zero: int | None
    zero_group: int | None
    bucket_mb: float | None
    sequence_parallel: bool
    recompute: list[str] | None
    recompute_cheap: bool
    tp_chunks: int | None
    loss_chunks: int | None
    precision: str | None

class CompileOptions:
    strategy: Source | None
    flags: StrategyFlags
    sizes: list[tuple[str, int]]
    precision: str
    dump_ir: str
    cluster: Source | None
    check_indices_on_devices: bool

class Plan:
    @property
    def strategy(self) -> str: ...
    @property
    def device_count(self) -> int: ...
    @property
    def warnings(self) -> list[str]: ...
    @property
    def optimizer_state_names(self) -> list[str]: ...
    def save(self, path: str) -> None: ...
    def advise_on_precision(self, entry: str) -> str: ...
    def report(self, entry: str) -> str: ...

def compile(model: Source, options: CompileOptions, /) -> Plan: ...
def compile_best(model: Source, options: CompileOptions, devices: int, /) -> Plan: ...

class Job:
    @staticmethod
    def from_launcher() -> Job: ...
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...

class Backend(enum.Enum):
    auto = 0
    cpu = 1
    cuda = 2

class Bf16Sums(enum.Enum):
    auto = 0
    exchange = 1
    nccl = 2

class Matmuls(enum.Enum):
    fastest = 0
    cublas = 1
    own = 2

class ExecutorOptions:
    backend: Backend
    gpus: list[int]
    share_gpus: bool
    partition_gpus: int
    threads: int
    seed: int
    stress: int
    bf16_sums: Bf16Sums
    matmuls: Matmuls
    cudnn: bool
    job: Job
    timeout: float

class OptimizerSettings:
    def __init__(
        self,
        lr: float | None,
        weight_decay: float | None,
        momentum: float | None,
        beta1: float | None,
        beta2: float | None,
        eps: float | None,
    ) -> None: ...

class Result:
    @property
    def step(self) -> int: ...
    @property
    def loss(self) -> float: ...
    @property
    def grad_norm(self) -> float: ...
    @property
    def skipped(self) -> bool: ...

class CheckpointInfo:
    @property
    def step(self) -> int: ...
    @property
    def position(self) -> dict[str, int]: ...

class Executor:
    def __init__(self, plan: Plan, options: ExecutorOptions, /) -> None: ...
    @property
    def backend(self) -> Backend: ...
    @property
    def description(self) -> str: ...
    @property
    def step(self) -> int: ...
    def submit(
        self, entry: str, inputs: Mapping[str, _Capsule], outputs: Mapping[str, _Capsule], stream: int | None
    ) -> None: ...
    def wait(self) -> Result: ...
    def read(self, name: str, /) -> torch.Tensor: ...
    def write(self, name: str, tensor: _Capsule, /) -> None: ...
    def load_weights(self, path: str, init: Sequence[str], /) -> None: ...
    def save_checkpoint(self, directory: str, position: Mapping[str, int], /) -> None: ...
    def start_save(self, directory: str, position: Mapping[str, int], /) -> None: ...
    def finish_save(self) -> None: ...
    def load_checkpoint(self, directory: str, /) -> CheckpointInfo: ...
    def changed_settings(self, saved: CheckpointInfo, /) -> list[str]: ...
    def set_optimizer_settings(self, entry: str, group: int, settings: OptimizerSettings, /) -> None: ...
    def set_total_steps(self, steps: int, /) -> None: ...
    def cancel_next_call(self, reason: str, /) -> None: ...
    def require_same(self, what: str, value: str, /) -> None: ...
