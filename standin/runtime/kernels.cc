// The runtime double: what nvcc's generated code registers, and launches.

#include <mutex>
#include <unordered_map>
#include <vector>

#include "standin/runtime/runtime.h"

namespace gpurewind::standin {
namespace {

// Registration happens before main and only takes notes. An image is loaded at its first use.
struct FatBinary {
  const void* image;
  CUlibrary library = nullptr;
  std::vector<const void*> symbols;
};

struct Symbol {
  FatBinary* binary;
  const char* name;
  size_t bytes = 0;  // of a variable
  CUkernel kernel = nullptr;
};

struct Registry {
  std::mutex mutex;
  std::unordered_map<const void*, Symbol> symbols;
};

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};

// A stack, because working out a kernel's arguments may launch another.
struct Configurations {
  static constexpr int kMaxDepth = 16;
  Configuration pushed[kMaxDepth];
  int depth = 0;
};
thread_local Configurations configurations;

void Register(void** handle, const void* host_address, const char* name, size_t bytes) {
  auto* binary = reinterpret_cast<FatBinary*>(handle);
  const std::lock_guard lock(The<Registry>().mutex);
  if (The<Registry>().symbols.emplace(host_address, Symbol{binary, name, bytes}).second) {
    binary->symbols.push_back(host_address);
  }
}

CUlibrary Loaded(FatBinary& binary) {
  if (binary.library == nullptr) {
    CUlibraryOption option = CU_LIBRARY_BINARY_IS_PRESERVED;
    void* yes = reinterpret_cast<void*>(1);
    DRIVER(cuLibraryLoadData, 12000)(&binary.library, binary.image, nullptr, nullptr, 0, &option,
                                     &yes, 1);
  }
  return binary.library;
}

CUfunction Launchable(const void* function) {
  Prepare();
  return reinterpret_cast<CUfunction>(KernelFor(function));
}

}  // namespace

CUkernel KernelFor(const void* function) {
  Require(function != nullptr, cudaErrorInvalidDeviceFunction);
  StartDriver();
  const std::lock_guard lock(The<Registry>().mutex);
  const auto found = The<Registry>().symbols.find(function);
  if (found == The<Registry>().symbols.end()) {
    return static_cast<CUkernel>(const_cast<void*>(function));
  }
  Symbol& symbol = found->second;
  if (symbol.kernel == nullptr) {
    DRIVER(cuLibraryGetKernel, 12000)(&symbol.kernel, Loaded(*symbol.binary), symbol.name);
  }
  return symbol.kernel;
}

CUdeviceptr SymbolAddress(const void* host_address, size_t offset, size_t bytes) {
  Prepare();
  const std::lock_guard lock(The<Registry>().mutex);
  const auto found = The<Registry>().symbols.find(host_address);
  Require(found != The<Registry>().symbols.end(), cudaErrorInvalidSymbol);
  const Symbol& symbol = found->second;
  Require(offset <= symbol.bytes && bytes <= symbol.bytes - offset, cudaErrorInvalidValue);
  CUdeviceptr address = 0;
  DRIVER(cuLibraryGetGlobal, 12000)(&address, nullptr, Loaded(*symbol.binary), symbol.name);
  return address + offset;
}

// These are declared in crt/host_runtime.h and crt/device_functions.h, for nvcc alone.
extern "C" {

void** __cudaRegisterFatBinary(void* image) {
  return reinterpret_cast<void**>(new FatBinary{image});
}

void __cudaRegisterFatBinaryEnd(void**) {}

// The driver keeps the library: this runs at exit, and in children that were forked.
void __cudaUnregisterFatBinary(void** handle) {
  const auto* binary = reinterpret_cast<FatBinary*>(handle);
  const std::unique_lock lock(The<Registry>().mutex, std::try_to_lock);
  if (!lock) return;
  for (const void* symbol : binary->symbols) The<Registry>().symbols.erase(symbol);
  delete binary;
}

void __cudaRegisterFunction(void** handle, const char* stub, char*, const char* name, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
  Register(handle, stub, name, 0);
}

void __cudaRegisterVar(void** handle, char* variable, char*, const char* name, int, size_t bytes,
                       int, int) {
  Register(handle, variable, name, bytes);
}

char __cudaInitModule(void**) { return static_cast<char>(Unimplemented("__managed__", 0)); }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, CUstream stream) {
  if (configurations.depth == Configurations::kMaxDepth) return 1;
  configurations.pushed[configurations.depth++] = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       void* stream) {
  if (configurations.depth == 0) return cudaErrorMissingConfiguration;
  const Configuration& top = configurations.pushed[--configurations.depth];
  *grid = top.grid;
  *block = top.block;
  *shared_bytes = top.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = top.stream;
  return cudaSuccess;
}

