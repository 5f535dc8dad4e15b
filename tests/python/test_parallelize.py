"""`plait.parallelize` beside the same loop in PyTorch."""

import copy
import os
import signal
import threading
import time
from typing import NamedTuple

import plait
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn
from torch.optim import SGD, Adam, AdamW, lr_scheduler
from torch.testing import assert_close

CLOSE = {"rtol": 1e-3, "atol": 1e-5}
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Net(nn.Module):
    def __init__(self, middle=None):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(5, 8), middle or nn.Tanh())
        self.head, self.other = nn.Linear(8, 3), nn.Linear(8, 1)

    def forward(self, x):
        return self.head(self.body(x))

    def fit(self, x, y):
        return F.cross_entropy(self(x), y)

    def tune(self, x):
        return self.other(self.body(x)).square().mean()


def batch(rows=6):
    return torch.randn(rows, 5), torch.randint(3, (rows,))


def parallel(module, optimizer=None, **options):
    options = {"entries": {"fit": ("fit", batch())}, "backend": "cpu", "check": False} | options
    return plait.parallelize(module, None, optimizer=optimizer or SGD(module.parameters(), lr=0.1), **options)


def step(optimizer, loss, clip=None):
    optimizer.zero_grad()
    loss.backward()
    if clip:
        nn.utils.clip_grad_norm_([x for group in optimizer.param_groups for x in group["params"]], clip)
    optimizer.step()
    return loss.detach()


def assert_same_weights(model, module):
    assert_close(dict(model.state_dict()), dict(module.state_dict()), **CLOSE)


def grouped(kind, first, second):
    return lambda net: kind([{"params": net.body.parameters(), **first}, {"params": net.head.parameters(), **second}])


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (
            grouped(SGD, {"momentum": 0.9, "nesterov": True}, {"momentum": 0.5, "dampening": 0.3, "weight_decay": 0.2}),
            {"dp": 2, "zero": 1},
        ),
        (grouped(Adam, {"weight_decay": 0.3}, {"amsgrad": True, "betas": (0.8, 0.3), "eps": 0.01}), {"tp": 2}),
        (
            grouped(AdamW, {"maximize": True}, {"weight_decay": 0.5}),
            {"pp": 2, "microbatches": 2, "clip_grad_norm": 0.1},
        ),
    ],
    ids=["sgd", "adam", "adamw"],
)
def test_optimizers_follow_a_scheduler_that_moves_rates_and_momenta(make, options):
    twin = copy.deepcopy(module := Net())
    optimizers = make(module), make(twin)
    schedulers = [lr_scheduler.OneCycleLR(optimizer, [0.05, 0.2], total_steps=8) for optimizer in optimizers]
    model = parallel(module, optimizers[0], **options)
    for rows in (6, 1, 5, 6, 6, 3):
        x, y = batch(rows)
        assert_close(model.fit(x, y), step(optimizers[1], twin.fit(x, y), options.get("clip_grad_norm")), **CLOSE)
        for scheduler in schedulers:
            scheduler.step()
            scheduler.optimizer.param_groups[0]["weight_decay"] += 0.05
    assert_same_weights(model, twin)


@pytest.mark.parametrize("options", [{}, {"dp": 2, "tp": 2, "pp": 2, "zero": 3}], ids=["one", "hybrid"])
def test_two_losses_share_one_optimizer_and_resume_under_another_strategy(options, tmp_path):
    twin = copy.deepcopy(module := Net())
    optimizer = Adam(twin.parameters(), lr=0.05)
    entries = {"fit": ("fit", batch()), "tune": ("tune", batch()[:1])}
    model = parallel(module, Adam(module.parameters(), lr=0.05), entries=entries, **options)
    for number, name in enumerate(["fit", "fit", "tune", "fit", "tune", "tune", "fit"]):
        if number == 4:
            model.save_checkpoint(tmp_path / "run", {"epoch": 3}, background=bool(options))
            model.finish_save()
            model = parallel(module, Adam(module.parameters(), lr=0.05), entries=entries, dp=3)
            assert model.load_checkpoint(tmp_path / "run") == (4, {"epoch": 3})
        inputs = batch()[: 2 if name == "fit" else 1]
        assert_close(getattr(model, name)(*inputs), step(optimizer, getattr(twin, name)(*inputs)), **CLOSE)
    assert_same_weights(model, twin)
    assert model.step == 7


