#include "tests/recorder/jobs/scenario.h"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

namespace gpurewind::test {
namespace {

const char* argument = "";

std::map<std::string, void (*)()>& Scenarios() {
  static std::map<std::string, void (*)()> scenarios;
  return scenarios;
}

}  // namespace

void Require(bool holds, const char* what, int line) {
  if (holds) return;
  std::fprintf(stderr, "line %d failed: %s\n", line, what);
  std::_Exit(99);
}

bool AddScenario(const char* name, void (*run)()) { return Scenarios().emplace(name, run).second; }

const char* Argument() { return argument; }

void Log(const char* word, long number) {
  std::printf("%s %ld\n", word, number);
  std::fflush(stdout);
}

Device::Device() {
  OK(cuInit(0));
  OK(cuCtxCreate(&context, nullptr, 0, 0));
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  OK(cuModuleLoadData(&module, R"(
      .version 7.0 .target sm_52 .address_size 64
      .visible .entry plain(.param .u64 unused) { ret; }
      .visible .entry timer(.param .u64 nanoseconds) { .reg .u64 t; mov.u64 t, %globaltimer; }
      .visible .entry crash() { trap; })"));
}

CUfunction Device::Kernel(const char* name) const {
  CUfunction function = nullptr;
  OK(cuModuleGetFunction(&function, module, name));
  return function;
}

CUresult Device::Launch(const char* name, CUstream on, uint64_t value, unsigned blocks) const {
  void* arguments[] = {&value};
  return cuLaunchKernel(Kernel(name), blocks, 1, 1, 32, 1, 1, 0, on, arguments, nullptr);
}

}  // namespace gpurewind::test

int main(int argc, char** argv) {
  using namespace gpurewind::test;  // NOLINT(google-build-using-namespace)
  REQUIRE(argc > 1 && Scenarios().contains(argv[1]));
  if (argc > 2) argument = argv[2];
  Scenarios()[argv[1]]();
}
