PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/installed
	$(BIN)/blemish demo

# The page's tests need Chromium, and are skipped where it cannot be installed.
test: .venv/installed
	-command -v chromium >/dev/null || (apt-get update -qq && apt-get install -qq -y chromium) >/dev/null
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e ".[train,cluster,dev]" torch==2.14.1 torchvision==0.29.1
	touch $@
