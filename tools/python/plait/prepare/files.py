"""Reads JSON Lines and Parquet record by record, in bounded memory."""

import codecs
import io
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from .errors import BadInput, BadRecord

_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
_DATA_FILE = re.compile(r"[^.].*\.(parquet|(jsonl|ndjson)(\.gz|\.zst|\.bz2)?|json\.(gz|zst|bz2))")
# What lies beside a data set and describes it.
_NOTE_FILE = re.compile(r"[._].*|.*\.(md|py|ya?ml|log)|LICENSE.*|dataset_infos?\.json")
_MAX_LISTED = 5
_PARQUET_BATCH_ROWS = 1024


@dataclass(frozen=True)
class RawRecord:
    place: str  # "chats.jsonl:12" or "chats.parquet: row 12", counted from 1
    content: bytes | dict[str, Any]  # A line that is not yet parsed, or a row.

    def fields(self) -> dict[str, Any]:
        if isinstance(self.content, dict):
            return self.content
        try:
            value = json.loads(self.content.decode())
        except UnicodeDecodeError as error:
            raise BadRecord(f"byte {error.start + 1} is not UTF-8") from None
        except json.JSONDecodeError as error:
            raise BadRecord(f"expected one JSON object a line; column {error.pos + 1}: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise BadRecord(f"the JSON cannot be read: {error}") from None
        if not isinstance(value, dict):
            raise BadRecord("expected one JSON object a line, found another JSON value")
        return value


def list_files(paths: Sequence[Path]) -> list[Path]:
    """`paths`, with each folder replaced by its data files in the order of their names."""
    files = []
    for path in paths:
        found = sorted(file for file in path.iterdir() if _DATA_FILE.fullmatch(file.name)) if path.is_dir() else [path]
        if not found:
            raise BadInput(f"{path}: the folder has no .jsonl or .parquet files")
        if not path.exists():
            raise BadInput(f"{path}: there is no such file")
        splits = {word for file in found for word in re.split("[^a-z]+", file.name.lower())}
        if path.is_dir() and "train" in splits and splits & {"val", "valid", "validation", "eval", "dev", "test"}:
            raise BadInput(f"{path}: the folder has both training and held-out files; name those that are meant")
        others = sorted(set(path.iterdir()) - set(found)) if path.is_dir() else []
        if names := [other.name for other in others if not _NOTE_FILE.fullmatch(other.name)]:
            more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
            print(f"{path}: warning: not read: {', '.join(map(repr, names[:_MAX_LISTED]))}{more}", file=sys.stderr)
        files += found
    return files


def read_records(path: Path, advance: Callable[[float], object]) -> Iterator[RawRecord]:
    """Tells `advance` of each further number of the file's bytes that has been read."""
    try:
        with path.open("rb") as file:
            parquet = file.peek(4).startswith(b"PAR1")
            yield from (_read_parquet if parquet else _read_lines)(path, file, advance)
    except (OSError, pyarrow.ArrowException) as error:
        raise BadInput(f"{path}: cannot read: {error}") from None


def _read_lines(path: Path, file: io.BufferedReader, advance: Callable[[float], object]) -> Iterator[RawRecord]:
    codec = _CODECS.get(path.suffix)
    lines = io.BufferedReader(pyarrow.CompressedInputStream(file, codec)) if codec else file
    done = 0
    for number, line in enumerate(lines, 1):
        count = file.tell() - done if codec else len(line)
        advance(count)
        done += count
        if text := line.removeprefix(codecs.BOM_UTF8).rstrip():
            yield RawRecord(f"{path}:{number}", text)


def _read_parquet(path: Path, file: io.BufferedReader, advance: Callable[[float], object]) -> Iterator[RawRecord]:
    table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    bytes_a_row = path.stat().st_size / max(table.metadata.num_rows, 1)
    rows = (row for batch in table.iter_batches(_PARQUET_BATCH_ROWS) for row in batch.to_pylist())
    for number, row in enumerate(rows, 1):
        advance(bytes_a_row)
        yield RawRecord(f"{path}: row {number}", _without_nulls(row))


def _without_nulls(value: Any) -> Any:
    """Parquet gives every struct of a column the same fields, and fills those that one lacked with nulls."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
