"""The benchmark's models in PyTorch, written as a user who cares about speed would write them.

Each takes the sizes of its workload, and gives its weights under Plait's names.
"""

# Linting runs without PyTorch, whose classes are then unknown.
# mypy: allow-subclassing-any

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from workloads import LORA_SCALE, RMS_EPSILON, ROPE_THETA, Sizes


class Model(nn.Module):
    """`forward` takes a batch's tensors in the order of `random_batch`, and returns the loss."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes

    def random_batch(self, rows: int) -> dict[str, Tensor]:
        shape = (rows, self.sizes["seq"])
        return {
            "tokens": torch.randint(self.sizes["vocab"], shape),
            "labels": torch.randint(self.sizes["vocab"], shape),
        }

    def plait_weights(self) -> dict[str, Tensor]:
        return dict(self.state_dict())

    def compiled(self) -> Callable[..., Tensor]:
        loss: Callable[..., Tensor] = torch.compile(self)
        return loss


def embedding(rows: int, width: int) -> nn.Embedding:
    table = nn.Embedding(rows, width)
    nn.init.normal_(table.weight, std=0.02)
    return table


def token_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def attend(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    """Operands are [batch, position, head, head size]."""
    q, k, v = (t.transpose(1, 2) for t in (q, k, v))
    out = F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])
    return out.transpose(1, 2).flatten(2)


class Mlp(Model):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.fc1 = nn.Linear(784, sizes["width"])
        self.fc2 = nn.Linear(sizes["width"], 10)

    def random_batch(self, rows: int) -> dict[str, Tensor]:
        return {"pixels": torch.randn(rows, 784), "label": torch.randint(10, (rows,))}

    def forward(self, pixels: Tensor, label: Tensor) -> Tensor:
        return F.cross_entropy(self.fc2(F.relu(self.fc1(pixels))), label)


class Block(nn.Module):
    """GPT-2's causal block, which normalises first, or the encoder's, which normalises last."""

    def __init__(self, sizes: Sizes, causal: bool) -> None:
        super().__init__()
        width = sizes["width"]
        self.heads, self.causal = sizes["heads"], causal
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def attention(self, x: Tensor) -> Tensor:
        q, k, v = (t.unflatten(-1, (self.heads, -1)) for t in self.qkv(x).chunk(3, -1))
        return self.proj(attend(q, k, v, self.causal))

    def forward(self, x: Tensor) -> Tensor:
        if self.causal:
            x = x + self.attention(self.ln_1(x))
            return x + self.down(F.gelu(self.up(self.ln_2(x)), approximate="tanh"))
        x = self.ln_1(x + self.attention(x))
        return self.ln_2(x + self.down(F.gelu(self.up(x))))


class Transformer(Model):
    def __init__(self, sizes: Sizes, vocab: int, causal: bool) -> None:
        super().__init__(sizes)
        self.wte, self.wpe = embedding(vocab, sizes["width"]), embedding(sizes["seq"], sizes["width"])
        self.h = nn.Sequential(*(Block(sizes, causal) for _ in range(sizes["depth"])))
        self.ln_f = nn.LayerNorm(sizes["width"])

    def features(self, tokens: Tensor) -> Tensor:
        return self.ln_f(self.h(self.wte(tokens) + self.wpe.weight))


class Gpt2(Transformer):
    """The vocabulary is padded to a multiple of 64 with rows of zeros. They move the loss by about 0.01%."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes, -(-sizes["vocab"] // 64) * 64, causal=True)
        self.wte.weight.data[sizes["vocab"] :] = 0

    def plait_weights(self) -> dict[str, Tensor]:
        return super().plait_weights() | {"wte.weight": self.wte.weight.data[: self.sizes["vocab"]]}

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        return token_loss(F.linear(self.features(tokens), self.wte.weight), labels)


class Encoder(Transformer):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes, sizes["vocab"], causal=False)
        self.logits = nn.Linear(sizes["width"], 2)

    def random_batch(self, rows: int) -> dict[str, Tensor]:
        return super().random_batch(rows) | {"labels": torch.randint(2, (rows, self.sizes["seq"]))}

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        return token_loss(self.logits(self.features(tokens)), labels)


