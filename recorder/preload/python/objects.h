// Looks into Python objects, for a thread that happens to hold the GIL. Attributes are read from
// dictionaries, never through the object, and garbage is not collected meanwhile: so no property,
// __getattr__ or finaliser of the job's can run.
#pragma once

#include "recorder/preload/python/frames.h"

namespace gpurewind::recorder::preload::python {

using Object = const char*;  // borrowed

// It never waits for the GIL.
bool HoldsGil(const Frame& innermost);

// Only where HoldsGil. Each function takes null, and gives null for what is not there.
class Inspection {
 public:
  explicit Inspection(const Frame& innermost);
  ~Inspection();
  Inspection(const Inspection&) = delete;
  Inspection& operator=(const Inspection&) = delete;

  Object Builtin(const char* name) const;
  Object Imported(const char* name) const;
  // Its own, and not its class's.
  Object Attribute(Object object, const char* name) const;
  Object SelfOf(Object method) const;

  // 0 unless it is a dictionary.
  ssize_t SizeOf(Object dictionary) const;
  // `position` starts at 0.
  bool Next(Object dictionary, ssize_t& position, Object& key, Object& value) const;
  // Empty, or -1, for another type.
  std::string_view TextOf(Object string, std::span<char> buffer) const;
  long NumberOf(Object integer) const;

  // The first class below `type`, at any depth, for which `is_wanted` holds.
  Object FindSubclass(Object type, bool (*is_wanted)(const Inspection&, Object)) const;

 private:
  const Layout& layout_;
  bool was_collecting_;
};

}  // namespace gpurewind::recorder::preload::python
