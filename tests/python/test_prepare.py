"""`plait prepare`: what its shards hold, what it reports, and what it refuses."""

import gzip
import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import tokenizers
import torch
import transformers
from command import HYBRID, plait
from plait.prepare.main import main
from plait.prepare.packing import pack
from safetensors.numpy import load_file

CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "High tide?"},
    {"role": "assistant", "content": "At six."},
    {"role": "user", "content": "At six."},
    {"role": "assistant", "content": "Ja, früh."},
]


@pytest.fixture(autouse=True)
def tokenizer(tmp_path, monkeypatch):
    """One token a byte, and `<s>` before a text, in the folder `model`."""
    monkeypatch.chdir(tmp_path)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(["<s>", "</s>", "<|start|>", "<|end|>"])
    core.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 256)])
    made = transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
    made.chat_template = CHATML
    made.save_pretrained("model")
    return made


def prepare(records, *flags, file="in.jsonl"):
    if records is not None:
        Path(file).write_text("".join(json.dumps(record) + "\n" for record in records))
    return main([file, "--tokenizer", "model", "-o", "out", *map(str, flags)])


def tensors():
    shards = [load_file(path) for path in sorted(Path("out").glob("*.safetensors"))]
    return {name: np.concatenate([shard[name] for shard in shards]).astype(np.int64) for name in shards[0]}


def documents(tokenizer):
    """Each document's text and learned text, without the padding."""
    data, found = tensors(), []
    for ids, labels, positions in zip(data["input_ids"], data["labels"], data["position_ids"], strict=True):
        for part in np.split(np.arange(len(ids)), np.flatnonzero(positions == 0)[1:]):
            assert list(positions[part]) == list(range(len(part)))
            assert all(labels[i] in (-100, ids[i + 1]) for i in part[:-1])
            assert labels[part[-1]] == -100 or len(part) == len(ids)
            if learned := [label for label in labels[part] if label != -100]:
                found.append((tokenizer.decode(ids[part]), tokenizer.decode(learned)))
    return found


def findings():
    return json.loads(Path("out/report.json").read_text())["findings"]


def test_the_three_kinds_of_record_share_a_row(tokenizer, capsys):
    records = [{"text": "Fog.", "id": 7}, {"prompt": "2+2=", "completion": "4"}, {"messages": CHAT}]
    assert prepare(records, "--length", 128, "--show", 2) == 0
    assert documents(tokenizer) == [
        ("<s>Fog.</s>", "Fog.</s>"),
        ("<s>2+2=4</s>", "4</s>"),
        (tokenizer.apply_chat_template(CHAT, tokenize=False), "At six.<|end|>Ja, früh.<|end|>"),
    ]
    assert {name: x.shape for name, x in tensors().items()} == dict.fromkeys(
        ["input_ids", "labels", "position_ids"], (1, 128)
    )
    said = capsys.readouterr().out
    assert "context  '<s>2+2='\nlearned  '4</s>'" in said
    assert "fields that were not read: 'id'" in said


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": CHAT[:4], "completion": CHAT[4:]},
        {"messages": [*CHAT[:2], CHAT[2] | {"weight": 0}, *CHAT[3:]], "prompt": "High tide?"},
        {"messages": [CHAT[2], CHAT[3], {"role": "assistant", "content": [{"type": "text", "text": "Ja, früh."}]}]},
        {"conversations": [{"from": "human", "value": "At six."}, {"from": "gpt", "value": "Ja, früh."}]},
    ],
)
def test_other_forms_of_chats(tokenizer, record):
    assert prepare([record]) == 0
    assert [learned for _, learned in documents(tokenizer)] == ["Ja, früh.<|end|>"]


