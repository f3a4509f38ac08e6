# The hooks use the tools that `make install` puts into .venv, so they agree with CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi]
      - id: clang-format
        name: clang-format
        entry: clang-format -i
        language: system
        types_or: [c, c++]
      - id: floors
        name: imports and includes point downwards
        entry: .venv/bin/python scripts/floors.py
        language: system
        files: ^(python|src)/
        pass_filenames: false
