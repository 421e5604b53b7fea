PYTHON ?= python3
BIN := .venv/bin
MERMAID := tests/mermaid/node_modules/mermaid

.PHONY: demo test lint golden

# The diff exits with 1 because the two models differ.
demo: .venv/.installed
	@$(BIN)/graphdiff diff fixtures/resnet-old.dot fixtures/resnet-new.dot || test $$? -eq 1

test: .venv/.dev $(MERMAID)
	$(BIN)/pytest -q -n auto --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

golden: .venv/.dev
	UPDATE_GOLDEN=1 $(BIN)/pytest -q -k golden

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: .venv/.installed requirements-dev.txt
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@

$(MERMAID): tests/mermaid/package.json
	if command -v npm >/dev/null; then cd tests/mermaid && npm install --no-audit --no-fund --no-package-lock --ignore-scripts; fi
