# The short way in. Each target installs what it lacks, builds through the CMake presets into build/, and runs.

.PHONY: build demo wheel test test-sanitized test-stand-in test-python lint format fuzz clean
.NOTPARALLEL:
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 120

# $(call build,PACKAGE GROUPS,TARGET)
define build
	@tools/setup/install-packages.sh $(1)
	cmake --preset default --log-level=WARNING >/dev/null
	cmake --build --preset default --parallel $(JOBS) --target $(2)
endef

build:
	$(call build,build,plait)

demo: build
	@PATH="$(CURDIR)/build/bin:$$PATH" examples/digits/demo.sh

test:
	$(call build,build test,all)
	ctest --preset default --parallel $(JOBS)

# A short pass under AddressSanitizer and UBSan: the readers of files, and the compiler and the CPU on random models.
# `Arithmetic` judges a share of the models, so it keeps its usual number of seeds.
SANITIZED_TESTS = support_test io_test plan_test executor_test frontend_test property_test
SANITIZED = ASAN_OPTIONS=allow_user_poisoning=0 PLAIT_SOURCE_DIR=$(CURDIR) build-asan/tests/bin
test-sanitized:
	@tools/setup/install-packages.sh build test sanitize
	cmake --preset asan --log-level=WARNING >/dev/null
	cmake --build --preset asan --parallel $(JOBS) --target $(SANITIZED_TESTS)
	set -e; for test in $(SANITIZED_TESTS); do \
	  PLAIT_SEEDS=0-39 $(SANITIZED)/$$test --gtest_brief=1 --gtest_filter='-Arithmetic.*'; \
	done
	$(SANITIZED)/property_test --gtest_brief=1 --gtest_filter='Arithmetic.*'

# The path for several GPUs in one process, on a machine with one.
test-stand-in: .venv/nccl/ready
	$(call build,build test,all)
	PLAIT_RUNS=100 tests/runtime/cuda/stand-in.sh .venv/nccl/nvidia/nccl/lib \
	  ctest --preset default --parallel 2 --tests-regex 'cli\.(conformance|changing_sizes|doctor)'

.venv/nccl/ready:
	@tools/setup/install-packages.sh python
	/usr/bin/python3 -m venv .venv/nccl
	.venv/nccl/bin/pip install --quiet --no-deps --target .venv/nccl 'nvidia-nccl-cu13>=2.32,<3'
	@touch $@

# The wheel is made in build/ too, so that nothing is compiled twice.
wheel: .venv/wheel/ready
	@tools/setup/install-packages.sh build
	rm -f dist/plait-*.whl
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) .venv/wheel/bin/python -m build --wheel --no-isolation \
	  --config-setting build-dir=build --config-setting cmake.define.CMAKE_INSTALL_PREFIX=/usr/local

.venv/wheel/ready: pyproject.toml
	@tools/setup/install-packages.sh python
	/usr/bin/python3 -m venv .venv/wheel
	.venv/wheel/bin/python -c "import tomllib; print(*tomllib.load(open('$<', 'rb'))['build-system']['requires'])" | \
	  xargs .venv/wheel/bin/pip install --quiet build
	@touch $@

# The tests import the installed wheel.
# PYTORCH_INDEX=https://download.pytorch.org/whl/cpu saves the gigabytes of PyTorch's CUDA libraries.
test-python: .venv/python/ready wheel
	$(call build,build test,plait meet)
	.venv/python/bin/pip install --quiet --force-reinstall --no-deps dist/plait-*.whl
	.venv/python/bin/pip install --quiet dist/plait-*.whl
	.venv/python/bin/python -m mypy tools/python/plait tools/python/plait_capture examples/python
	.venv/python/bin/python -m pytest tests/python

.venv/python/ready: tools/python/pyproject.toml
	@tools/setup/install-packages.sh python
	/usr/bin/python3 -m venv .venv/python
	$(if $(PYTORCH_INDEX),.venv/python/bin/pip install --quiet --no-compile --index-url $(PYTORCH_INDEX) torch)
	.venv/python/bin/pip install --quiet --no-compile --editable 'tools/python[test]'
	@touch $@

lint: .venv/lint/ready
	$(call build,build test lint,all)
	tools/lint/lint.sh

format: .venv/lint/ready
	tools/lint/lint.sh --fix

.venv/lint/ready: tools/lint/requirements.txt
	@tools/setup/install-packages.sh lint
	/usr/bin/python3 -m venv .venv/lint
	.venv/lint/bin/pip install --quiet --requirement $<
	@touch $@

fuzz:
	@tools/setup/install-packages.sh build test sanitize
	cmake --preset fuzz --log-level=WARNING >/dev/null
	cmake --build build-fuzz --parallel $(JOBS) --target fuzzers
	tests/fuzz/run.sh $(FUZZ_SECONDS)

clean:
	rm -rf build build-* dist
