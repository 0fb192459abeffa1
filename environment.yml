name: gpurewind
channels: [conda-forge, nodefaults]
dependencies:
  # Toolchain. The old sysroot keeps the preload library usable on any cluster.
  - gxx_linux-64=14.3
  - sysroot_linux-64=2.17
  - cmake=4.4
  - ninja=1.13
  - ccache=4
  - python=3.11
  - uv=0.12
  - patchelf=0.19
  - wheel
  # Libraries
  - flatbuffers=25.12.19
  - zstd=1.5.7
  - zlib=1.3
  - xxhash=0.8.3
  - cli11=2.7
  - fmt=12.2
  - simdjson=4.6
  - simdutf=8.2
  - utfcpp=4
  - nlohmann_json=3.12
  - sqlite=3.53
  - elfutils=0.194
  - py-spy=0.4
  - bubblewrap=0.11   # the first with overlays is 0.10
  # Viewer
  - imgui=1.92.3   # the only version implot 0.17 accepts
  - implot=0.17
  - glfw=3.5.1     # 3.4's null platform cannot create an EGL context
  - libgl-devel
  - libegl-devel
  - libopengl-devel
  - libpng=1.6
  - font-ttf-ibm-plex-sans
  # Tests and linters
  - gtest=1.17
  - gmock=1.17
  - benchmark=1.9.5
  - rapidcheck=2023.4.13
  - clang-format=22
  - clang-tools=22   # the first that skips system headers, which makes it several times faster
  - clang-22       # clang-tidy's built-in headers, and the compiler for fuzzing
  - compiler-rt22
  - ruff=0.16
  - mypy=2.3
  - shellcheck=0.11
  # NVIDIA's headers, and nvcc for the samples
  - cuda-version=13.1   # a 13.0 driver runs its machine code, but not its PTX
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-cudart-static
  - cuda-driver-dev
  - cuda-profiler-api
  - cuda-cupti-dev
  - cuda-nvtx-dev
  - cuda-nvml-dev
  - libcublas-dev
  - nccl
  - libcudnn-dev
