/* The benchmark compiles this against LTTng's headers. */
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "tests/benchmarks/peers/tracepoint.tp"

void Trace48Bytes(uint64_t number) {
  const uint64_t words[6] = {number, number, number, number, number, number};
  lttng_ust_tracepoint(benchmark, launch, words);
}
