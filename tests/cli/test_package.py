"""The installed tree, moved elsewhere, serves the command and applications."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import DIGITS, EXAMPLES, PLAIT, ROOT, read_log

BUILD = PLAIT.parents[1]
CACHE = dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
MEBIBYTE = 2**20

pytestmark = pytest.mark.skipif(bool(CACHE["PLAIT_SANITIZE"]), reason="applications are built without sanitizers")


def output(*words: object, **environment: str) -> str:
    done = subprocess.run(
        list(map(str, words)), env=os.environ | environment, capture_output=True, text=True, timeout=600, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def private_exports(library: Path) -> list[str]:
    symbols = output("nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", library).splitlines()
    return [name for name in symbols if not re.match(r"(.* for )?plait::(hub::)?(?![a-z]+::)", name)]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("package")
    output("cmake", "--install", BUILD, "--prefix", folder / "installed", "--strip")
    return (folder / "installed").rename(folder / "moved")


def test_the_examples_build_with_find_package(prefix: Path) -> None:
    output("cmake", "-S", EXAMPLES / "embedding", "-B", "app", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", "app")
    plait = prefix / "bin/plait"
    output(plait, "compile", DIGITS / "model.json", "--strategy", DIGITS / "strategy.json", "-o", "plan")
    output(plait, "train", "plan", "--backend", "cpu", "--data", DIGITS / "train.csv", "--epochs", 3, "--save", "saved")
    assert output("app/predict", "plan", "saved").startswith("digit 7 ")

    folder = EXAMPLES / "generator-critic"
    alternate = ["app/alternate", folder / "model.json", folder / "strategy.json", DIGITS / "train.csv", "turns"]
    losses = [float(loss) for loss in re.findall(r"generator (\S+)", output(*alternate))]
    assert len(losses) == 3 and losses[2] < losses[0]
    assert output(*alternate) == ""


def test_a_program_of_version_1_builds_with_pkg_config(prefix: Path) -> None:
    v1 = ROOT / "tests/compatibility/v1"
    libraries = prefix / CACHE["CMAKE_INSTALL_LIBDIR"]
    flags = output("pkg-config", "--cflags", "--libs", "plait-runtime", PKG_CONFIG_PATH=str(libraries / "pkgconfig"))
    output("c++", "-std=c++20", v1 / "program.cpp", *flags.split(), "-o", "program")
    step, loss = output("./program", v1, LD_LIBRARY_PATH=str(libraries)).split()
    assert step == "4"
    assert float(loss) == pytest.approx(read_log(str(v1 / "log.jsonl"))[3]["loss"], rel=1e-4)


def test_a_program_of_version_1s_compiler_builds_with_pkg_config(prefix: Path) -> None:
    v1 = ROOT / "tests/compatibility/v1"
    libraries = prefix / CACHE["CMAKE_INSTALL_LIBDIR"]
    flags = output("pkg-config", "--cflags", "--libs", "plait-compiler", PKG_CONFIG_PATH=str(libraries / "pkgconfig"))
    output("c++", "-std=c++20", v1 / "compiler.cpp", *flags.split(), "-o", "program")
    assert output("./program", v1, LD_LIBRARY_PATH=str(libraries)) == "train\n"
    assert private_exports(libraries / "libplait_compiler.so") == []


def test_the_runtime_is_small_and_exports_only_its_api(prefix: Path) -> None:
    library = prefix / CACHE["CMAKE_INSTALL_LIBDIR"] / "libplait_runtime.so"
    assert library.stat().st_size < 5 * MEBIBYTE
    assert not re.search("LLVM|MLIR|cuda|mpi", "".join(re.findall(r"(\S+) =>", output("ldd", library))))
    assert private_exports(library) == []


def test_the_installed_command_finds_its_modules(prefix: Path) -> None:
    assert output(prefix / "bin/plait", "doctor") == output(PLAIT, "doctor")
