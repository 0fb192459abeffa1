// What the devices say about themselves.

#include <algorithm>
#include <cstring>

#include "standin/driver/objects.h"

namespace gpurewind::standin {
namespace {

struct VisibleCards : std::vector<int> {};

constexpr int kSharedMemoryPerProcessor = 164 << 10;

// A card of the Ampere generation. Any other attribute is 0: the feature is absent.
constexpr std::pair<CUdevice_attribute, int> kAttributes[] = {
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT32_MAX},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, kSharedMemoryPerProcessor - 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, kSharedMemoryPerProcessor},
    {CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, 1024},
    {CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY, 64 << 10},
    {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
    {CU_DEVICE_ATTRIBUTE_MAX_PITCH, INT32_MAX},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536},
    {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, kClockKilohertz},
    {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 1'250'000},
    {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
    {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 40 << 20},
    {CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, 512},
    {CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT, 32},
    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 108},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32},
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, kComputeMajor},
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, kComputeMinor},
    {CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT, 3},
    {CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO, 2},
    {CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT, 1},
    {CU_DEVICE_ATTRIBUTE_GPU_OVERLAP, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
    {CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS, 1},
    {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
    {CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1},
    {CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 1},
    {CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1},
    {CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 1},
    {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR, 1},
};

int CardNamed(const std::string& name) {
  for (int card = 0; card < The<Settings>().gpus; ++card) {
    const bool by_uuid = name.size() > 4 && CardUuidText(card).starts_with(name);
    if (by_uuid || name == std::to_string(card)) return card;
  }
  return -1;
}

}  // namespace

// As documented, the list ends at its first entry that names no device.
void FindDevices() {
  std::vector<int>& cards = The<VisibleCards>();
  cards.clear();
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) {
    for (int card = 0; card < The<Settings>().gpus; ++card) cards.push_back(card);
    return;
  }
  for (const char* next = visible; *next != '\0'; next += std::strspn(next, ", ")) {
    const size_t length = std::strcspn(next, ", ");
    const int card = CardNamed(std::string(next, length));
    if (card < 0 || std::ranges::count(cards, card) > 0) return;
    cards.push_back(card);
    next += length;
  }
}

int DeviceCount() { return static_cast<int>(The<VisibleCards>().size()); }

int Card(CUdevice device) {
  Require(device >= 0 && device < DeviceCount(), CUDA_ERROR_INVALID_DEVICE);
  return The<VisibleCards>()[device];
}

namespace api {

void DeviceGetCount(int* count) { Out(count) = DeviceCount(); }

void DeviceGet(CUdevice* device, int ordinal) {
  Card(ordinal);
  Out(device) = ordinal;
}

void DeviceGetName(char* name, int length, CUdevice device) {
  Card(device);
  RequireValid(name != nullptr && length > 0);
  std::snprintf(name, length, "%s", kDeviceName);
}

void DeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  std::ranges::copy(CardUuid(Card(device)), Out(uuid).bytes);
}

void DeviceGetPCIBusId(char* text, int length, CUdevice device) {
  RequireValid(text != nullptr && length > 0);
  std::snprintf(text, length, "0000:%02X:00.0", CardPciBus(Card(device)));
}

void DeviceTotalMem_v2(size_t* bytes, CUdevice device) {
  Card(device);
  Out(bytes) = The<Settings>().memory;
}

void DeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const int card = Card(device);
  RequireValid(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
  Out(value) = 0;
  for (const auto& [known, answer] : kAttributes) {
    if (known == attribute) *value = answer;
  }
  if (attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) *value = CardPciBus(card);
  if (attribute == CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT) {
    *value = The<Settings>().kernel_timeout != kNever;
  }
}

void DeviceComputeCapability(int* major, int* minor, CUdevice device) {
  Card(device);
  Out(major) = kComputeMajor;
  Out(minor) = kComputeMinor;
}

void DeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  Out(can) = Card(device) != Card(peer);
}

}  // namespace api
}  // namespace gpurewind::standin
