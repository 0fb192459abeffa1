#include "recorder/preload/cudnn/rejections.h"

#include <sys/syscall.h>

#include "recorder/preload/capture/store.h"
#include "recorder/preload/driver/streams.h"
#include "schema/cudnn_values.h"

namespace gpurewind::recorder::preload {
namespace {

namespace stored = schema::capture;
using stored::BackendAction;

// A framework that tries algorithms in turn is refused often.
constexpr int kMaxRejections = 256;

PER_PROCESS std::atomic<int> rejections = 0;

stored::CudnnOutcome Outcome(cudnnStatus_t status, int64_t supplied) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  const bool was_in_driver = std::exchange(this_thread.in_driver, true);
  const bool knows = !AnyCaptureIsOpen() && Driver().MemGetInfo(&free_bytes, &total_bytes) == 0;
  const int16_t device = DeviceOf(CurrentContext());
  this_thread.in_driver = was_in_driver;
  return {supplied, knows ? static_cast<int64_t>(free_bytes) : kUnknownSize, status, device};
}

template <typename Function, typename... Arguments>
bool Ask(const CudnnCall& call, const char* symbol, Arguments... arguments) {
  const auto function = call.Sibling<Function>(symbol);
  return function != nullptr && function(arguments...) == CUDNN_STATUS_SUCCESS;
}

#define ASK(symbol, ...) Ask<decltype(&::symbol)>(call, #symbol, __VA_ARGS__)

bool Read(const CudnnCall& call, cudnnTensorDescriptor_t tensor, stored::CudnnTensor& out) {
  cudnnDataType_t type{};
  int rank = 0;
  int dimensions[8] = {};
  int strides[8] = {};
  if (!ASK(cudnnGetTensorNdDescriptor, tensor, 8, &type, &rank, dimensions, strides)) return false;
  out = {type, 0, rank, dimensions, strides};
  return true;
}

bool Read(const CudnnCall& call, cudnnFilterDescriptor_t filter, stored::CudnnTensor& out) {
  cudnnDataType_t type{};
  cudnnTensorFormat_t format{};
  int rank = 0;
  int dimensions[8] = {};
  const int no_strides[8] = {};
  if (!ASK(cudnnGetFilterNdDescriptor, filter, 8, &type, &format, &rank, dimensions)) return false;
  out = {type, format, rank, dimensions, no_strides};
  return true;
}

bool Read(const CudnnCall& call, cudnnConvolutionDescriptor_t window, stored::CudnnWindow& out) {
  int rank = 0;
  int padding[6] = {};
  int strides[6] = {};
  int dilations[6] = {};
  int groups = 1;
  cudnnConvolutionMode_t mode{};
  cudnnDataType_t type{};
  cudnnMathType_t math{};
  if (!ASK(cudnnGetConvolutionNdDescriptor, window, 6, &rank, padding, strides, dilations, &mode,
           &type) ||
      !ASK(cudnnGetConvolutionGroupCount, window, &groups) ||
      !ASK(cudnnGetConvolutionMathType, window, &math)) {
    return false;
  }
  out = {rank, padding, strides, dilations, mode, type, groups, math};
  return true;
}

cudnnStatus_t Create(CudnnCall& call, cudnnBackendDescriptorType_t type,
                     const cudnnBackendDescriptor_t* descriptor) {
  const cudnnStatus_t status = call.Forward();
  if (status == CUDNN_STATUS_SUCCESS && capture::IsOn()) {
    capture::Attach(Now(),
                    stored::BackendCall(Word(*descriptor), 0, 0, type, BackendAction::Create));
  }
  return status;
}

cudnnStatus_t Finalize(CudnnCall& call, cudnnBackendDescriptor_t descriptor) {
  const cudnnStatus_t status = call.Forward();
  if (status == CUDNN_STATUS_SUCCESS && capture::IsOn()) {
    capture::Attach(Now(), stored::BackendCall(Word(descriptor), 0, 0, 0, BackendAction::Finalize));
  }
  return status;
}

}  // namespace

void NoteRejectedConvolution(CudnnCall& call, cudnnStatus_t status,
                             stored::CudnnDirection direction, cudnnTensorDescriptor_t x,
                             cudnnFilterDescriptor_t filter, cudnnConvolutionDescriptor_t window,
                             cudnnTensorDescriptor_t y, int algorithm, size_t supplied) {
  stored::RejectedConvolution rejected;
  if (++rejections > kMaxRejections || !Read(call, x, rejected.mutable_x()) ||
      !Read(call, filter, rejected.mutable_filter()) || !Read(call, y, rejected.mutable_y()) ||
      !Read(call, window, rejected.mutable_window())) {
    return;
  }
  rejected.mutable_outcome() = Outcome(status, static_cast<int64_t>(supplied));
  rejected.mutate_algorithm(algorithm);
  rejected.mutate_direction(direction);
  Define(schema::Attachment(Now(), syscall(SYS_gettid),
                            StaticText(stored::kName<stored::RejectedConvolution>)),
         stored::BytesOf(&rejected));
}

void NoteBackendCall(BackendAction action, cudnnBackendDescriptor_t descriptor,
                     cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                     int64_t count, const void* values) {
  if (!capture::IsOn() || count <= 0 || values == nullptr ||
      (action == BackendAction::Get && type != CUDNN_TYPE_BACKEND_DESCRIPTOR)) {
    return;
  }
  capture::Attach(Now(), stored::BackendCall(Word(descriptor), count, name, type, action),
                  {static_cast<const char*>(values), count * stored::ValueBytes(type)});
}

void NoteRejectedPlan(cudnnStatus_t status, cudnnBackendDescriptor_t plan,
                      cudnnBackendDescriptor_t pack, int64_t supplied) {
  if (!capture::IsOn()) return;
  capture::Attach(Now(), stored::RejectedPlan(Outcome(status, supplied), Word(plan), Word(pack)));
}

GPUREWIND_CUDNN_HOOK(cudnnBackendCreateDescriptor, Create)
GPUREWIND_CUDNN_HOOK(cudnnBackendFinalize, Finalize)

}  // namespace gpurewind::recorder::preload
