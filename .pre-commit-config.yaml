# These run from .venv, so that they are the versions that CI runs: pip install '.[lint]'
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: layers
        name: import layers
        entry: .venv/bin/lint-imports
        language: system
        files: ^wheelbisect/
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^(wheelbisect|action|workloads)/
        pass_filenames: false
