#include "tests/fuzz/exercise.h"

#include <cstdio>
#include <cstdlib>
#include <ostream>

#include "tests/trace/formats/soundness.h"
#include "trace/formats/export/csv.h"
#include "trace/formats/export/perfetto.h"

namespace gpurewind::test {

void Exercise(const Result<Trace>& trace) {
  const std::string& error = trace.status().message();
  const bool is_one_line = !error.empty() && error.find('\n') == std::string::npos;
  const std::string flaw = trace.ok()    ? FindFlaw(*trace)
                           : is_one_line ? ""
                                         : "not a one-line error";
  if (!flaw.empty()) {
    std::fprintf(stderr, "broken promise: %s\n", flaw.c_str());
    std::abort();
  }
  if (!trace.ok()) return;
  std::ostream nowhere(nullptr);
  WritePerfetto(*trace, nowhere);
  WriteCsv(*trace, nowhere);
}

}  // namespace gpurewind::test
