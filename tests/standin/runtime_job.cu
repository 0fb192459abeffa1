// Three launches, two copies, one memset and one allocation through the runtime, then _exit.
// `use-after-free` gives the last kernel freed memory; `slow` gives it a huge grid; `hold` waits to
// be killed while it holds 48 MiB.

#include <unistd.h>

#include <cstdio>
#include <string_view>

__global__ void Scale(float factor, float* values) { values[threadIdx.x] *= factor; }

int main(int argc, char** argv) {
  const std::string_view mode = argc > 1 ? argv[1] : "";
  cudaDeviceProp properties;
  if (const cudaError_t error = cudaGetDeviceProperties(&properties, 0)) {
    std::printf("%s\n", cudaGetErrorName(error));
    return 1;
  }
  int devices = 0;
  cudaGetDeviceCount(&devices);
  cudaSetDevice(devices - 1);
  const char* name = "";
  cudaFuncGetName(&name, reinterpret_cast<const void*>(Scale));
  std::printf("%d x %s, %zu bytes, %s\n", devices, properties.name, properties.totalGlobalMem,
              name);

  float* values = nullptr;
  float host[2] = {1, 2};
  cudaMalloc(&values, sizeof host);
  cudaMemcpy(values, host, sizeof host, cudaMemcpyHostToDevice);
  cudaMemsetAsync(values, 0, sizeof(float));
  cudaMemcpy(host, values, sizeof host, cudaMemcpyDeviceToHost);
  Scale<<<1, 2>>>(2, values);
  Scale<<<1, 2>>>(2, values);
  if (mode == "use-after-free") cudaFree(values);
  Scale<<<mode == "slow" ? dim3(1 << 30, 1 << 15) : dim3(1), 2>>>(2, values);
  std::printf("%g %g %s\n", host[0], host[1], cudaGetErrorName(cudaDeviceSynchronize()));

  if (mode == "hold") {
    std::printf("holding: %s\n", cudaGetErrorName(cudaMalloc(&values, 48 << 20)));
    std::fflush(stdout);
    pause();
  }
  cudaArray_t array;
  std::printf("%s\n", cudaGetErrorName(cudaMallocArray(&array, nullptr, 1)));
  std::fflush(stdout);
  _exit(0);
}
