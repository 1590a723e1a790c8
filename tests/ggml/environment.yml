channels: [conda-forge, nodefaults]
dependencies:
  - llama.cpp=9222=cpu*
  - mesa-lavapipe