TEMPLATES = {
    "marks its answers": (
        "{% for m in messages %}[{% if m.role == 'assistant' %}{% generation %}{{ m.content }}]{% endgeneration %}"
        "{% else %}{{ m.content }}]{% endif %}{% endfor %}",
        ["At six.]Ja, früh.]"],
    ),
    "closes the chat": (
        CHATML + "{% if not add_generation_prompt %}{{ eos_token }}{% endif %}",
        ["At six.<|end|>Ja, früh.<|end|>\n</s>"],
    ),
    "reasons in the last answer alone": (
        CHATML.replace("{{ m.content", "{{ '<think/>' if loop.last and m.role == 'assistant' }}{{ m.content"),
        ["<think/>At six.<|end|>", "<think/>Ja, früh.<|end|>"],
    ),
    "ends the last answer with another token": (
        CHATML.replace("<|end|>", "{{ eos_token if loop.last and m.role == 'assistant' else '<|end|>' }}"),
        ["At six.</s>", "Ja, früh.</s>"],
    ),
    "always opens the next answer": (
        CHATML.replace("<|end|>", "</s>").replace("add_generation_prompt", "true"),
        ["At six.</s>Ja, früh.</s>"],
    ),
    "opens more in its prompt": (
        CHATML + "{{ 'At last:' if add_generation_prompt }}",
        ["At six.<|end|>Ja, früh.<|end|>"],
    ),
    "ends turns with blank lines": (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}"
        "{{ 'assistant:' if add_generation_prompt }}",
        [" At six.\n\n Ja, früh.\n\n"],
    ),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_that(tokenizer, name):
    template, learned = TEMPLATES[name]
    Path("chat.jinja").write_text(template)
    assert prepare([{"messages": CHAT}], "--chat-template", "chat.jinja") == 0
    assert [text for _, text in documents(tokenizer)] == learned


def test_a_template_that_loses_answers_or_their_ends_is_named(capsys):
    Path("parts.jinja").write_text(CHATML.replace("m.content", "m.content[0].text"))
    assert prepare([{"messages": CHAT}], "--chat-template", "parts.jinja") == 2
    assert "leaves out the content of message 5" in capsys.readouterr().err
    Path("open.jinja").write_text(CHATML.replace("<|end|>\n", ""))
    assert prepare(None, "--chat-template", "open.jinja") == 0
    assert list(findings()) == ["unended"]


def test_a_named_field_is_read_before_the_usual_ones(tokenizer):
    assert prepare([{"body": "Ebb", "messages": CHAT}], "--field", "text=body") == 0
    assert documents(tokenizer) == [("<s>Ebb</s>", "Ebb</s>")]


def test_long_text_is_split_and_loses_no_label(tokenizer):
    texts = ["".join(random.Random(n).choices("abcdefgh", k=n)) for n in (14, 15, 16, 40)]
    assert prepare([{"text": text} for text in texts], "--length", 16) == 0
    parts = [text[i : i + 16] for text in (text + "$" for text in texts) for i in range(0, len(text), 16)]
    assert sorted(learned.replace("</s>", "$") for _, learned in documents(tokenizer)) == sorted(parts)
    assert (findings()["split"]["count"], findings()["split"]["lost_labels"]) == (3, 0)


def test_what_is_cut_is_reported(tokenizer, capsys):
    records = [
        {"prompt": "abc", "completion": "0123456789"},
        {"prompt": "far too long", "completion": "x"},
        {"text": ""},
    ]
    assert prepare(records, "--length", 8) == 0
    assert documents(tokenizer) == [("<s>abc0123", "01234")]
    assert findings() == {
        "truncated": {"count": 1, "lost_tokens": 7, "lost_labels": 6, "examples": ["in.jsonl:1"]},
        "dropped": {"count": 1, "lost_tokens": 15, "lost_labels": 2, "examples": ["in.jsonl:2"]},
        "empty": {"count": 1, "lost_tokens": 0, "lost_labels": 0, "examples": ["in.jsonl:3"]},
    }
    assert "1 truncated to one row, which loses 7 tokens and 6 labels: in.jsonl:1" in capsys.readouterr().out
    assert prepare(records, "--length", 8, "--overlong", "drop", "--overwrite") == 2
    assert documents(tokenizer) == [("<s>abc0123", "01234")]


def test_packing_wastes_little():
    rng = random.Random(0)
    lengths = [min(1024, int(rng.lognormvariate(5, 1)) + 1) for _ in range(5000)]
    rows = pack(lengths, 1024)
    assert sorted(i for row in rows for i in row) == list(range(5000))
    assert max(sum(lengths[i] for i in row) for row in rows) == 1024
    assert len(rows) <= 1.002 * sum(lengths) / 1024 + 1


def test_unpacked_rows_with_labels_for_a_model_that_shifts_them(tokenizer):
    assert prepare([{"prompt": "a", "completion": "b"}] * 2, "--length", 6, "--no-pack", "--token-labels", "same") == 0
    a, b = tokenizer.convert_tokens_to_ids(["a", "b"])
    assert {name: x.tolist() for name, x in tensors().items()} == {
        "input_ids": [[256, a, b, 257, 257, 257]] * 2,
        "labels": [[-100, -100, b, 257, -100, -100]] * 2,
    }


