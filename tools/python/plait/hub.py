"""Lets `plait import` and `plait export` take a Hugging Face model by its name. The program itself reads folders."""

import importlib.util
import re
import sys
from pathlib import Path

# The options whose value is a model's folder. "" stands for the positional argument.
FOLDER_OPTIONS = {"import": ("", "--adapter"), "export": ("--like",)}
NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def folder_of(word: str) -> str:
    """`word` itself, unless it has the form OWNER/NAME and there is nothing here called OWNER."""
    if not NAME.fullmatch(word) or Path(word).parent.exists() or not importlib.util.find_spec("huggingface_hub"):
        return word
    import huggingface_hub

    try:
        folder: str = huggingface_hub.snapshot_download(
            word,
            allow_patterns=["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model"],
            ignore_patterns=["*/*", "consolidated*"],
        )
    except (OSError, ValueError) as error:
        print(f"error: {word!r} is no folder, and cannot be downloaded: {error}", file=sys.stderr)
        sys.exit(2)
    if not any(Path(folder).glob("*.safetensors")):
        print(f"warning: {word!r} has no weights in safetensors, and no others were downloaded", file=sys.stderr)
    return folder


def with_folders(arguments: list[str]) -> list[str]:
    """A command line in which the models that were given by name are downloaded, and replaced by their folders."""
    options = FOLDER_OPTIONS.get(arguments[0], ()) if arguments else ()
    result, pending = arguments[:1], ""
    for word in arguments[1:]:
        if word.startswith("-"):
            option, equals, value = word.partition("=")
            result.append(option + equals + (folder_of(value) if option in options else value))
            pending = "" if equals else option
        else:
            result.append(folder_of(word) if pending in options else word)
            pending = ""
    return result
