// Reads CUPTI's activity records. They grow with each release, so only their stable start is read.
#pragma once

#include <cupti_activity.h>

#include <optional>

#include "schema/records.h"

namespace gpurewind::recorder::preload {

struct DeviceActivity {
  uint64_t start = 0;  // on CUPTI's clock; 0 if unknown
  uint64_t end = 0;    // 0 if unknown or unfinished
  int64_t bytes = kUnknownSize;
  const char* kernel_name = nullptr;
  uint32_t correlation = 0;
  uint32_t stream = 0;
  uint32_t device = 0;
  schema::OperationKind kind = schema::OperationKind::Kernel;
  uint8_t source = 0;  // of a copy, as a CUpti_ActivityMemoryKind
  uint8_t destination = 0;
};

template <typename Record>
DeviceActivity ReadAs(const CUpti_Activity& header, schema::OperationKind kind) {
  static_assert(offsetof(Record, start) == 16 && offsetof(Record, end) == 24);
  const auto& record = reinterpret_cast<const Record&>(header);
  DeviceActivity activity{.start = record.start,
                          .end = record.end,
                          .correlation = record.correlationId,
                          .stream = record.streamId,
                          .device = record.deviceId,
                          .kind = kind};
  if constexpr (requires { record.bytes; }) activity.bytes = static_cast<int64_t>(record.bytes);
  if constexpr (requires { record.name; }) activity.kernel_name = record.name;
  if constexpr (requires { record.srcKind; }) {
    activity.source = record.srcKind;
    activity.destination = record.dstKind;
  }
  return activity;
}

// Empty for a record of any other kind.
inline std::optional<DeviceActivity> ReadActivity(const CUpti_Activity& record) {
  using schema::OperationKind;
  static_assert(offsetof(CUpti_ActivityKernel11, name) == offsetof(CUpti_ActivityKernel9, name));
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return ReadAs<CUpti_ActivityKernel9>(record, OperationKind::Kernel);
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return ReadAs<CUpti_ActivityMemcpy5>(record, OperationKind::Copy);
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return ReadAs<CUpti_ActivityMemcpyPtoP4>(record, OperationKind::Copy);
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return ReadAs<CUpti_ActivityMemset4>(record, OperationKind::Memset);
    default:
      return std::nullopt;
  }
}

}  // namespace gpurewind::recorder::preload
