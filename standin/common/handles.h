#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "standin/common/entry.h"

namespace gpurewind::standin {

// The live objects of one kind, so that a stale or foreign handle is an error and not a crash.
// As with NVIDIA's, a new object may get the handle of a destroyed one.
template <typename Object, typename Handle, int kStaleStatus>
class Handles {
 public:
  static Handle Add(std::shared_ptr<Object> object = std::make_shared<Object>()) {
    const auto handle = reinterpret_cast<Handle>(object.get());
    const std::lock_guard lock(The<Handles>().mutex_);
    The<Handles>().objects_[handle] = std::move(object);
    return handle;
  }

  static std::shared_ptr<Object> Find(const void* handle) {
    Handles& self = The<Handles>();
    const std::lock_guard lock(self.mutex_);
    const auto found = self.objects_.find(handle);
    return found == self.objects_.end() ? nullptr : found->second;
  }

  static std::shared_ptr<Object> Get(const void* handle) {
    std::shared_ptr<Object> object = Find(handle);
    Require(object != nullptr, kStaleStatus);
    return object;
  }

  static std::shared_ptr<Object> Remove(const void* handle) {
    std::shared_ptr<Object> object = Get(handle);
    Forget(handle);
    return object;
  }

  // Like Remove, but a stale handle is no error.
  static void Forget(const void* handle) {
    const std::shared_ptr<Object> destroyed_unlocked = Find(handle);
    const std::lock_guard lock(The<Handles>().mutex_);
    The<Handles>().objects_.erase(handle);
  }

 private:
  std::mutex mutex_;
  std::unordered_map<const void*, std::shared_ptr<Object>> objects_;
};

}  // namespace gpurewind::standin
