PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Processes in the sandbox cannot save their bytecode, and pip makes none for an editable install.
COMPILE := $(BIN)/python -m compileall -q $(dir $(wildcard */__init__.py))

.PHONY: install demo test test-quick lint goldens

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Shoal needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(COMPILE)
	$(BIN)/python -c 'from shoal.analysis import warm_up; warm_up()'
	touch $@

# A new folder each time: in an old one, the same command would only resume.
demo: $(INSTALLED)
	$(BIN)/shoal run cross_entropy --device sim --candidates 6 --out shoal-runs/demo-$$(date +%Y%m%d-%H%M%S)

# A third process uses the time that tests spend waiting. Reordering would leave the few longest for last.
test: $(INSTALLED)
	$(COMPILE)
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# For the inner loop: the quick tests of each part, without Ray, the browser or the driver's double.
QUICK := tests/test_layout.py tests/plan tests/runs tests/agents tests/prompts tests/zoo tests/sandbox/test_spawn.py \
	$(addprefix tests/contracts/test_,$(addsuffix .py,inputs loading stock)) \
	$(addprefix tests/compiler/test_,$(addsuffix .py,cuda ptx triton knobs)) \
	$(addprefix tests/analysis/test_,$(addsuffix .py,instructions parser racecheck synccheck replay paging verdicts)) \
	$(addprefix tests/kcoral/test_,$(addsuffix .py,queue turns statistics sim)) \
	$(addprefix tests/orchestrator/test_,$(addsuffix .py,gate seeds budget resuming)) \
	$(addprefix tests/compare/test_,$(addsuffix .py,figures terms outputs)) tests/audit/test_bundle.py

test-quick: $(INSTALLED)
	$(COMPILE)
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(QUICK)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

# At a release: make goldens RELEASE=NUMBER
goldens: $(INSTALLED)
	$(BIN)/python tests/support/goldens.py $(RELEASE)

include gpu-check.mk
