// gpurewind-trial [CUPTI]: the job that `doctor --run` records. It runs kernels, copies and a
// graph, with the CUPTI that a real job would bring.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace {

// More than lie between two progress markers.
constexpr int kKernels = 200;
// The old target lets every later driver compile it for its own card.
constexpr char kCode[] =
    ".version 7.0\n.target sm_52\n.address_size 64\n.visible .entry trial()\n{\n ret;\n}\n";

PFN_cuGetProcAddress_v12000 get_proc_address = nullptr;

void Require(bool holds, const char* what, int status = 0) {
  if (holds) return;
  std::fprintf(stderr, "error: %s failed with status %d\n", what, status);
  std::exit(1);
}

template <typename Function>
void Call(const char* name, int version, auto... arguments) {
  void* function = nullptr;
  CUresult status = get_proc_address(name, &function, version, 0, nullptr);
  Require(function != nullptr, name, status);
  status = reinterpret_cast<Function>(function)(arguments...);
  Require(status == CUDA_SUCCESS, name, status);
}

#define CALL(name, version, ...) Call<PFN_##name##_v##version>(#name, version, __VA_ARGS__)

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1) dlopen(argv[1], RTLD_LAZY);
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  Require(driver != nullptr, "loading libcuda.so.1");
  get_proc_address =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(driver, "cuGetProcAddress_v2"));
  Require(get_proc_address != nullptr, "finding cuGetProcAddress_v2");

  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  CUstream stream = nullptr;
  CALL(cuInit, 2000, 0U);
  CALL(cuDevicePrimaryCtxRetain, 7000, &context, 0);
  CALL(cuCtxSetCurrent, 4000, context);
  CALL(cuModuleLoadData, 2000, &module, kCode);
  CALL(cuModuleGetFunction, 2000, &kernel, module, "trial");
  CALL(cuStreamCreate, 2000, &stream, CU_STREAM_NON_BLOCKING);
  const auto launch = [&](int count) {
    while (count-- > 0) {
      CALL(cuLaunchKernel, 4000, kernel, 1U, 1U, 1U, 32U, 1U, 1U, 0U, stream, nullptr, nullptr);
    }
  };

  const int sent = 12345;
  int received = 0;
  CUdeviceptr buffer = 0;
  CALL(cuMemAlloc, 3020, &buffer, sizeof sent);
  CALL(cuMemcpyHtoDAsync, 3020, buffer, &sent, sizeof sent, stream);
  launch(kKernels);

  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CALL(cuStreamBeginCapture, 10010, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  launch(10);
  CALL(cuStreamEndCapture, 10000, stream, &graph);
  CALL(cuGraphInstantiateWithFlags, 11040, &executable, graph, 0ULL);
  for (int round = 0; round < 3; ++round) {
    CALL(cuGraphLaunch, 10000, executable, stream);
    // Long enough for the recorder to flush CUPTI between launches.
    usleep(120'000);
  }
  CALL(cuMemcpyDtoHAsync, 3020, &received, buffer, sizeof received, stream);
  CALL(cuStreamSynchronize, 2000, stream);
  Require(received == sent, "the copy to the device and back");
}
