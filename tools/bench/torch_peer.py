"""PyTorch's side of one workload, as a process that peers.py drives.

It compiles, writes its first weights and its data to a folder, leaves the GPU's memory to others, and prints "ready".
After a line on standard input it trains, times its steps, and prints the measurements as JSON.
"""

import argparse
import gc
import json
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch_models import MODELS
from workloads import CHECKED_STEPS, TIMED_SECONDS, Measurement, Workload

# The data file has this many batches, unless that makes it larger than this.
BATCHES, DATA_BYTES = 32, 256 << 20


def channels_last(x: Tensor) -> Tensor:
    return x.to(memory_format=torch.channels_last) if x.dim() == 4 else x


class Trainer:
    """The same seed gives the same weights and data each time."""

    def __init__(self, workload: Workload, device: torch.device, compiled: bool) -> None:
        started = time.perf_counter()
        self.device, self.settings, self.bf16 = device, workload.optimizer, workload.precision == "bf16"
        rows = workload.sizes["batch"]
        torch.manual_seed(0)
        with device:
            self.model = MODELS[workload.model](workload.sizes)
            self.batch = [channels_last(tensor) for tensor in self.model.random_batch(rows).values()]
        batches = max(CHECKED_STEPS, min(BATCHES, DATA_BYTES // sum(tensor.nbytes for tensor in self.batch)))
        self.data = self.model.random_batch(batches * rows)
        for parameter in self.model.parameters():
            # Weights that bf16 holds exactly halve the file, and frozen ones need no more than that.
            rounded = channels_last(parameter.data.bfloat16())
            parameter.data = rounded if self.bf16 and not parameter.requires_grad else rounded.float()
        self.trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.loss = self.model.compiled() if compiled else self.model
        # It has no state before its first step.
        self.optimizer = (
            torch.optim.AdamW(self.trained, self.settings["lr"], fused=True, capturable=device.type == "cuda")
            if self.settings["type"] == "adamw"
            else torch.optim.SGD(self.trained, self.settings["lr"], fused=True)
        )
        self.find_gradients().item()
        self.first_step_seconds = time.perf_counter() - started

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def save(self, folder: Path) -> None:
        weights = {
            name: tensor.detach().to("cpu", torch.bfloat16 if tensor.is_floating_point() else None, copy=True)
            for name, tensor in self.model.plait_weights().items()
        }
        save_file({name: tensor.contiguous() for name, tensor in weights.items()}, folder / "weights.safetensors")
        save_file(self.data, folder / "data.safetensors")

    def release(self) -> None:
        self.optimizer.zero_grad()
        gc.collect()
        torch.cuda.empty_cache()

    def park(self) -> None:
        """Moves the weights to the host. The compiled code stays valid for when they are back."""
        self.optimizer.zero_grad()
        self.model.cpu()
        self.release()

    def find_gradients(self) -> Tensor:
        self.optimizer.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            loss: Tensor = self.loss(*self.batch)
        loss.backward()
        return loss.detach()

    def step(self) -> tuple[Tensor, Tensor | None]:
        """The loss, and the gradient's norm if it is clipped."""
        loss, limit = self.find_gradients(), self.settings.get("clip_grad_norm")
        norm = torch.nn.utils.clip_grad_norm_(self.trained, limit) if limit else None
        self.optimizer.step()
        return loss, norm

    def take_checked_steps(self) -> tuple[list[float], list[float]]:
        steps = []
        for index in range(CHECKED_STEPS):
            for target, tensor in zip(self.batch, self.data.values(), strict=True):
                target.copy_(tensor.split(len(target))[index])
            steps.append(self.step())
        return [loss.item() for loss, _ in steps], [norm.item() for _, norm in steps if norm is not None]

    def as_graph(self) -> Callable[[], object]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            self.step()
        return lambda: graph.replay()

    def seconds_per_step(self, step: Callable[[], object], count: int) -> float:
        self.synchronize()
        started = time.perf_counter()
        for _ in range(count):
            step()
        self.synchronize()
        return (time.perf_counter() - started) / count

    def measure(self, graph: bool) -> Measurement:
        """The mean over steps that follow each other without a wait."""
        self.model.to(self.device)
        losses, norms = self.take_checked_steps()
        self.release()
        cuda = self.device.type == "cuda"
        if cuda:
            torch.cuda.reset_peak_memory_stats()
        step = self.as_graph() if graph else self.step
        seconds = self.seconds_per_step(step, max(1, round(TIMED_SECONDS / self.seconds_per_step(step, 5))))
        peak = torch.cuda.max_memory_allocated() if cuda else 0
        return Measurement(seconds, peak, self.first_step_seconds, losses, norms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=lambda text: Workload(**json.loads(text)), help="as JSON")
    parser.add_argument("folder", type=Path)
    parser.add_argument("device", type=torch.device)
    parser.add_argument("--eager", action="store_true", help="on the GPU, also without torch.compile")
    options = parser.parse_args()
    cuda = options.device.type == "cuda"
    if cuda:
        torch.backends.cudnn.benchmark = True
        # A graph cannot be captured on the default stream, and autograd remembers the stream of the first step.
        torch.cuda.set_stream(torch.cuda.Stream())

    trainer = Trainer(options.workload, options.device, compiled=cuda)
    trainer.park()
    trainer.save(options.folder)
    print("ready", flush=True)
    if not sys.stdin.readline():
        return
    results = {"compiled" if cuda else "eager": trainer.measure(graph=cuda)}
    if cuda and options.eager:
        del trainer
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
        results["eager"] = Trainer(options.workload, options.device, compiled=False).measure(graph=False)
    about = f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if cuda else 'the CPU'}"
    print(json.dumps({"about": about, "results": {name: asdict(result) for name, result in results.items()}}))


if __name__ == "__main__":
    main()
