PYTHON ?= python3
BIN := .venv/bin
# PyPI's torch for Linux brings 5 GB of NVIDIA libraries. Without such a card, PyTorch's own CPU build is enough.
# To take torch from PyPI anyway, set TORCH_INDEX to nothing.
TORCH_INDEX ?= $(if $(shell command -v nvidia-smi),,https://download.pytorch.org/whl/cpu)
TORCH := torch==2.14.1
TORCHVISION := torchvision==0.29.1
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal
PLANT ?= $(CURDIR)/.venv/plant
# Debian puts mosquitto there.
export PATH := $(PATH):/usr/sbin
export PLAYWRIGHT_BROWSERS_PATH ?= $(CURDIR)/.venv/browsers

define install_torch
	$(if $(TORCH_INDEX),$(BIN)/pip install --quiet --retries 0 --index-url $(TORCH_INDEX) $(1) \
		|| echo "PyTorch's CPU build could not be had. Taking the larger one from PyPI.")
endef

define system_packages
	@for name in $(1); do command -v $$name >/dev/null || missing="$$missing $$name"; done; [ -z "$$missing" ] \
		|| { echo "Installing$$missing on this system, with apt-get."; \
			apt-get update -qq && apt-get install -qq -y --no-install-recommends $$missing >/dev/null; } \
		|| { echo "The tests need$$missing. Install that, and run make again."; exit 1; }
endef

.PHONY: demo test test-plant quick lint browser programs docs

demo: .venv/demo
	$(BIN)/blemish demo

test: lint browser programs
	$(PYTEST)

# One at a time, since these watch the clock.
test-plant: .venv/dev programs $(PLANT)
	$(call system_packages,ffmpeg)
	PATH="$(PLANT)/bin:$(PLANT)/lib/dotnet:$$PATH" OMP_NUM_THREADS=1 $(BIN)/pytest -m plant tests/serve

quick: .venv/dev
	$(BIN)/ruff check .
	$(PYTEST) -m "not slow and not plant"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/python docs/make_api.py

# The page's tests drive Chromium: the one on the path, else Playwright's in .venv, else the system's package.
# The screenshot shows that Playwright's starts, which it does not on a system without Chromium's libraries.
browser: .venv/dev
	@command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| { $(BIN)/playwright install --only-shell chromium && $(BIN)/playwright screenshot about:blank .venv/blank.png; } \
		|| { echo "Playwright's browser could not be had or started. Installing Chromium on this system, with apt-get."; \
			apt-get update -qq && apt-get install -qq -y chromium >/dev/null; } \
		|| { echo "The page's tests need Chromium. Install it, and run make test again."; exit 1; }

# An MQTT broker and a Modbus client.
programs:
	$(call system_packages,mosquitto mbpoll)

$(PLANT):
	micromamba create --yes --quiet --prefix $@ --channel conda-forge mediamtx=1.17 dotnet-sdk=10

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml | $(BIN)/pip
	$(call install_torch,$(TORCH))
	$(BIN)/pip install --quiet -e ".[train-minimal]" $(TORCH)
	touch $@

.venv/dev: pyproject.toml | $(BIN)/pip
	$(call install_torch,$(TORCH) $(TORCHVISION))
	$(BIN)/pip install --quiet -e ".[train,cluster,camera,plc,dev]" $(TORCH) $(TORCHVISION)
	touch $@
