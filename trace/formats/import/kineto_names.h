// How Kineto's writers, old and new, spell things.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "base/lists/model_facts.h"
#include "trace/formats/import/timeline_builder.h"
#include "trace/formats/syntax/value.h"

namespace gpurewind::inline trace::formats::kineto {

enum class Category {
  kOther,
  kIgnored,
  kCall,
  kKernel,
  kCopy,
  kMemset,
  kSync,
  kLabel,
  kOperator,
  kPython
};

inline constexpr std::pair<std::string_view, Category> kCategories[] = {
    {"cpu_op", Category::kOperator},
    {"Operator", Category::kOperator},
    {"operator", Category::kOperator},
    {"python_function", Category::kPython},
    {"cuda_runtime", Category::kCall},
    {"cuda_driver", Category::kCall},
    {"Runtime", Category::kCall},
    {"runtime", Category::kCall},
    {"kernel", Category::kKernel},
    {"Kernel", Category::kKernel},
    {"gpu_memcpy", Category::kCopy},
    {"Memcpy", Category::kCopy},
    {"memcpy", Category::kCopy},
    {"gpu_memset", Category::kMemset},
    {"Memset", Category::kMemset},
    {"memset", Category::kMemset},
    {"cuda_sync", Category::kSync},
    {"user_annotation", Category::kLabel},
    {"gpu_user_annotation", Category::kIgnored},
};

inline constexpr std::string_view kCollectiveOperator = "record_param_comms";
inline constexpr int kMicrosecondPlaces = 3;

inline Category CategoryOf(std::string_view name) {
  for (const auto& [spelling, category] : kCategories) {
    if (name == spelling) return category;
  }
  return Category::kOther;
}

// Older files have no category for the user's labels, and file them among PyTorch's operators.
inline bool IsLabelAmongOperators(std::string_view name) {
  return name.starts_with(kStepPrefix) || name.starts_with(kCollectivePrefix) ||
         name.starts_with("Optimizer.") || name.starts_with(kLoaderRange);
}

// From a name such as "Memcpy HtoD (Pageable -> Device)".
inline CopyRoute RouteOf(std::string_view name) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  if (has("-> Pageable")) return CopyRoute::kToPageable;
  if (has("(Pageable")) return CopyRoute::kFromPageable;
  if (has("DtoH") || has("HtoH")) return CopyRoute::kToPinned;
  return has("HtoD") ? CopyRoute::kFromPinned : CopyRoute::kOther;
}

// A pid or tid: 7, "7" or "stream 7".
inline std::optional<int64_t> TrackNumber(Value id) {
  if (!id.is_string()) return id.integer();
  return Value::String(id.text().substr(id.text().rfind(' ') + 1)).integer();
}

}  // namespace gpurewind::inline trace::formats::kineto
