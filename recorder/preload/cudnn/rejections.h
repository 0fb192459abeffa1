// What a replay needs in order to issue a rejected call again.
#pragma once

#include "recorder/preload/cudnn/layer.h"
#include "schema/capture.h"

namespace gpurewind::recorder::preload {

// cuDNN is asked what the descriptors hold, so this costs nothing until a call fails.
void NoteRejectedConvolution(CudnnCall& call, cudnnStatus_t status,
                             schema::capture::CudnnDirection direction, cudnnTensorDescriptor_t x,
                             cudnnFilterDescriptor_t filter, cudnnConvolutionDescriptor_t window,
                             cudnnTensorDescriptor_t y, int algorithm, size_t supplied);

// The graph API's descriptors cannot be read back, so these log its calls, and only while kernels
// are captured.
void NoteBackendCall(schema::capture::BackendAction action, cudnnBackendDescriptor_t descriptor,
                     cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                     int64_t count, const void* values);
void NoteRejectedPlan(cudnnStatus_t status, cudnnBackendDescriptor_t plan,
                      cudnnBackendDescriptor_t pack, int64_t supplied);

}  // namespace gpurewind::recorder::preload