// The stub's address serves as the handle, so that a failure to load shows at the launch.
cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(stub));
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel_ptsz(const void*, dim3, dim3, void**, size_t, cudaStream_t);

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t __cudaLaunchKernel_ptsz(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                                    size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel_ptsz(kernel, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"

namespace api {

void LaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                  size_t shared_bytes, cudaStream_t stream) {
  DRIVER(cuLaunchKernel, 4000)(Launchable(function), grid.x, grid.y, grid.z, block.x, block.y,
                               block.z, shared_bytes, stream, arguments, nullptr);
}

void LaunchCooperativeKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  DRIVER(cuLaunchCooperativeKernel, 9000)(Launchable(function), grid.x, grid.y, grid.z, block.x,
                                          block.y, block.z, shared_bytes, stream, arguments);
}

void LaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** arguments) {
  Require(config != nullptr, cudaErrorInvalidValue);
  const auto [grid, block, shared_bytes, stream, attributes, count] = *config;
  const CUlaunchConfig converted = {grid.x,
                                    grid.y,
                                    grid.z,
                                    block.x,
                                    block.y,
                                    block.z,
                                    static_cast<unsigned>(shared_bytes),
                                    stream,
                                    As<CUlaunchAttribute>(attributes),
                                    count};
  DRIVER(cuLaunchKernelEx, 11060)(&converted, Launchable(function), arguments, nullptr);
}

void LibraryLoadData(cudaLibrary_t* library, const void* image, cudaJitOption* jit_options,
                     void** jit_values, unsigned jit_count, cudaLibraryOption* options,
                     void** values, unsigned count) {
  StartDriver();
  DRIVER(cuLibraryLoadData, 12000)(library, image, As<CUjit_option>(jit_options), jit_values,
                                   jit_count, As<CUlibraryOption>(options), values, count);
}

void LibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  DRIVER(cuLibraryGetKernel, 12000)(kernel, library, name);
}

void LibraryUnload(cudaLibrary_t library) { DRIVER(cuLibraryUnload, 12000)(library); }

void GetKernel(cudaKernel_t* kernel, const void* function) { *kernel = KernelFor(function); }

void GetFuncBySymbol(cudaFunction_t* handle, const void* function) {
  Prepare();
  DRIVER(cuKernelGetFunction, 12000)(handle, KernelFor(function));
}

void FuncGetName(const char** name, const void* function) {
  DRIVER(cuKernelGetName, 12030)(name, KernelFor(function));
}

void FuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  Require(attributes != nullptr, cudaErrorInvalidValue);
  const auto get = [kernel = KernelFor(function)](CUfunction_attribute attribute) {
    int value = 0;
    DRIVER(cuKernelGetAttribute, 12000)(&value, attribute, kernel, CurrentDevice());
    return value;
  };
  *attributes = {.maxThreadsPerBlock = get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
                 .numRegs = get(CU_FUNC_ATTRIBUTE_NUM_REGS),
                 .ptxVersion = get(CU_FUNC_ATTRIBUTE_PTX_VERSION),
                 .binaryVersion = get(CU_FUNC_ATTRIBUTE_BINARY_VERSION),
                 .maxDynamicSharedSizeBytes = get(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES),
                 .preferredShmemCarveout = get(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)};
}

void FuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  DRIVER(cuKernelSetAttribute, 12000)(static_cast<CUfunction_attribute>(attribute), value,
                                      KernelFor(function), CurrentDevice());
}

void OccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* function,
                                                        int threads, size_t shared_bytes,
                                                        unsigned flags) {
  DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 7000)(blocks, Launchable(function),
                                                                     threads, shared_bytes, flags);
}

void OccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int threads,
                                               size_t shared_bytes) {
  OccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, shared_bytes, 0);
}

}  // namespace api
}  // namespace gpurewind::standin
