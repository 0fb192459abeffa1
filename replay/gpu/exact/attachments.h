// Reads the structs of schema/capture.fbs from Attachments, which may be cut short or damaged.
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <string_view>
#include <vector>

#include "schema/capture.h"
#include "trace/model/trace.h"

namespace gpurewind::replay::gpu {

namespace stored = schema::capture;

template <typename T>
T ValueAt(std::string_view bytes, size_t offset = 0) {
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data() + offset, sizeof value);
  return value;
}

// Takes `count` values off the front. False, with no change, if there are fewer.
template <typename T>
bool TakeValues(std::string_view& bytes, size_t count, std::vector<T>& values) {
  if (count > bytes.size() / sizeof(T)) return false;
  for (size_t i = 0; i < count; ++i) values.push_back(ValueAt<T>(bytes, i * sizeof(T)));
  bytes.remove_prefix(count * sizeof(T));
  return true;
}

template <typename T>
struct Record {
  T value;
  std::string_view tail;  // the bytes after it, which the trace holds
};

// Empty if the attachment is of another type.
template <typename T>
std::optional<Record<T>> ReadAs(const Names& names, const Attachment& attachment) {
  const std::string_view bytes = attachment.bytes;
  if (names[attachment.name] != stored::kName<T> || bytes.size() < sizeof(T)) return std::nullopt;
  return Record<T>{ValueAt<T>(bytes), bytes.substr(sizeof(T))};
}

// The call that an attachment is about, or kNoIndex.
inline Index CallOf(const Process& process, const Attachment& attachment) {
  for (const Call& call :
       std::ranges::equal_range(process.calls, attachment.time, {}, &Call::start)) {
    if (process.threads[call.thread].id == attachment.thread_id) {
      return static_cast<Index>(&call - process.calls.data());
    }
  }
  return kNoIndex;
}

}  // namespace gpurewind::replay::gpu
