# The toolchain and C++ libraries. `make` creates .deps/ from this file.
name: guardbit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler=1.11  # GCC 14 on Linux, Clang on macOS
  - cmake>=3.28
  - ninja
  - ccache
  - eigen=5.0
  - nlohmann_json=3.12
  - catch2=3
  - benchmark=1.9
  - cli11=2
  - fmt=12
  - libhwy=1
  - xxhash=0.8
  - reproc-cpp=14
  - pugixml=1
  - inja=3
  - libboost-devel
  - patchelf
  - python=3.12
  - pip
  - pip:
      - torch==2.11.0  # LibTorch comes from PyTorch's own wheel
      - jsonschema
      - markdown-it-py
      - numpy
      - pytest
      - scikit-build-core
      - safetensors
