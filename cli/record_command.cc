#include "cli/record_command.h"

#include "cli/output.h"

namespace gpurewind {

int RunRecord(const RecordOptions& options) { return Fail(RecordAndExit(options)); }

}  // namespace gpurewind
