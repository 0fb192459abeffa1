// The kernels that the stand-in really runs: their source, compiled for the host. Threads run one
// after another, and each access is checked as a device's page tables would.

#include <vector_types.h>

#include <bit>
#include <cstring>
#include <tuple>

#include "standin/driver/kernels.h"
#include "standin/driver/memory.h"

namespace gpurewind::standin {
namespace {

struct IllegalAddress {};

// The driver is locked while a kernel runs, so no region goes away under it.
std::array<const Regions::value_type*, 8> recent_regions;
size_t region_misses = 0;

void RequireMapped(CUdeviceptr address) {
  for (const Regions::value_type* region : recent_regions) {
    if (region != nullptr && address - region->first < region->second.bytes) return;
  }
  if (!Mapped(address)) throw IllegalAddress();
  recent_regions[region_misses++ % recent_regions.size()] = RegionAt(address);
}

}  // namespace
}  // namespace gpurewind::standin

// What nvcc gives a kernel.
namespace network {

template <typename T>
struct Global {
  T& operator[](ptrdiff_t index) const {
    const CUdeviceptr element = address + index * sizeof(T);
    gpurewind::standin::RequireMapped(element);
    return *reinterpret_cast<T*>(element);
  }

  CUdeviceptr address;
};

uint3 blockIdx, blockDim, threadIdx;  // NOLINT(readability-identifier-naming)

}  // namespace network

#include "samples/train_network_kernels.h"

namespace gpurewind::standin {
namespace {

using network::Global;

// Stands for a kernel that reads through a tensor map, as only a GPU's copy engine can.
void LoadTile(std::array<char, sizeof(CUtensorMap)> map, Global<float> out) {
  const Global<float> tensor{TensorMapAddress(std::bit_cast<CUtensorMap>(map))};
  out[network::ThreadNumber()] = tensor[network::ThreadNumber()];
}

// Stands for a batched product, which finds its operands through a table in device memory.
void SumBatch(Global<const Global<const float>> batch, int count, Global<float> out) {
  const int i = network::ThreadNumber();
  out[i] = 0;
  for (int member = 0; member < count; ++member) out[i] += batch[member][i];
}

template <typename... Parameters>
void RunGrid(void (*kernel)(Parameters...), const KernelLaunch& launch) {
  std::tuple<Parameters...> arguments;
  size_t next = 0;
  std::apply(
      [&](auto&... each) { (std::memcpy(&each, launch.arguments[next++], sizeof each), ...); },
      arguments);
  network::blockDim.x = launch.parameters.blockDimX;
  for (unsigned& block = network::blockIdx.x = 0; block < launch.parameters.gridDimX; ++block) {
    for (unsigned& thread = network::threadIdx.x = 0; thread < network::blockDim.x; ++thread) {
      std::apply(kernel, arguments);
    }
  }
}

// Empty unless the code takes the same parameters.
template <typename... Parameters>
HostBuild Build(void (*kernel)(Parameters...), const KernelCode& code) {
  if (!code.parameters || !std::ranges::equal(*code.parameters, std::array{sizeof(Parameters)...},
                                              {}, &KernelCode::Parameter::bytes)) {
    return {};
  }
  return [kernel](const KernelLaunch& launch) {
    recent_regions = {};
    try {
      RunGrid(kernel, launch);
    } catch (const IllegalAddress&) {
      return CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    return CUDA_SUCCESS;
  };
}

}  // namespace

HostBuild FindHostBuild(const KernelCode& code) {
  const std::string_view name = code.name;
  if (name.starts_with("_ZN7network5EmbedE")) return Build(network::Embed, code);
  if (name.starts_with("_ZN7network8MultiplyE")) return Build(network::Multiply, code);
  if (name.starts_with("_ZN7network12CrossEntropyE")) return Build(network::CrossEntropy, code);
  if (name.starts_with("_ZN7network12ReluBackwardE")) return Build(network::ReluBackward, code);
  if (name.starts_with("_ZN7network13EmbedBackwardE")) return Build(network::EmbedBackward, code);
  if (name.starts_with("_ZN7network7DescendE")) return Build(network::Descend, code);
  if (name == "standin_load_tile") return Build(LoadTile, code);
  if (name == "standin_sum_batch") return Build(SumBatch, code);
  return {};
}

}  // namespace gpurewind::standin