def test_a_folder_of_parquet_and_compressed_lines_gives_several_shards(tokenizer, capsys):
    Path("files").mkdir()
    rows = [{"text": None, "messages": CHAT[1:3]}, {"text": "Ebb", "messages": None}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "files/a.parquet")
    Path("files/b.jsonl.gz").write_bytes(gzip.compress(b'\xef\xbb\xbf{"text": "Flood"}\r\n\r\n{"text": "Slack"}'))
    for name in ("README.md", "c.json"):
        Path("files", name).write_text('{"text": "Neap"}')
    assert prepare(None, "--shard-tokens", 10, file="files") == 0
    assert "files: warning: not read: 'c.json'\n" in capsys.readouterr().err
    assert [learned for _, learned in documents(tokenizer)] == ["At six.<|end|>", "Ebb</s>", "Flood</s>", "Slack</s>"]
    assert sorted(path.name for path in Path("out").iterdir())[-1] == "shard-00002-of-00003.safetensors"


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (b'{"text": "cut', "column 10"),
        (b'{"text": "\xe9"}', "byte 11 is not UTF-8"),
        (b'{"text": "\\ud83d"}', "surrogate"),
        (b'["text"]', "one JSON object"),
        (b'{"text": 3}', "expected a string"),
        (b'{"content": "x"}', "found 'content'"),
        (b'{"completion": "x"}', "the field 'prompt'"),
        (b'{"messages": [{"role": "Assistant", "content": "x"}]}', "the role of message 1"),
        (b'{"messages": [{"role": "user", "content": "x"}]}', "no answer"),
        (b'{"messages": [{"role": "user", "content": [{"type": "image"}]}]}', "not of the type 'text'"),
        (json.dumps({"messages": CHAT, "tools": [{"name": "tide"}]}).encode(), "leave out 'tools'"),
    ],
)
def test_a_bad_record_is_named(capsys, line, complaint):
    Path("in.jsonl").write_bytes(b'{"text": "fine"}\n\n' + line + b"\n")
    assert prepare(None) == 2
    said = capsys.readouterr().err
    assert "in.jsonl:3: " in said
    assert complaint in said
    assert sorted(path.name for path in Path().iterdir()) == ["in.jsonl", "model"]
    assert prepare(None, "--skip-bad") == 0
    assert findings()["bad"]["count"] == 1


def test_nothing_is_replaced_unasked(tokenizer, capsys):
    assert prepare([{"text": "old"}] * 3, "--shard-tokens", 1) == 0
    assert prepare([{"text": "new"}]) == 2
    Path("out/notes.txt").write_text("mine")
    assert prepare(None, "--overwrite") == 2
    assert "'notes.txt'" in capsys.readouterr().err
    Path("out/notes.txt").unlink()
    assert prepare(None, "--overwrite") == 0
    assert documents(tokenizer) == [("<s>new</s>", "new</s>")]


def test_a_step_on_packed_shards_is_that_on_the_documents_apart(tokenizer):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=260, max_position_embeddings=32, initializer_range=0.3, **sizes)
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained("model")
    pairs = [("tide" * (i % 3 + 1), "0123456789"[: i + 1]) for i in range(9)]
    assert prepare([{"prompt": prompt, "completion": answer} for prompt, answer in pairs], "--shard-tokens", 90) == 0
    assert len(tensors()["labels"]) < 8
    assert len(list(Path("out").glob("shard-*"))) == 2
    count = sum(len(answer) + 1 for _, answer in pairs)
    loss = 0
    for prompt, answer in pairs:
        ids = tokenizer(prompt + answer + "</s>", return_tensors="pt")["input_ids"]
        labels = ids.masked_fill(torch.arange(ids.shape[1]) <= len(prompt), -100)
        loss += model(ids, labels=labels).loss * (len(answer) + 1) / count
    loss.backward()
    norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()])
    plait("import", "model", "-o", "imported")
    imported = ["imported/model.json", "--weights", "imported/weights.safetensors", "--backend", "cpu"]
    plait("train", *imported, "--data", "out", "--log", "log", *HYBRID)
    step = json.loads(Path("log").read_text())
    assert (step["loss"], step["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-5)


def test_the_command_takes_its_length_from_the_model():
    transformers.LlamaConfig(max_position_embeddings=24).save_pretrained("model")
    words = [sys.executable, "-m", "plait", "prepare", "/dev/stdin", "--tokenizer", "model", "-o", "out"]
    subprocess.run(words, input=b'{"text": "through a pipe"}', check=True)
    assert tensors()["input_ids"].shape == (1, 24)
