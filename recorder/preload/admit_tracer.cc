// Lets a stalled job's stacks be read where Yama lets only ancestors trace a process. The tracer is
// a sibling of the job whose only descendants read stacks: see recorder/stacks/serve.h.
#include <sys/prctl.h>

#include <cerrno>
#include <cstdlib>

#include "recorder/job_messages.h"
#include "recorder/preload/symbols.h"

namespace gpurewind::recorder::preload {
namespace {

constinit unsigned long tracer = 0;

void AdmitTracer() {
  const int jobs_errno = errno;
  prctl(PR_SET_PTRACER, tracer);
  errno = jobs_errno;
}

[[gnu::constructor]] void AdmitTracerHereAndInChildren() {
  const int jobs_errno = errno;
  const char* text = std::getenv(kTracerVariable);
  if (const long pid = text != nullptr ? std::strtol(text, nullptr, 10) : 0; pid > 0) {
    tracer = pid;
    AdmitTracer();
    CallInForkedChildren(AdmitTracer);
  }
  errno = jobs_errno;
}

}  // namespace
}  // namespace gpurewind::recorder::preload
