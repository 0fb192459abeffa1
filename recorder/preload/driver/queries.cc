// Driver calls that only ask or configure, and that frameworks make in every step. They are
// recorded only when they return the error of an earlier launch.
#include "recorder/preload/driver/call.h"

namespace gpurewind::recorder::preload {
namespace {

struct QueryLayer : DriverLayer {
  template <typename Handler, typename Function, typename... Arguments>
  static CUresult Run(const Hook& hook, Function real, const void* /*caller*/,
                      Arguments... arguments) {
    const CUresult status = real(arguments...);
    return this_thread.in_driver ? status : RecordIfFault(hook.name, status);
  }
};

CUresult NoHandler(auto&&...);

// The header hides these older forms.
using PFN_cuCtxPushCurrent_v2000 = PFN_cuCtxPushCurrent_v4000;
using PFN_cuEventDestroy_v2000 = PFN_cuEventDestroy_v4000;
using PFN_cuStreamGetCaptureInfo_v10010 = CUresult (*)(CUstream, CUstreamCaptureStatus*,
                                                       cuuint64_t*);
using PFN_cuStreamGetCaptureInfo_v10010_ptsz = PFN_cuStreamGetCaptureInfo_v10010;

}  // namespace

// As in table.cc.
#define CALL(name, suffix, version) \
  GPUREWIND_HOOK(name##suffix, PFN_##name##_v##version, QueryLayer, NoHandler, #name, version)
#define STREAM_CALL(name, suffix, version, twin_suffix, twin_version)                              \
  GPUREWIND_HOOK(name##suffix, PFN_##name##_v##version, QueryLayer, NoHandler, #name, version)     \
  GPUREWIND_HOOK(name##suffix##twin_suffix, PFN_##name##_v##twin_version##twin_suffix, QueryLayer, \
                 NoHandler, #name, twin_version, true)

// clang-format off
CALL(cuCtxGetDevice,              ,    2000)
CALL(cuCtxGetDevice,              _v2, 13000)
CALL(cuCtxSetCurrent,             ,    4000)
CALL(cuCtxPushCurrent,            ,    2000)
CALL(cuCtxPushCurrent,            _v2, 4000)
CALL(cuCtxGetLimit,               ,    3010)
CALL(cuCtxSetLimit,               ,    3010)
CALL(cuCtxGetStreamPriorityRange, ,    5050)

STREAM_CALL(cuStreamIsCapturing,    ,    10000, _ptsz, 10000)
STREAM_CALL(cuStreamGetCaptureInfo, ,    10010, _ptsz, 10010)
STREAM_CALL(cuStreamGetCaptureInfo, _v2, 11030, _ptsz, 11030)
STREAM_CALL(cuStreamGetCaptureInfo, _v3, 12030, _ptsz, 12030)
STREAM_CALL(cuStreamGetCtx,         ,    9020,  _ptsz, 9020)
STREAM_CALL(cuStreamGetCtx,         _v2, 12050, _ptsz, 12050)
STREAM_CALL(cuStreamGetDevice,      ,    12080, _ptsz, 12080)
STREAM_CALL(cuStreamGetFlags,       ,    5050,  _ptsz, 7000)
STREAM_CALL(cuStreamGetId,          ,    12000, _ptsz, 12000)
STREAM_CALL(cuStreamGetPriority,    ,    5050,  _ptsz, 7000)

CALL(cuEventCreate,      ,    2000)
CALL(cuEventDestroy,     ,    2000)
CALL(cuEventDestroy,     _v2, 4000)
CALL(cuEventElapsedTime, ,    2000)
CALL(cuEventElapsedTime, _v2, 12080)

CALL(cuPointerGetAttribute,     ,    4000)
CALL(cuPointerGetAttributes,    ,    7000)
CALL(cuMemHostGetDevicePointer, _v2, 3020)
CALL(cuMemPoolGetAttribute,     ,    11020)
CALL(cuMemAdvise,               ,    8000)
CALL(cuMemAdvise,               _v2, 12020)

CALL(cuFuncLoad,                                           , 12040)
CALL(cuFuncGetAttribute,                                   , 2020)
CALL(cuFuncSetAttribute,                                   , 9000)
CALL(cuFuncSetCacheConfig,                                 , 3000)
CALL(cuKernelGetAttribute,                                 , 12000)
CALL(cuKernelSetAttribute,                                 , 12000)
CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor,          , 6050)
CALL(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, , 7000)
CALL(cuOccupancyMaxActiveClusters,                         , 11070)
CALL(cuOccupancyMaxPotentialBlockSize,                     , 6050)
// clang-format on

}  // namespace gpurewind::recorder::preload
