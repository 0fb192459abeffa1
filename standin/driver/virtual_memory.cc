// Virtual memory management: reserve, create, map, set access.

#include <sys/mman.h>

#include "standin/driver/memory.h"

namespace gpurewind::standin {
namespace {

bool IsHost(const CUmemLocation& location) {
  return location.type == CU_MEM_LOCATION_TYPE_HOST ||
         location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
}

// Shared pages of the host, so that their contents follow them to wherever they are mapped.
struct PhysicalMemory {
  PhysicalMemory(size_t size, const CUmemAllocationProp& asked) : bytes(size), properties(asked) {
    if (is_on_host) {
      Pin(bytes);
    } else {
      Require(TakeDeviceMemory(properties.location.id, bytes), CUDA_ERROR_OUT_OF_MEMORY);
    }
    pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE,
                 -1, 0);
    if (pages == MAP_FAILED) GiveBack();
    Require(pages != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    madvise(pages, bytes, MADV_DONTDUMP);
  }
  PhysicalMemory(const PhysicalMemory&) = delete;
  ~PhysicalMemory() {
    munmap(pages, bytes);
    GiveBack();
  }

  void GiveBack() const { is_on_host ? Unpin(bytes) : The<Ledger>().GiveBack(card, bytes); }

  size_t bytes;
  CUmemAllocationProp properties;
  bool is_on_host = IsHost(properties.location);
  int card = is_on_host ? 0 : Card(properties.location.id);
  void* pages;
  int references = 1;
};

using PhysicalHandles = Handles<PhysicalMemory, void*, CUDA_ERROR_INVALID_VALUE>;
struct Reservations : std::map<CUdeviceptr, size_t> {};
struct Mappings : std::map<CUdeviceptr, std::shared_ptr<PhysicalMemory>> {};

std::shared_ptr<PhysicalMemory> GetPhysical(CUmemGenericAllocationHandle handle) {
  return PhysicalHandles::Get(reinterpret_cast<void*>(handle));
}

bool AnyMapped(CUdeviceptr address, size_t bytes) {
  const auto next = The<Mappings>().lower_bound(address);
  return RegionAt(address) || (next != The<Mappings>().end() && next->first < address + bytes);
}

bool Reserved(CUdeviceptr address, size_t bytes) {
  for (CUdeviceptr covered = address; covered < address + bytes;) {
    auto found = The<Reservations>().upper_bound(covered);
    if (found == The<Reservations>().begin()) return false;
    --found;
    if (found->first + found->second <= covered) return false;
    covered = found->first + found->second;
  }
  return true;
}

// The mappings that make up exactly this range.
std::vector<CUdeviceptr> WholeMappings(CUdeviceptr address, size_t bytes) {
  std::vector<CUdeviceptr> starts;
  CUdeviceptr next = address;
  while (next < address + bytes) {
    RequireValid(The<Mappings>().contains(next));
    starts.push_back(next);
    next += The<Regions>()[next].bytes;
  }
  RequireValid(bytes > 0 && next == address + bytes);
  return starts;
}

}  // namespace

namespace api {

void MemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                                 CUmemAllocationGranularity_flags) {
  RequireValid(properties != nullptr);
  Out(granularity) = kPageBytes;
}

void MemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment, CUdeviceptr hint,
                       unsigned long long flags) {
  RequireValid(address != nullptr && bytes > 0 && bytes % kPageBytes == 0 && flags == 0 &&
               hint % kPageBytes == 0 && (alignment & (alignment - 1)) == 0);
  *address = ReserveAddresses(bytes, std::max(alignment, kPageBytes), hint);
  The<Reservations>()[*address] = bytes;
}

void MemAddressFree(CUdeviceptr address, size_t bytes) {
  const auto found = The<Reservations>().find(address);
  RequireValid(found != The<Reservations>().end() && found->second == bytes &&
               !AnyMapped(address, bytes));
  The<Reservations>().erase(found);
  ReleaseAddresses(address, bytes);
}

void MemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
               const CUmemAllocationProp* properties, unsigned long long flags) {
  RequireValid(handle != nullptr && bytes > 0 && bytes % kPageBytes == 0 && flags == 0 &&
               Out(properties).type == CU_MEM_ALLOCATION_TYPE_PINNED);
  const bool is_on_host = IsHost(properties->location);
  RequireValid(is_on_host || properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
  Require(properties->requestedHandleTypes != CU_MEM_HANDLE_TYPE_FABRIC, CUDA_ERROR_NOT_SUPPORTED);
  *handle = reinterpret_cast<CUmemGenericAllocationHandle>(
      PhysicalHandles::Add(std::make_shared<PhysicalMemory>(bytes, *properties)));
  if (!is_on_host) Count(properties->location.id, Counter::kAllocations);
}

// The memory lasts until it is unmapped as well.
void MemRelease(CUmemGenericAllocationHandle handle) {
  const auto memory = GetPhysical(handle);
  if (--memory->references == 0) PhysicalHandles::Remove(memory.get());
}

void MemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* pointer) {
  const Regions::value_type* found = RegionAt(reinterpret_cast<CUdeviceptr>(pointer));
  RequireValid(handle != nullptr && found != nullptr && found->second.origin == Region::kMapped);
  const auto& memory = The<Mappings>()[found->first];
  ++memory->references;
  *handle = reinterpret_cast<CUmemGenericAllocationHandle>(PhysicalHandles::Add(memory));
}

void MemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                          CUmemGenericAllocationHandle handle) {
  Out(properties) = GetPhysical(handle)->properties;
}

void MemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
            unsigned long long flags) {
  const auto memory = GetPhysical(handle);
  RequireValid(bytes > 0 && bytes <= memory->bytes && offset == 0 && flags == 0 &&
               (address | bytes) % kPageBytes == 0 && Reserved(address, bytes) &&
               !AnyMapped(address, bytes));
  // An old size of 0 maps the same pages a second time.
  Require(mremap(memory->pages, 0, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, address) != MAP_FAILED,
          CUDA_ERROR_OUT_OF_MEMORY);
  The<Mappings>()[address] = memory;
  AddRegion(address, {.origin = Region::kMapped,
                      .kind = memory->is_on_host ? MemoryKind::kPinned : MemoryKind::kDevice,
                      .bytes = bytes,
                      .device = memory->is_on_host ? 0 : memory->properties.location.id,
                      .accessible = false});
}

void MemUnmap(CUdeviceptr address, size_t bytes) {
  for (CUdeviceptr start : WholeMappings(address, bytes)) {
    The<Regions>().erase(start);
    The<Mappings>().erase(start);
  }
  void* pages = mmap(reinterpret_cast<void*>(address), bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
  Require(pages != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  for (int advice : {MADV_DONTDUMP, MADV_NOHUGEPAGE}) madvise(pages, bytes, advice);
}

// A region's flags hold one bit for each device that may use it, and the highest for the host.
void MemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* access, size_t count) {
  RequireValid(access != nullptr && count > 0);
  for (CUdeviceptr start : WholeMappings(address, bytes)) {
    Region& region = The<Regions>()[start];
    for (const CUmemAccessDesc& wanted : std::span(access, count)) {
      const unsigned bit = 1U << (IsHost(wanted.location) ? 31 : Card(wanted.location.id));
      region.flags = wanted.flags != 0 ? region.flags | bit : region.flags & ~bit;
    }
    region.accessible = region.flags != 0;
  }
}

}  // namespace api
}  // namespace gpurewind::standin
