PYTHON ?= python3
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))
ENV := $(CURDIR)/.env
export PATH := $(ENV)/bin:$(PATH)

.PHONY: demo env lint quick test benchmarks

demo: .venv/built
	.venv/bin/flowdc demo

env: .env/built

lint: env
	ruff check .
	ruff format --check .
	mypy
	lint-imports --no-cache --no-logo

quick: env
	pytest -n 2 --dist worksteal -m "not slow"

test: env
	pytest -n 4 --dist worksteal
	@test -x .env/bin/vine_worker || printf '\n%s\n' \
	  '!!! No micromamba, mamba or conda was on PATH when .env was built, so the tests marked' \
	  '!!! SKIPPED above did not run: TaskVine, MinIO, rclone and nginx are missing.' \
	  '!!! Install one of the three, delete .env, and run `make test` again.'

benchmarks: env
	python -m benchmarks

.venv/built: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "FLOW-DC needs Python 3.11 or newer: make PYTHON=python3.11 demo")'
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

.env/built: environment.yml constraints.txt pyproject.toml
	@test ! -f .env || { echo "The file .env is in the way of the environment. Move it."; exit 1; }
	rm -rf .env
ifeq ($(CONDA),)
	$(PYTHON) -m venv .env
else
	CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true $(CONDA) env create --quiet --prefix "$(ENV)" --file environment.yml
endif
	.env/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
