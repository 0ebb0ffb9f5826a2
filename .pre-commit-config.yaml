# Enable with `pre-commit install`. The hooks run from .venv-test, so the versions are those in pyproject.toml.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: tests/run --tool ruff check --fix --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: tests/run --tool ruff format --force-exclude
        language: system
        types_or: [python, markdown]
        require_serial: true
      - id: mypy
        name: mypy
        entry: tests/run --tool mypy
        language: system
        files: ^(composer/.*\.py|pyproject\.toml)$
        pass_filenames: false
      - id: lint-imports
        name: lint-imports
        entry: tests/run --tool lint-imports --no-logo
        language: system
        files: ^(composer/.*\.py|pyproject\.toml)$
        pass_filenames: false
