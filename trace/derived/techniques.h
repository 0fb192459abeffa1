// What a job already does to save memory or time, so that advice can leave it out.
#pragma once

#include <string>

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// Each text is empty if the trace shows nothing of the kind.
struct Techniques {
  bool is_sharded() const { return !sharding.empty(); }

  std::string precision;  // "bfloat16" or "float16"
  bool has_autocast = false;
  bool has_checkpointing = false;
  bool is_compiled = false;
  bool has_ddp = false;
  std::string sharding;                  // "FSDP", "FSDP2" or "other"
  std::optional<int64_t> sharded_units;  // that are gathered apart; 1 if only the whole model is
  std::string optimizer;                 // its class
  std::string optimizer_kernels;         // "fused" or "foreach"

  bool operator==(const Techniques&) const = default;
};

Techniques TechniquesOf(const Process& process, const Names& names);

}  // namespace gpurewind::inline trace
