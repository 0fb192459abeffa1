// The value of PYTORCH_CUDA_ALLOC_CONF, as data.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpurewind::inline trace {

inline constexpr char kExpandableOption[] = "expandable_segments";
inline constexpr char kMemoryFractionOption[] = "per_process_memory_fraction";

// At the commas outside brackets, without spaces.
std::vector<std::string> SplitOptions(std::string_view text);

class TorchOptions {
 public:
  TorchOptions() = default;
  // Leaves out what PyTorch would not have started with: all but names, numbers and lists of them.
  explicit TorchOptions(std::string_view text);

  // Empty if it is not set.
  std::string_view ValueOf(std::string_view key) const;
  // It then comes last.
  void Set(std::string_view key, std::string_view value);

  std::string ToString() const;
  const std::vector<std::pair<std::string, std::string>>& items() const { return items_; }

  bool operator==(const TorchOptions&) const = default;

 private:
  std::vector<std::pair<std::string, std::string>> items_;
};

}  // namespace gpurewind::inline trace
