"""The executor, behind a thread of its own, so that Ctrl-C gets through while the devices work."""

import atexit
import collections
import contextlib
import functools
import math
import signal
import sys
import threading
import time
import warnings
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from plait_capture.example import Tensors
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from . import _native

T = TypeVar("T")
# Ctrl-C may wait this long.
BRIEF_SECONDS = 0.25


@functools.cache
def launchers_job() -> _native.Job:
    """One for the process's life, since MPI cannot start twice."""
    atexit.register(launchers_job.cache_clear)
    return _native.Job.from_launcher()


def checksum(tensors: Iterable[torch.Tensor]) -> str:
    total = 0
    for x in tensors:
        total = zlib.crc32(x.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


@contextlib.contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    pressed: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, _frame: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if pressed:
            signal.raise_signal(signal.SIGINT)


class Worker:
    """Does one thing at a time. What Ctrl-C interrupts still runs to its end, before anything else starts."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "plait")
        self._turn = threading.Lock()
        self._last: Future[Any] | None = None

    def run(self, work: Callable[[], T], brief: bool = False) -> T:
        """Work that is known to be `brief` stays on this thread, since waking another and back takes 0.3 ms."""

        def in_turn() -> T:
            with self._turn:
                return work()

        # Only the main thread gets signals, and the pool closes when that ends.
        main = threading.main_thread()
        if threading.current_thread() is not main or not main.is_alive():
            return in_turn()
        if brief and (self._last is None or self._last.done()) and signal.getsignal(signal.SIGINT) is not None:
            with _ctrl_c_put_off():
                return in_turn()
        self._last = started = self._pool.submit(in_turn)
        answer = started.result()
        self._last = None
        return answer


def _release(executors: list[_native.Executor], pending: Sized) -> None:
    """If an exception ends this process, the others of its job get it too, and do not wait for their timeout."""
    error = None if threading.main_thread().is_alive() else getattr(sys, "last_value", None)
    try:
        if error is not None:
            with contextlib.suppress(_native.Error):  # The job has failed already.
                executors[0].cancel_next_call(f"{type(error).__name__}: {error}")
        else:
            # No later call will tell of their errors.
            for _ in range(len(pending)):
                executors[0].wait()
    finally:
        executors.clear()


class Devices:
    def __init__(self, plan: _native.Plan, options: _native.ExecutorOptions) -> None:
        self._worker = Worker()
        self._open = [self._worker.run(lambda: _native.Executor(plan, options))]
        # For each call that has not been waited for, the tensors that it uses.
        self._pending: collections.deque[tuple[Tensors, Tensors]] = collections.deque()
        # The processes of a job must part before Python ends.
        self._release = weakref.finalize(self, _release, self._open, self._pending)
        self.alone = options.job.size == 1
        self.on_gpu = self._executor.backend == _native.Backend.cuda
        self.description = self._executor.description
        self.grad_norm = math.nan
        self._skipped: list[_native.Result] = []
        # The entry and shapes of the last call, if it was brief.
        self._brief_call: object = None

    @property
    def _executor(self) -> _native.Executor:
        if not self._open:
            raise _native.InputError("the model has been closed")
        return self._open[0]

    def close(self) -> None:
        if self._open:
            try:
                self.settled(_native.Executor.finish_save)
            finally:
                # After Ctrl-C the worker may still be waiting for calls, so this must not.
                self._release.detach()
                _release(self._open, ())

    def settled(self, work: Callable[[_native.Executor], T]) -> T:
        """Runs `work` once all calls have ended."""

        def after_calls() -> T:
            self._wait(leave=0)
            return work(self._executor)

        return self._run(after_calls)

    def call(
        self,
        entry: str,
        inputs: Tensors,
        outputs: Tensors,
        stream: torch.cuda.Stream | None,
        prepare: Callable[[_native.Executor], None],
    ) -> None:
        """Outputs on a GPU are filled for the later work of `stream`, and any others when this returns."""
        sources, targets = ({name: to_dlpack(x) for name, x in tensors.items()} for tensors in (inputs, outputs))
        joined = all(x.is_cuda for x in outputs.values())

        def submit() -> None:
            self._wait(leave=_native.CALLS_IN_FLIGHT - 1)
            prepare(self._executor)
            self._executor.submit(entry, sources, targets, None if stream is None else stream.cuda_stream)
            self._pending.append((inputs, outputs))
            if not joined:
                self._wait(leave=0)

        # Other shapes may need compiling, and other processes can keep this one waiting.
        kind, started = (entry, [x.shape for x in inputs.values()]), time.perf_counter()
        self._run(submit, brief=self.alone and kind == self._brief_call)
        self._brief_call = kind if time.perf_counter() - started < BRIEF_SECONDS else None

    def _wait(self, leave: int) -> None:
        while len(self._pending) > leave:
            try:
                result = self._executor.wait()
            finally:
                self._pending.popleft()
            if result.step:
                self.grad_norm = result.grad_norm
            if result.skipped:
                self._skipped.append(result)

    def _run(self, work: Callable[[], T], brief: bool = False) -> T:
        answer = self._worker.run(work, brief)
        while self._skipped:
            result = self._skipped.pop(0)
            finite = math.isfinite(result.loss) and math.isfinite(result.grad_norm)
            cause = "a batch norm got one row" if finite else "its loss or gradient norm is not finite"
            warnings.warn(f"step {result.step} changed nothing: {cause}", RuntimeWarning, stacklevel=4)
        return answer
