# Each target sets up what it needs, in a virtual environment of its own for each torch version.
#
#   make demo       trains a graph model, with stock PyTorch and under `enable`
#   make bench      runs the benchmarks; options go in ARGS="..."
#   make check      a quick check, for while you work
#   make test       lint and the tests, but for those that compile for long
#   make test-more  what .ci/run adds: a CUDA build on a newer torch, and the kernels' own tests
#   make pytest     the Python tests alone; options go in ARGS="..."
#   make fuzz       a million random calls against the plain loop, and 600 compiled programs
#   make lint       ruff, mypy and clang-format; `make format` mends what it can
#   make wheel      builds a wheel into dist/, and tests it; KERNELS=cuda makes one with CUDA
#   make test-all   the Python tests on every supported torch, with real installs

TORCH ?= 2.13.0
CUDA_TORCH := 2.14.1
OTHER_TORCH := 2.11.0 2.14.1
BASE_PYTHON ?= python3
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

VENV := .venv-$(TORCH)
BIN := $(abspath $(VENV))/bin
PYTHON := "$(BIN)/python"
# torch looks for ninja on PATH.
IN_VENV := PATH="$(BIN):$$PATH"
CXX_FILES = $(shell find csrc examples tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

.PHONY: build wheel demo bench check test test-more test-newer test-kernels pytest test-all fuzz lint format clean

build: $(VENV)/ready
	@echo "Compiling the extension, which takes a few minutes the first time"
	@mkdir -p build
	@rm -f build/failed
	@{ $(IN_VENV) $(PYTHON) setup.py build_ext --inplace 2>&1 || touch build/failed; } | tee build/log \
		| sed -un 's|^\(\[[0-9/]*]\) .* -c [^ ]*\(csrc/[^ ]*\).*|\1 \2|p'
	@! [ -e build/failed ] || ! cat build/log

# The steps of the wheels workflow. The wheel is then tried outside the checkout, with no compiler.
KERNELS ?= cpu
wheel: export TORCH := $(TORCH)
wheel: export TORCH_INPLACE_CUDA := $(if $(filter cpu,$(KERNELS)),0,1)
wheel: export TORCH_CUDA_ARCH_LIST ?= torch
wheel: $(VENV)/ready
	rm -rf build/wheel
	$(IN_VENV) sh _build/wheel_steps/prepare.sh
	$(IN_VENV) $(PYTHON) -m pip wheel --quiet --no-deps --no-build-isolation -w build/wheel .
	$(IN_VENV) sh _build/wheel_steps/repair.sh build/wheel/*.whl build/wheel/tagged
	$(PYTHON) -m pip install --quiet --no-deps --target build/wheel/site build/wheel/tagged/*.whl
	site=$$(pwd)/build/wheel/site && cd / && PATH= PYTHONPATH="$$site" $(PYTHON) -m torch_inplace --self-test
	mkdir -p dist && cp build/wheel/tagged/*.whl dist

demo: build
	$(IN_VENV) $(PYTHON) examples/graph_model.py $(ARGS)

bench: build $(VENV)/has-bench $(VENV)/has-models $(VENV)/has-torch_scatter
	$(IN_VENV) $(PYTHON) -m benchmarks $(ARGS)

check: lint
	$(MAKE) pytest ARGS='-m "not long" tests/values/test_values.py tests/values/test_choices.py \
		tests/autograd/test_autograd.py tests/errors/test_errors.py tests/segments/test_segment_values.py $(ARGS)'

test: lint
	@$(MAKE) -s pytest ARGS='-m "not long and not compiles_slowly" --disable-warnings $(ARGS)'

# Side by side, since pip leaves a core idle.
test-more:
	$(MAKE) -j2 test-newer test-kernels

# The compiler's private interfaces are what a new torch breaks.
test-newer:
	$(MAKE) -j1 pytest TORCH=$(CUDA_TORCH) NEEDS_CUDA=1 ARGS='-m "not long" --disable-warnings \
		tests/cuda tests/compile tests/enable tests/package/test_torch_private.py \
		--ignore tests/compile/test_onnx.py $(ARGS)'

test-kernels:
	$(MAKE) -j1 cuda-simulate sanitize-quick test-shares

pytest: export TORCH_INPLACE_WERROR := 1
pytest: build $(VENV)/has-test $(VENV)/has-models
	$(IN_VENV) $(PYTHON) -m pytest -q -n $(JOBS) --maxprocesses 8 --dist loadfile $(ARGS)

# Each torch compiles the library for its tests, so the installs need do so with only one.
test-all:
	for version in $(OTHER_TORCH); do $(MAKE) pytest TORCH=$$version || exit; done
	TORCH_INPLACE_COMPILE_INSTALLS=1 $(MAKE) pytest

fuzz:
	TORCH_INPLACE_CASES=1000000 $(MAKE) pytest ARGS="--dist load tests/values/test_properties.py"
	TORCH_INPLACE_PROGRAMS=600 $(MAKE) pytest ARGS="--dist load tests/compile/test_random_programs.py"

lint: $(VENV)/has-lint $(VENV)/has-test
	@$(IN_VENV) ruff check
	@$(IN_VENV) ruff format --check
	@$(IN_VENV) mypy
	@$(IN_VENV) clang-format --dry-run --Werror $(CXX_FILES)

format: $(VENV)/has-lint
	$(IN_VENV) ruff check --fix-only
	$(IN_VENV) ruff format
	@$(IN_VENV) clang-format -i $(CXX_FILES)

clean:
	rm -rf build dist *.egg-info torch_inplace/_C.* torch_inplace/*.so

# The .pth file lets the environment import the checkout, where `build` leaves the extension.
# An editable install would do the same, but compiles from nothing each time.
$(VENV)/ready:
	$(BASE_PYTHON) -m venv $(VENV)
	$(PYTHON) -m pip install --quiet "pip>=25.1"
	$(PYTHON) -m pip install --quiet torch==$(TORCH) --group build
	pwd > "$$($(PYTHON) -c 'import site; print(site.getsitepackages()[0])')/checkout.pth"
	touch $@

# One of pyproject.toml's dependency groups. Naming torch again keeps the group from replacing it.
$(VENV)/has-%: pyproject.toml $(VENV)/ready
	$(PYTHON) -m pip install --quiet torch==$(TORCH) --group $*
	touch $@

# The real package, as a peer. It has no wheel on PyPI, and compiles against the installed torch.
$(VENV)/has-torch_scatter: $(VENV)/ready
	$(IN_VENV) FORCE_ONLY_CPU=1 $(PYTHON) -m pip install --quiet --no-build-isolation torch-scatter==2.1.2
	touch $@

include cuda.mk
include sanitize.mk
