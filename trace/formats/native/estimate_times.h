#pragma once

#include <span>

#include "schema/retention/measured_lengths.h"
#include "trace/derived/stream_order.h"

namespace gpurewind::inline trace {

// Gives times to the operations marked Estimated, in `process` and `order` alike. Each lasts as
// long as its like did elsewhere in the trace, and all are stretched or squeezed to agree with the
// moments at which the host saw them finished. `earlier` are lengths from before the process's
// rows, with StringIds for names.
void EstimateTimes(Process& process, StreamOrder& order,
                   std::span<const schema::MeasuredLength> earlier);

}  // namespace gpurewind::inline trace
