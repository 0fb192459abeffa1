// Starts NVIDIA's real runtime, which fetches the driver's functions and, with no GPU, gives up.
#include <cuda_runtime_api.h>

#include <cstdio>

int main() {
  int count = 0;
  std::printf("%s\n", cudaGetErrorName(cudaGetDeviceCount(&count)));
}
