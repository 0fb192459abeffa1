// A launch takes a CUfunction or a CUkernel. Which queries take which is not documented.
#include "replay/gpu/device/hold_ptx.h"
#include "tools/gpu_check/probe/probe.h"

namespace gpurewind::replay::gpu {
namespace {

void SayStatus(const auto& call, auto... arguments) {
  Say(call.name, static_cast<int>(call.Try(arguments...)));
}

}  // namespace

// The status of each cuFunc* query, for a CUkernel.
void AskKernelHandles(Probe& /*probe*/) {
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  const auto load = GPUREWIND_FIND_CALL(LibraryLoadData, 12000);
  load(&library, replay::gpu::kHoldPtx, nullptr, nullptr, 0U, nullptr, nullptr, 0U);
  GPUREWIND_FIND_CALL(LibraryGetKernel, 12000)(&kernel, library, "gpurewind_hold");

  auto* function = reinterpret_cast<CUfunction>(kernel);
  const char* name = nullptr;
  size_t offset = 0;
  size_t size = 0;
  int value = 0;
  CUmodule module = nullptr;
  constexpr auto kAttribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  SayStatus(GPUREWIND_FIND_CALL(FuncGetName, 12030), &name, function);
  SayStatus(GPUREWIND_FIND_CALL(FuncGetParamInfo, 12040), function, 0U, &offset, &size);
  SayStatus(GPUREWIND_FIND_CALL(FuncGetAttribute, 2020), &value, kAttribute, function);
  SayStatus(GPUREWIND_FIND_CALL(FuncSetAttribute, 9000), function, kAttribute, 1024);
  SayStatus(GPUREWIND_FIND_CALL(FuncGetModule, 11000), &module, function);
  SayStatus(GPUREWIND_FIND_CALL(KernelGetName, 12030), &name, kernel);
  SayStatus(GPUREWIND_FIND_CALL(KernelGetParamInfo, 12040), kernel, 0U, &offset, &size);
}

}  // namespace gpurewind::replay::gpu
