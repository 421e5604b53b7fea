PYTHON ?= python3
BIN := .venv/bin
MERMAID := tests/mermaid/node_modules/mermaid
SITE := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
WITHOUT_TORCH := -p without_torch --ignore tests/capture --ignore graphdiff/record/torch

.PHONY: demo test lowest lint golden needs bytecode

# The diff exits with 1 because the two models differ.
demo: .venv/.installed
	@$(BIN)/graphdiff diff fixtures/resnet-old.dot fixtures/resnet-new.dot || test $$? -eq 1

test: needs bytecode .venv/.torch $(MERMAID)
	if [ -e .venv/.torch ]; then $(BIN)/pytest -q -n auto --dist loadgroup; \
	else PYTHONPATH=tests $(BIN)/pytest -q -n auto --dist loadgroup $(WITHOUT_TORCH); fi

# The lowest versions come first on the path, and .venv lends torch and the test tools.
lowest: .venv/.torch $(MERMAID)
	$(BIN)/python -m venv --clear .venv-lowest
	.venv-lowest/bin/pip install -q $$($(BIN)/python .ci/lowest.py) -e .
	$(BIN)/python $(SITE) > "$$(.venv-lowest/bin/python $(SITE))/tools.pth"
	PATH="$(CURDIR)/$(BIN):$$PATH" .venv-lowest/bin/python -m pytest -q -n auto --dist loadgroup --ignore tests/capture

# An editable install has none, and under PYTHONDONTWRITEBYTECODE every command would compile the package anew.
bytecode: .venv/.installed
	$(BIN)/python -m compileall -q graphdiff

needs:
	@sh .ci/needs $(PYTHON) git

lint: .venv/.torch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

golden: .venv/.torch
	UPDATE_GOLDEN=1 $(BIN)/pytest -q -k golden

.venv/.installed: pyproject.toml
	@sh .ci/needs $(PYTHON)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: .venv/.installed requirements-dev.txt
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@

# torch has no wheel for Intel Macs, nor at first for a new Python. Only CI must have it.
.venv/.torch: .venv/.dev requirements-torch.txt
	$(BIN)/pip install -q --upgrade --only-binary torch,torchvision -r requirements-torch.txt && touch $@ || \
	{ rm -f $@; echo "torch could not be installed for this Python and platform; see docs/development.md." >&2; test -z "$$CI"; }

$(MERMAID): tests/mermaid/package.json
	if command -v npm >/dev/null; then cd tests/mermaid && npm install --no-audit --no-fund --no-package-lock --ignore-scripts; fi
