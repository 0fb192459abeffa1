#pragma once

#include "replay/trace/stream_order.h"

namespace gpurewind {

// Gives times to the operations marked Estimated, in `process` and `order` alike. Each lasts as
// long as its like did elsewhere in the trace, and all are stretched or squeezed to agree with the
// moments at which the host saw them finished.
void EstimateTimes(Process& process, StreamOrder& order);

}  // namespace gpurewind
