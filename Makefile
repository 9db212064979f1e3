VENV ?= .venv
BIN := $(abspath $(VENV))/bin
SOURCE := $(wildcard *.py) calibration cli core datasets deploy evaluation models options pipeline
PYTEST_WORKERS := -n logical --maxprocesses 4 --dist worksteal
DEVICE_TESTS := tests/deploy/test_capture.py tests/deploy/test_engines.py tests/deploy/fused/test_fused_runner.py
# $(call install,BIN) is the install command for an environment. uv selects the same releases as pip, in less time.
install = $(if $(shell command -v uv),uv pip install --python $(1)/python,$(1)/python -m pip install) --quiet --upgrade

.PHONY: demo test test-device lint benchmark

# The whole chain on synthetic images. Its scores are not BSDS500 scores.
demo: $(VENV)/ready
	$(BIN)/python demo/synthetic_dataset.py demo/out/dataset
	$(BIN)/edgekit run demo/tiny.pth --data demo/out/dataset --minutes 1 --out demo/out/workspace
	@echo "These scores are for synthetic images, not BSDS500. The real thing: $(VENV)/bin/edgekit run pidinet"

test: lint
	$(BIN)/pytest $(PYTEST_WORKERS)

# The wheel on JetPack 6's Python, with neither torch nor ONNX Runtime, on a workspace from this environment.
test-device: $(VENV)/ready
	python=$$(.ci/find-python 3.10) && device=$$(mktemp -d) && trap 'rm -r "$$device"' EXIT && \
	$(BIN)/python -m build --outdir "$$device" >/dev/null && "$$python" -m venv "$$device" && \
	$(call install,"$$device"/bin) "$$device"/*.whl hypothesis pytest pytest-xdist && \
	"$$device"/bin/python -m pip uninstall --quiet --yes onnxruntime && \
	$(BIN)/python tests/support.py "$$device/workspace" && \
	EDGEKIT_TEST_WORKSPACE="$$device/workspace" "$$device"/bin/pytest $(PYTEST_WORKERS) $(DEVICE_TESTS)

# mypy and import-linter need the package under its own name, so they run beside a link to this directory.
lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	links=$$(mktemp -d) && trap 'rm -r "$$links"' EXIT && ln -s "$(CURDIR)" "$$links/edgekit" && cd "$$links" && \
	$(BIN)/lint-imports --no-logo --no-cache edgekit/pyproject.toml && \
	$(BIN)/mypy --config-file edgekit/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" $(addprefix edgekit/,$(SOURCE))

# Needs EDGEKIT_TEST_DATA. ARGS goes to the script.
benchmark: $(VENV)/ready
	$(call install,$(BIN)) -e '.[benchmark]'
	$(BIN)/python benchmarks/peers.py $(ARGS)

# PYTHON overrides the interpreter. An environment that this rule created with another one is replaced.
$(VENV)/ready: pyproject.toml .python-version
	python=$(or $(PYTHON),$$(.ci/find-python $$(cat .python-version))) && \
	"$$python" -m venv $$(test -f $@ && ! test "$$python" -ef $(BIN)/python && echo --clear) $(VENV)
	$(call install,$(BIN)) -e '.[dev,rtx]'
	touch $@