def matrices(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(shape))


class Projections(nn.Module):
    """Linear layers of one input, packed into one matmul. With the size `rank`, each has an adapter."""

    def __init__(self, sizes: Sizes, features: int, **widths: int) -> None:
        super().__init__()
        self.names, self.widths, self.rank = list(widths), list(widths.values()), sizes.get("rank", 0)
        self.weight = matrices(sum(self.widths), features)
        if self.rank:
            self.lora_a = matrices(self.rank * len(widths), features)
            self.lora_b = nn.ParameterList(matrices(width, self.rank) for width in self.widths)

    def plait_weights(self) -> dict[str, Tensor]:
        kinds = {"weight": self.weight.split(self.widths)}
        if self.rank:
            kinds |= {"lora_A.weight": self.lora_a.split(self.rank), "lora_B.weight": list(self.lora_b)}
        return {f"{name}.{kind}": parts[i] for kind, parts in kinds.items() for i, name in enumerate(self.names)}

    def forward(self, x: Tensor) -> list[Tensor]:
        results = list(F.linear(x, self.weight).split(self.widths, -1))
        if self.rank:
            for i, thin in enumerate(F.linear(x, self.lora_a).split(self.rank, -1)):
                results[i] = results[i] + LORA_SCALE * F.linear(thin, self.lora_b[i])
        return results


class SwiGlu(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.gate_up = Projections(sizes, sizes["width"], gate_proj=sizes["hidden"], up_proj=sizes["hidden"])
        self.down = Projections(sizes, sizes["hidden"], down_proj=sizes["width"])

    def plait_weights(self) -> dict[str, Tensor]:
        return self.gate_up.plait_weights() | self.down.plait_weights()

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x)
        return self.down(F.silu(gate) * up)[0]


