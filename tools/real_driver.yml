# NVIDIA's own libcuda, which answers look-ups without a GPU, and the headers of its release.
name: real-driver
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-compat-impl=595.45.04
  - cuda-cudart-dev_linux-64=13.2
