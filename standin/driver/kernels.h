#pragma once

// Code images, the kernels in them, and launches.

#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "standin/driver/objects.h"

namespace gpurewind::standin {

inline constexpr int kDefaultSharedBytes = 48 << 10;
inline constexpr int kMaxSharedBytes = 163 << 10;

// Code images and kernels' arguments promise no alignment.
template <typename T>
T ValueAt(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

struct BlockEffects;
struct PackedCubin;

struct KernelCode {
  struct Parameter {
    size_t offset;
    size_t bytes;
  };
  using Parameters = std::vector<Parameter>;
  enum Behaviour {
    kByGrid,
    kTimer,       // runs for as many nanoseconds as its first argument says
    kHostKernel,  // see HostKernel
    kTrap,
  };

  bool writes_stamps = false;  // a timer does, if its second parameter is named "stamps"
  const char* name = nullptr;  // lives as long as the process
  Behaviour behaviour = kByGrid;
  std::optional<Parameters> parameters;            // unknown in a compressed image
  std::map<CUfunction_attribute, int> attributes;  // those that the job has set
  std::shared_ptr<PackedCubin> packed;
  std::shared_ptr<BlockEffects> block_effects;  // found at its first launch
};

using CodePtr = std::shared_ptr<KernelCode>;

struct Image {
  std::map<std::string, CodePtr> kernels;
  std::map<std::string, size_t> globals;
  // False for a compressed image, which is taken to hold whatever is asked of it.
  bool listed = true;
  std::shared_ptr<PackedCubin> packed;
};

// images.cc
// Reads PTX, a cubin or a fat binary.
Image ReadImage(const void* data);
CodePtr NewKernelCode(const std::string& name);
// Unpacks the kernel's image to find them, if the host has the library for that.
std::optional<KernelCode::Parameters> ParametersOf(const KernelCode& code);

// modules.cc
// Takes a CUfunction or a CUkernel. A CUfunction must belong to `context`, if that is given.
CodePtr CodeToLaunch(CUfunction handle, const Context* context);
size_t CountParameters(CUfunction function);
int KernelAttribute(const KernelCode& code, CUfunction_attribute attribute);

// A launch, with its own copy of the arguments.
struct KernelLaunch {
  CUDA_KERNEL_NODE_PARAMS parameters;
  std::vector<char> argument_bytes;
  std::vector<void*> arguments;
};

// host_builds.cc
using HostBuild = std::function<CUresult(const KernelLaunch&)>;
// Empty for a kernel that computes nothing.
HostBuild FindHostBuild(const KernelCode& code);

// tensor_maps.cc
// 0 unless the driver made the map.
CUdeviceptr TensorMapAddress(const CUtensorMap& map);

}  // namespace gpurewind::standin
