// Asks NVML who holds each GPU's memory, and hears its Xid errors. NVML is loaded only once the job
// has used CUDA, and makes no context.
#pragma once

#include <memory>

#include "recorder/supervisor/watch/evidence_log.h"
#include "recorder/supervisor/watch/job_view.h"
#include "recorder/supervisor/watch/ticker.h"

namespace gpurewind::recorder {

class GpuWatch {
 public:
  GpuWatch(const JobView& job, EvidenceLog& log);
  ~GpuWatch();

  void Start();
  void ReadNow() { ticker_.Wake(); }
  void Finish();

 private:
  class Reader;

  Time Tick();

  const JobView& job_;
  EvidenceLog& log_;
  std::unique_ptr<Reader> reader_;
  Time opened_at_ = 0;
  Ticker ticker_;
};

}  // namespace gpurewind::recorder
