# `make hooks` installs these. They run the locked tools of .venv, so they agree with `make lint`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, markdown]
      - id: reference-pages
        name: regenerate the pages on the dialect and the passes
        entry: make docs
        language: system
        files: ^(dialect|lowering)/.*\.py$
        pass_filenames: false
      - id: lock
        name: refresh constraints.txt
        entry: make lock
        language: system
        files: ^pyproject\.toml$
        pass_filenames: false