def test_modes_and_buffers():
    module = Net(nn.Sequential(nn.BatchNorm1d(8), nn.Tanh()))
    twin = copy.deepcopy(module)
    optimizer, (x, y) = SGD(twin.parameters(), lr=0.1), batch()
    model = parallel(module, entries={"fit": ("fit", (x, y)), "forward": ("forward", x)}, dp=2, check=True)
    assert_close(model.fit(x, y=y), step(optimizer, twin.fit(x, y)), **CLOSE)
    assert model.grad_norm == pytest.approx(float(nn.utils.clip_grad_norm_(twin.parameters(), 1e9)), rel=1e-3)
    with pytest.warns(UserWarning, match="runs as after eval"):
        model(x)
    assert_close(model.eval().fit(x, y), twin.eval().fit(x, y).detach(), **CLOSE)
    assert_close(model(x), twin(x).detach(), **CLOSE)
    assert_close(model.train().fit(x, y), step(optimizer, twin.train().fit(x, y)), **CLOSE)
    assert_same_weights(model, twin)
    with pytest.warns(RuntimeWarning, match="step 3 changed nothing"):
        assert model.fit(x * torch.nan, y).isnan()
    assert_same_weights(model, twin)


class Guess(NamedTuple):
    label: torch.Tensor
    sure: torch.Tensor


class Structured(Net):
    def forward(self, data, scale=1.0, extra=None):
        logits = super().forward(data["x"] + data["noise"][0]) * scale
        guess = Guess(logits.argmax(1), logits[:, 0] > 0)
        return {
            "loss": F.cross_entropy(logits, data["y"].long()),
            "guess": guess,
            "both": [logits, logits],
            "extra": extra,
        }


def test_arguments_and_results_keep_their_structure():
    def data(rows):
        x, y = batch(rows)
        return {"x": x, "noise": [torch.randn(5, rows).T], "y": y.int()}

    module = Structured()
    model = parallel(module, entries={"forward": ("forward", (data(6), 2.0))}, dp=2, check=True)
    given = data(4)
    want, got = module(given, 2.0), model(scale=2.0, data=given, extra=None)
    assert_close(got, want, **CLOSE)
    assert type(got["guess"]) is Guess
    for arguments, message in [
        ((given,), "captured with scale=2.0, and is now given 1.0"),
        ((given, 2.0, torch.ones(1)), "captured with extra=None, and is now given a tensor"),
        (({"x": given["x"]}, 2.0), "needs a tensor for 'data_noise_0'"),
    ]:
        with pytest.raises(TypeError, match=message):
            model(*arguments)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(11, 8), nn.Linear(8, 11, bias=False)
        self.head.weight = self.embed.weight
        self.place = nn.Parameter(torch.randn(12, 8))
        self.register_buffer("scale", torch.tensor(0.5))

    def forward(self, ids):
        x = self.embed(ids) + self.place[: ids.shape[1]] + torch.arange(ids.shape[1])[:, None] * self.scale.square()
        x = F.scaled_dot_product_attention(*[x.unflatten(2, (2, 4)).transpose(1, 2)] * 3, is_causal=True)
        logits = self.head(x.transpose(1, 2).flatten(2))
        return {"loss": F.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten()), "logits": logits}


