"""The manual's commands run, its links lead somewhere, and it names every option."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import PLAIT, ROOT, RUN_OPTIONS, TIMEOUT_SECONDS, plait

PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for pattern in ("README.md", "docs/*.md", "docs/*/README.md", "examples/**/*.md")
    for path in sorted(ROOT.glob(pattern))
}
# A page whose commands need nothing but the checkout opts in with this line.
TESTED = "<!-- The sh blocks of this page are run by tests/cli/test_docs.py. -->"


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if TESTED in text])
def test_commands(page: str) -> None:
    for name in ("examples", "LICENSE"):
        Path(name).symlink_to(ROOT / name)
    blocks = re.findall(r"^```sh\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)
    assert blocks
    wrapper = (
        f'plait() {{ case $1 in train|run|check|bench) set -- "$@" {" ".join(RUN_OPTIONS)};; esac; "$PLAIT" "$@"; }}\n'
    )
    done = subprocess.run(
        ["bash", "-exc", wrapper + "".join(blocks)],
        env=os.environ | {"PLAIT": str(PLAIT)},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.mark.parametrize("page", PAGES)
def test_links(page: str) -> None:
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page], flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], path


def test_the_readme_lists_every_page() -> None:
    assert [page for page in PAGES if page.startswith("docs/") and f"({page})" not in PAGES["README.md"]] == []


def test_every_option_is_documented() -> None:
    for name in re.findall(r"^  ([a-z]+)  ", plait("--help").partition("Commands:")[2], re.MULTILINE):
        options = set(re.findall(r"--[a-z][a-z0-9-]*", plait(name, "--help")))
        assert options <= set(re.findall(r"--[a-z][a-z0-9-]*", PAGES["docs/command-line.md"])), name
