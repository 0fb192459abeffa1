#pragma once

#include <string>
#include <vector>

#include "replay/trace/trace.h"

namespace gpurewind {

// All text is safe to print.
struct Verdict {
  std::string kind = "unknown";
  std::vector<int32_t> ranks;  // culprits, where they are known
  std::string summary;
  std::vector<std::string> evidence;
  std::vector<std::string> advice;
};

// Says how the job ended. It names a cause only where the trace proves one.
Verdict Diagnose(const Trace& trace);

// "exited with code 1", "was ended by SIGKILL" or "has no recorded end".
std::string HowItEnded(const Process& process);

}  // namespace gpurewind