def test_variable_axes_and_state_dicts():
    twin = copy.deepcopy(module := Decoder())
    optimizer = SGD(twin.parameters(), lr=0.1)
    entries = {"forward": ("forward", torch.randint(11, (4, 9)))}
    model = parallel(module, entries=entries, variable={"ids": {1: "seq"}}, dp=2, microbatches=2, check=True)
    for shape in [(4, 9), (1, 2), (3, 5)]:
        ids = torch.randint(11, shape)
        assert_close(model(ids), want := twin(ids), rtol=1e-3, atol=1e-4)
        step(optimizer, want["loss"])
    assert_same_weights(model, twin)

    fresh = Decoder()
    model.load_state_dict(fresh.state_dict())
    assert_close(model.eval()(ids), fresh(ids), rtol=1e-3, atol=1e-4)
    for change, message in [({"scale": torch.tensor(1.0)}, "scale is a constant"), ({"place": torch.ones(1)}, "shape")]:
        with pytest.raises(plait.InputError, match=message):
            model.load_state_dict(twin.state_dict() | change)
    assert_same_weights(model, fresh)


def test_a_transformers_model_on_padded_batches_of_any_length(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {
        "vocab_size": 20,
        "hidden_size": 8,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 12,
    }
    config = transformers.BertConfig(
        **sizes, hidden_dropout_prob=0, attention_probs_dropout_prob=0, initializer_range=0.3
    )
    twin = copy.deepcopy(module := transformers.BertForSequenceClassification(config))
    optimizer = SGD(twin.parameters(), lr=0.1)

    def text(rows, length):
        mask = (torch.arange(length) < torch.randint(1, length + 1, (rows, 1))).long()
        return {"input_ids": torch.randint(20, mask.shape), "attention_mask": mask, "labels": torch.randint(2, (rows,))}

    variable = dict.fromkeys(["input_ids", "attention_mask"], {1: "seq"})
    model = parallel(
        module,
        entries={"forward": ("forward", text(4, 8))},
        variable=variable,
        dp=2,
        tp=2,
        recompute=True,
        dump_ir=tmp_path,
    )
    for shape in [(4, 8), (3, 5), (2, 1)]:
        got, want = model(**(data := text(*shape))), twin(**data)
        assert type(got) is type(want)
        assert_close(got, want, **CLOSE)
        step(optimizer, want.loss)
    assert_same_weights(model, twin)
    assert "plait.attention" in min(tmp_path.iterdir()).read_text()


def test_sizes_that_take_another_way_through_the_code_are_refused(tmp_path):
    class Branching(nn.Module):
        def forward(self, x):
            return x * 2 if x.shape[1] > 4 else x

    model = plait.parallelize(Branching(), torch.ones(2, 8), variable={"x": {1: "n"}}, backend="cpu", check=False)
    assert_close(model(torch.ones(1, 5)), torch.full((1, 5), 2.0))
    with pytest.raises(plait.InputError, match=r"x.shape\[1\] > 4"):
        model(torch.ones(1, 4))
    with pytest.warns(UserWarning, match=r"only for inputs with x.shape\[1\] > 4"):
        plait.capture(Branching(), torch.ones(2, 8), tmp_path, variable={"x": {1: "n"}}, check=False)


def test_weights_from_a_file_for_a_module_on_the_meta_device(tmp_path):
    save_file((real := Net()).state_dict(), tmp_path / "weights.safetensors")
    with torch.device("meta"):
        module = Net()
    with pytest.raises(plait.CaptureError, match="needs weights"):
        parallel(module)
    with pytest.warns(UserWarning, match="keep the module's values.*other.weight"):
        model = parallel(module, weights=tmp_path / "weights.safetensors", auto=True, devices=2)
    x, y = batch()
    assert_close(model.fit(x, y), step(SGD(real.parameters(), lr=0.1), real.fit(x, y)), **CLOSE)
    assert_close(model.state_dict()["head.weight"], real.head.weight.detach(), **CLOSE)


def test_mistakes_are_exceptions_that_change_nothing():
    module, (x, y) = Net(), batch()
    for error, options, message in [
        (TypeError, {"microbatch": 2}, "did you mean 'microbatches'"),
        (TypeError, {"dp": "2"}, "dp cannot be '2'"),
        (plait.InputError, {"matmuls": "mine"}, "expected one of 'fastest'"),
        (plait.InputError, {"auto": True, "devices": 2, "dp": 2}, "dp cannot go with it"),
        (plait.InputError, {"strategy": {"plait": 1, "place": [{"layers": ["haed"], "devices": [0]}]}}, "haed"),
        (plait.CaptureError, {"entries": {"train": ("fit", (x, y))}}, "cannot be named 'train'"),
        (plait.CaptureError, {"variable": {"x": {2: "n"}}}, "axis 2 of 'x'"),
    ]:
        with pytest.raises(error, match=message):
            parallel(module, **options)
    model = parallel(module, optimizer := SGD(module.parameters(), lr=0.1))
    for inputs, message in [
        (batch(7), "7"),
        ((x, y + 3), "expects 0 to 2"),
        ((x, y.float()), "float32"),
        ((x[0], y), "2 axes"),
    ]:
        with pytest.raises(plait.InputError, match=message):
            model.fit(*inputs)
    optimizer.param_groups[0]["lr"] = -1
    with pytest.raises(plait.InputError, match="learning rate is -1"):
        model.fit(x, y)
    module.head.bias.requires_grad_(False)
    with pytest.raises(plait.InputError, match="requires_grad has changed"):
        model.fit(x, y)
    assert_same_weights(model, module)
    assert "&lt;!doctype html" in model._repr_html_().lower()
    model.close()
    with pytest.raises(plait.InputError, match="closed"):
        model.state_dict()


def test_ctrl_c_gets_through_while_the_devices_work(tmp_path):
    """Reading a pipe that nobody writes to stands for a call that takes long. Python runs meanwhile."""
    os.mkfifo(pipe := tmp_path / "strategy.json")

    def interrupt():
        while not any(thread.name.startswith("plait") for thread in set(threading.enumerate()) - before):
            time.sleep(0.01)
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in a shell's background starts by ignoring it.
    before = set(threading.enumerate())
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        parallel(Net(), strategy=pipe)
    pipe.write_text("{}")


def test_ctrl_c_during_a_brief_call_lets_it_end(monkeypatch):
    model = parallel(module := Net(), SGD(module.parameters(), lr=0.1))
    monkeypatch.setattr("plait.devices.BRIEF_SECONDS", 60)
    model.fit(*batch())
    send = plait.parameter_groups.ParameterGroups.send

    def interrupted(*arguments):
        assert threading.current_thread() is threading.main_thread()
        signal.raise_signal(signal.SIGINT)
        send(*arguments)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(plait.parameter_groups.ParameterGroups, "send", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*batch())
    assert model.step == 2 and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def require_gpu():
    if not torch.cuda.is_available():
        assert not os.environ.get("PLAIT_REQUIRE_GPU")
        pytest.skip("needs a GPU")


def test_gpu_tensors_join_the_current_stream():
    require_gpu()
    twin = copy.deepcopy(module := Net().cuda())
    optimizer, (x, y) = SGD(twin.parameters(), lr=0.1), batch()
    model = parallel(
        module, entries={"fit": ("fit", (x, y)), "forward": ("forward", x)}, backend="cuda", dp=2, share_gpus=True
    )
    for stream in (torch.cuda.current_stream(), torch.cuda.Stream()):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(5):
                x, y = (part.cuda() for part in batch())
                torch.cuda._sleep(20_000_000)  # The input below is written late.
                x = x * 2
                got = model(x) + model.fit(x, y)
                assert_close(got, twin(x).detach() + step(optimizer, twin.fit(x, y)), **CLOSE)
    assert_same_weights(model, twin.cpu())


def test_gpu_token_ids_are_checked_on_the_gpu():
    require_gpu()
    module, ids = torch.nn.Embedding(5, 3), torch.tensor([[0, 4], [2, 1]], device="cuda")
    model = plait.parallelize(module, ids, backend="cuda")
    assert_close(model(ids).cpu(), module(ids.cpu()).detach())
    model(ids + 1)
    with pytest.raises(plait.InputError, match="outside 0 to 4"):
        model.close()
