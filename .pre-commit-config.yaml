# The graphdiff of this checkout, which `make demo` installs, guards the dumps in fixtures/.
repos:
  - repo: local
    hooks:
      - id: graphdiff
        name: graphdiff
        entry: .venv/bin/graphdiff check --staged --quiet fixtures
        language: system
        always_run: true
        pass_filenames: false
        verbose: true
