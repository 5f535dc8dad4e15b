"""The command's compile and run options, as keywords."""

import difflib
import enum
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from . import _native

FilePath = str | os.PathLike[str]
Document = Mapping[str, Any] | FilePath


class Options(TypedDict, total=False):
    """Each means what the flag of that name does. None is the same as leaving it out."""

    strategy: Document | None
    dp: int | None
    cp: int | None
    ep: int | None
    tp: int | None
    pp: int | None
    virtual_stages: int | None
    microbatches: int | None
    schedule: Literal["gpipe", "1f1b", "interleaved", "zero-bubble"] | None
    zero: int | None
    zero_group: int | None
    sequence_parallel: bool | None
    bucket_mb: float | None
    recompute: bool | str | Sequence[str] | None
    recompute_cheap: bool | None
    tp_chunks: int | None
    loss_chunks: int | None
    auto: bool | None
    devices: int | None
    cluster: Document | None
    set: Mapping[str, int] | None
    precision: Literal["f32", "tf32", "bf16", "fp8"] | None
    dump_ir: FilePath | None

    weights: FilePath | None
    init: str | Sequence[str] | None
    seed: int | None
    backend: Literal["cpu", "cuda"] | None
    gpus: Sequence[int] | None
    share_gpus: bool | None
    partition_gpus: int | None
    threads: int | None
    timeout: float | None
    stress: int | None
    bf16_sums: Literal["auto", "exchange", "nccl"] | None
    matmuls: Literal["fastest", "cublas", "own"] | None
    no_cudnn: bool | None
    steps: int | None


STRATEGY_FLAGS = (
    "dp",
    "cp",
    "ep",
    "tp",
    "pp",
    "virtual_stages",
    "microbatches",
    "schedule",
    "zero",
    "zero_group",
    "sequence_parallel",
    "bucket_mb",
    "recompute_cheap",
    "tp_chunks",
    "loss_chunks",
)
RUN_FLAGS = ("seed", "gpus", "share_gpus", "partition_gpus", "threads", "timeout", "stress")
RUN_CHOICES: dict[str, type[enum.Enum]] = {
    "backend": _native.Backend,
    "bf16_sums": _native.Bf16Sums,
    "matmuls": _native.Matmuls,
}


def _source(document: Document, name: str) -> _native.Source:
    if isinstance(document, Mapping):
        return _native.Source(name, json.dumps(dict(document)))
    return _native.Source(os.fspath(document))


def _patterns(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


class Settings:
    """The keywords in the form that the libraries take. Mistakes show here, before the slow work starts."""

    def __init__(self, options: Options) -> None:
        for key in options.keys() - Options.__annotations__.keys():
            close = difflib.get_close_matches(key, Options.__annotations__, n=1)
            raise TypeError(
                f"parallelize() has no keyword {key!r}" + (f"; did you mean {close[0]!r}?" if close else "")
            )
        self._given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        self.compile = self._compile_options()
        self.run = self._run_options()
        self.devices = self._planners_devices()
        self.weights: str | None = os.fspath(self._given["weights"]) if "weights" in self._given else None
        self.init = _patterns(self._given.get("init", []))
        self.steps: int | None = self._given.get("steps")
        if self.init and self.weights is None:
            raise _native.InputError("init names what to leave out of weights, and no weights are given")

    def _copy(self, keys: Sequence[str], target: object) -> None:
        for key in self._given.keys() & keys:
            try:
                setattr(target, key, self._given[key])
            except TypeError:
                raise TypeError(f"{key} cannot be {self._given[key]!r}") from None

    def _compile_options(self) -> _native.CompileOptions:
        given, options = self._given, _native.CompileOptions()
        self._copy(STRATEGY_FLAGS, options.flags)
        self._copy(["precision"], options)
        self._copy(["precision"], options.flags)
        if recompute := given.get("recompute"):
            options.flags.recompute = [] if recompute is True else _patterns(recompute)
        for key in given.keys() & ("strategy", "cluster"):
            setattr(options, key, _source(given[key], key))
        options.sizes = list(given.get("set", {}).items())
        options.dump_ir = os.fspath(given.get("dump_ir", ""))
        return options

    def _run_options(self) -> _native.ExecutorOptions:
        options = _native.ExecutorOptions()
        self._copy(RUN_FLAGS, options)
        for key in self._given.keys() & RUN_CHOICES.keys():
            value, choices = self._given[key], RUN_CHOICES[key].__members__
            if value not in choices:
                raise _native.InputError(f"{key} is {value!r}, expected one of {', '.join(map(repr, choices))}")
            setattr(options, key, choices[value])
        options.cudnn = not self._given.get("no_cudnn")
        return options

    def _planners_devices(self) -> int | None:
        devices: int | None = self._given.get("devices")
        if bool(self._given.get("auto")) != (devices is not None):
            raise _native.InputError("auto=True and devices go together")
        chosen = [key for key in ("strategy", "recompute", *STRATEGY_FLAGS) if self._given.get(key, False) is not False]
        if devices is not None and chosen:
            raise _native.InputError(f"auto=True lets the planner choose, so {chosen[0]} cannot go with it")
        return devices
