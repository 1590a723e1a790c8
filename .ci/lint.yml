# The formatters and linters. `make lint` creates .deps-lint/ from this file.
name: guardbit-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22
  - clang=22
  - libcxx-devel=22
  - actionlint
  - shellcheck
  - python=3.12
  - pip
  - pip:
      - ruff==0.14.*
      - mypy==1.18.*
