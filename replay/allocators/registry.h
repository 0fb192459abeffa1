#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "replay/allocators/allocator.h"

namespace gpurewind::replay {

// An allocator with its options, as --allocator names it.
struct AllocatorModel {
  std::string spelling;
  AllocatorFactory make;
  // Equal for models that behave alike, however they were spelled.
  std::string identity;
  // What a reader of its results should know: options that are not modelled, and whether the model
  // has been checked against the real thing.
  std::vector<std::string> caveats;
  bool needs_capacity = false;  // it takes a share of the card
};

// NAME[:OPTIONS]
Result<AllocatorModel> ParseAllocator(std::string_view spelling);

// Each is in the file of its name, and takes the text after the colon.
Result<AllocatorModel> AsyncModel(std::string_view options);
Result<AllocatorModel> BfcModel(std::string_view options);
Result<AllocatorModel> CupyModel(std::string_view options);
Result<AllocatorModel> DirectModel(std::string_view options);
Result<AllocatorModel> TorchModel(std::string_view options);

// PyTorch's cache of pinned host memory.
AllocatorFactory PinnedModel();

}  // namespace gpurewind::replay