class TakeRows(torch.autograd.Function):
    """`x[rows]`. Given the places to which each row of x goes, the gradient gathers too, and needs no atomic sums."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor, places: Tensor) -> Tensor:
        ctx.save_for_backward(places)
        return x[rows]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (places,) = ctx.saved_tensors
        return gradient[places].sum(1), None, None


class MixtureOfExperts(nn.Module):
    """Mixtral's. The tokens are sorted by expert for grouped matmuls, so none is dropped and the host never waits."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        count, width, hidden, self.top_k = (sizes[key] for key in ("experts", "width", "hidden", "top_k"))
        self.router = matrices(count, width)
        self.gate_up, self.down = matrices(count, 2 * hidden, width), matrices(count, width, hidden)

    def plait_weights(self) -> dict[str, Tensor]:
        return {"gate.weight": self.router, "experts.gate_up_proj": self.gate_up, "experts.down_proj": self.down}

    def forward(self, x: Tensor) -> Tensor:
        # Autocast does not know the grouped matmul.
        dtype = torch.bfloat16 if torch.is_autocast_enabled(x.device.type) else x.dtype
        tokens = x.flatten(0, 1).to(dtype)
        shares, choices = F.linear(tokens, self.router).float().softmax(-1).topk(self.top_k)
        sorted_choices, order = choices.flatten().sort(stable=True)
        places = order.argsort()
        experts = torch.arange(self.router.shape[0], device=x.device)
        ends = torch.searchsorted(sorted_choices, experts, right=True).int()

        rows = TakeRows.apply(tokens, order // self.top_k, places.view(-1, self.top_k))
        gate, up = torch._grouped_mm(rows, self.gate_up.to(dtype).mT, ends).chunk(2, -1)
        rows = torch._grouped_mm(F.silu(gate) * up, self.down.to(dtype).mT, ends)
        answers = TakeRows.apply(rows, places, order[:, None]).unflatten(0, (-1, self.top_k))
        return (answers * (shares / shares.sum(-1, keepdim=True))[..., None]).sum(1).view_as(x)


class LlamaBlock(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width, self.head = sizes["width"], sizes["head"]
        queries, keys = sizes["heads"] * self.head, sizes["kv_heads"] * self.head
        self.norm_1, self.norm_2 = nn.RMSNorm(width, RMS_EPSILON), nn.RMSNorm(width, RMS_EPSILON)
        self.qkv = Projections(sizes, width, q_proj=queries, k_proj=keys, v_proj=keys)
        self.proj = Projections(sizes, queries, o_proj=width)
        self.mlp = MixtureOfExperts(sizes) if "experts" in sizes else SwiGlu(sizes)

    def plait_weights(self) -> dict[str, Tensor]:
        return (
            {"input_layernorm.weight": self.norm_1.weight, "post_attention_layernorm.weight": self.norm_2.weight}
            | under("self_attn", self.qkv.plait_weights() | self.proj.plait_weights())
            | under("mlp", self.mlp.plait_weights())
        )

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def turn(heads: Tensor) -> Tensor:
            low, high = heads.chunk(2, -1)
            return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(heads.dtype)

        q, k, v = (t.unflatten(-1, (-1, self.head)) for t in self.qkv(self.norm_1(x)))
        x = x + self.proj(attend(turn(q), turn(k), v, causal=True))[0]
        return x + self.mlp(self.norm_2(x))


def under(path: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{path}.{name}": tensor for name, tensor in weights.items()}


class Llama(Model):
    """With the size `experts` it is a Mixtral, and with `rank` only its adapters train."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.embed = embedding(sizes["vocab"], sizes["width"])
        self.h = nn.ModuleList(LlamaBlock(sizes) for _ in range(sizes["depth"]))
        self.norm = nn.RMSNorm(sizes["width"], RMS_EPSILON)
        half = sizes["head"] // 2
        frequencies = ROPE_THETA ** (-torch.arange(half, dtype=torch.float64) / half)
        angles = torch.arange(sizes["seq"])[:, None, None] * frequencies
        self.cos = nn.Buffer(angles.cos().float(), persistent=False)
        self.sin = nn.Buffer(angles.sin().float(), persistent=False)
        for name, parameter in self.named_parameters():
            parameter.requires_grad_("rank" not in sizes or "lora_" in name)

    def random_batch(self, rows: int) -> dict[str, Tensor]:
        return dict(zip(("input_ids", "labels"), super().random_batch(rows).values(), strict=True))

    def plait_weights(self) -> dict[str, Tensor]:
        weights = {"embed_tokens.weight": self.embed.weight, "norm.weight": self.norm.weight}
        for i, block in enumerate(self.h):
            weights |= under(f"layers.{i}", block.plait_weights())
        return under("model", weights)

    def compiled(self) -> Callable[..., Tensor]:
        if "rank" not in self.sizes:
            return super().compiled()
        # As one graph, the model with adapters takes minutes to compile.
        for block in self.h:
            block.compile()
        loss = torch.compile(self.loss)
        return lambda input_ids, labels: loss(self.features(input_ids), labels)

    def features(self, input_ids: Tensor) -> Tensor:
        x = self.embed(input_ids)
        for block in self.h:
            x = block(x, self.cos, self.sin)
        return x

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        return token_loss(F.linear(self.norm(features), self.embed.weight), labels)

    def forward(self, input_ids: Tensor, labels: Tensor) -> Tensor:
        return self.loss(self.features(input_ids), labels)


class ImageClassifier(Model):
    """A model of timm."""

    def __init__(self, sizes: Sizes, name: str, **settings: int) -> None:
        import timm  # Only these workloads need it.

        super().__init__(sizes)
        self.body = timm.create_model(name, num_classes=sizes["classes"], **settings)

    def random_batch(self, rows: int) -> dict[str, Tensor]:
        side = self.sizes["image"]
        return {"pixels": torch.randn(rows, 3, side, side), "labels": torch.randint(self.sizes["classes"], (rows,))}

    def forward(self, pixels: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.body(pixels), labels)


MODELS: dict[str, Callable[[Sizes], Model]] = {
    "mlp": Mlp,
    "gpt2": Gpt2,
    "encoder": Encoder,
    "llama": Llama,
    "vit": lambda sizes: ImageClassifier(sizes, "vit_base_patch16_224", img_size=sizes["image"], depth=sizes["depth"]),
    "resnet50": lambda sizes: ImageClassifier(sizes, "resnet50"),
}
