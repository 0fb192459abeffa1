#pragma once

// The faults that the machine's cards have had, which the driver double tells and NVML's hears.

#include <cstdint>
#include <optional>

namespace gpurewind::standin {

class XidLog {
 public:
  struct Event {
    int card;
    unsigned xid;
  };

  XidLog();

  void Add(const Event& event);

  uint64_t end() const;
  // The machine's first event from `position` on, which is moved past it.
  std::optional<Event> Next(uint64_t& position) const;

 private:
  struct Shared;

  Shared* shared_ = nullptr;
};

}  // namespace gpurewind::standin
