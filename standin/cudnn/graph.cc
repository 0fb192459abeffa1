// The cuDNN double: handles, and the graph API. It has one engine, for graphs with one convolution.

#include <cstring>
#include <map>
#include <optional>

#include "standin/cudnn/library.h"

namespace gpurewind::standin {
namespace {

// Frameworks refuse a cuDNN older than the one that they were built with.
constexpr std::array kVersion = {CUDNN_MAJOR, 99, 0};

struct Session {
  CUstream stream = nullptr;
  int device = 0;
};

struct Descriptor;
using DescriptorPtr = std::shared_ptr<Descriptor>;
using Sessions = Handles<Session, cudnnHandle_t, CUDNN_STATUS_BAD_PARAM>;
using Descriptors = Handles<Descriptor, cudnnBackendDescriptor_t, CUDNN_STATUS_BAD_PARAM>;
using Name = cudnnBackendAttributeName_t;

struct Attribute {
  int64_t count = 0;
  std::string bytes;
  std::vector<DescriptorPtr> descriptors;
};

size_t ElementBytes(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR:
      return 1;
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR:
      return 8;
    case CUDNN_TYPE_FRACTION:
      return sizeof(cudnnFraction_t);
    default:
      return 4;
  }
}

struct Descriptor {
  template <typename T>
  void Set(Name name, T value) {
    attributes[name] = {1, std::string(reinterpret_cast<const char*>(&value), sizeof value)};
  }

  template <typename T>
  std::vector<T> Values(Name name) const {
    const auto found = attributes.find(name);
    if (found == attributes.end()) return {};
    std::vector<T> values(found->second.bytes.size() / sizeof(T));
    found->second.bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
  }

  const std::vector<DescriptorPtr>& Parts(Name name) const {
    const auto found = attributes.find(name);
    Require(found != attributes.end() && !found->second.descriptors.empty(),
            CUDNN_STATUS_BAD_PARAM);
    return found->second.descriptors;
  }

  Tensor TensorAt(Name name) const {
    const Descriptor& tensor = *Parts(name)[0];
    const auto types = tensor.Values<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
    Require(!types.empty(), CUDNN_STATUS_BAD_PARAM);
    return {types[0], tensor.Values<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS)};
  }

  cudnnBackendDescriptorType_t type;
  std::map<Name, Attribute> attributes;
  bool finalized = false;
  // Handed up from an operation to its graph, and on to the engine and the plan.
  std::optional<Convolution> convolution;
};

DescriptorPtr Finalized(cudnnBackendDescriptor_t handle) {
  DescriptorPtr descriptor = Descriptors::Get(handle);
  Require(descriptor->finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
  return descriptor;
}

void FindConvolution(Descriptor& self) {
  const auto tensors = [&](Convolution::Direction direction, Name x, Name filter, Name y) {
    self.convolution = {direction, self.TensorAt(x), self.TensorAt(filter), self.TensorAt(y)};
  };
  const auto inherit = [&](Name part) {
    for (const DescriptorPtr& child : self.Parts(part)) {
      if (child->convolution) self.convolution = child->convolution;
    }
  };
  switch (self.type) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      return tensors(Convolution::kForward, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
      return tensors(Convolution::kBackwardData, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
      return tensors(Convolution::kBackwardFilter, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY);
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
      inherit(CUDNN_ATTR_OPERATIONGRAPH_OPS);
      if (self.convolution)
        return self.Set<int64_t>(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, 1);
      throw Failure{Unimplemented("a cuDNN graph with no convolution", CUDNN_STATUS_NOT_SUPPORTED)};
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
      return inherit(CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
    case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
      return inherit(CUDNN_ATTR_ENGINECFG_ENGINE);
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      return inherit(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    default:
      return;
  }
}

void Finalize(Descriptor& self) {
  FindConvolution(self);
  const bool plan = self.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
  if (plan || self.type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR) {
    Require(self.convolution.has_value(), CUDNN_STATUS_BAD_PARAM);
    self.Set<int64_t>(
        plan ? CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE : CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE,
        self.convolution->WorkspaceBytes());
  }
  if (self.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    auto engine = std::make_shared<Descriptor>(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    engine->attributes[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] = {
        1, {}, self.Parts(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)};
    engine->Set<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, 0);
    Finalize(*engine);
    auto configuration = std::make_shared<Descriptor>(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    configuration->attributes[CUDNN_ATTR_ENGINECFG_ENGINE] = {1, {}, {engine}};
    Finalize(*configuration);
    self.attributes[CUDNN_ATTR_ENGINEHEUR_RESULTS] = {1, {}, {configuration}};
  }
  self.finalized = true;
}

// The bytes from the pointer to the end of its allocation. A framework's allocator hides the rest.
size_t RoomAt(const void* pointer) {
  CUdeviceptr base = 0;
  size_t bytes = 0;
  CUdeviceptr end = Address(pointer);
  CUcontext owner = nullptr;
  DRIVER(cuPointerGetAttribute, 4000).Try(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, end);
  if (DRIVER(cuMemGetAddressRange, 3020).Try(&base, &bytes, end) != CUDA_SUCCESS) return 0;
  // Pools and mappings belong to no context, and may run on into their neighbours.
  return owner != nullptr ? base + bytes - end : SIZE_MAX;
}

}  // namespace

int Enter(const Call& call) { return RunDefinition(call, CUDNN_STATUS_EXECUTION_FAILED); }

CUstream StreamOf(cudnnHandle_t handle) { return Sessions::Get(handle)->stream; }

void Execute(cudnnHandle_t handle, const char* kernel, Nanoseconds duration) {
  LaunchTimedKernel(kernel, StreamOf(handle), duration);
  DriverChannel().Count(Sessions::Get(handle)->device, Counter::kCudnnExecutions);
}

extern "C" {

size_t cudnnGetVersion() { return kVersion[0] * 10000 + kVersion[1] * 100 + kVersion[2]; }

size_t cudnnGetCudartVersion() { return CUDA_VERSION; }

size_t cudnnGetMaxDeviceVersion() { return 100 * kComputeMajor + 10 * kComputeMinor; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return StatusName(status) != nullptr ? StatusName(status) : "CUDNN_UNKNOWN_STATUS";
}

void cudnnGetLastErrorString(char* message, size_t room) {
  if (room > 0) *message = '\0';
}

}  // extern "C"

namespace api {

void GetProperty(libraryPropertyType part, int* value) {
  Require(value != nullptr && part <= PATCH_LEVEL, CUDNN_STATUS_BAD_PARAM);
  *value = kVersion[part];
}

void Create(cudnnHandle_t* handle) {
  UseContext();
  *handle = Sessions::Add(std::make_shared<Session>(nullptr, CurrentDevice()));
}

void Destroy(cudnnHandle_t handle) { Sessions::Remove(handle); }

void SetStream(cudnnHandle_t handle, cudaStream_t stream) {
  Sessions::Get(handle)->stream = stream;
}

void GetStream(cudnnHandle_t handle, cudaStream_t* stream) { *stream = StreamOf(handle); }

void BackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* handle) {
  *handle = Descriptors::Add(std::make_shared<Descriptor>(type));
}

void BackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  if (handle != nullptr) Descriptors::Remove(handle);
}

void BackendSetAttribute(cudnnBackendDescriptor_t handle, Name name,
                         cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  const DescriptorPtr self = Descriptors::Get(handle);
  Require(!self->finalized, CUDNN_STATUS_NOT_INITIALIZED);
  Require(count == 0 || (count > 0 && values != nullptr), CUDNN_STATUS_BAD_PARAM);
  Attribute attribute = {count};
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    for (void* part : std::span(static_cast<void* const*>(values), count)) {
      attribute.descriptors.push_back(std::make_shared<Descriptor>(*Finalized(part)));
    }
  } else if (count > 0) {
    attribute.bytes.assign(static_cast<const char*>(values), count * ElementBytes(type));
  }
  self->attributes[name] = std::move(attribute);
}

void BackendFinalize(cudnnBackendDescriptor_t handle) { Finalize(*Descriptors::Get(handle)); }

// Descriptors are copied into those that the caller has made.
void BackendGetAttribute(cudnnBackendDescriptor_t handle, Name name,
                         cudnnBackendAttributeType_t type, int64_t room, int64_t* count,
                         void* values) {
  const DescriptorPtr self = Finalized(handle);
  if (name == CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION) {
    throw Failure{Unimplemented("serialising a cuDNN plan", CUDNN_STATUS_NOT_SUPPORTED)};
  }
  const auto found = self->attributes.find(name);
  const Attribute attribute = found != self->attributes.end() ? found->second : Attribute{};
  SetIfAsked(count, attribute.count);
  if (values == nullptr || room <= 0) return;
  attribute.bytes.copy(static_cast<char*>(values), room * ElementBytes(type));
  for (size_t i = 0; i < std::min<size_t>(room, attribute.descriptors.size()); ++i) {
    *Descriptors::Get(static_cast<void**>(values)[i]) = *attribute.descriptors[i];
  }
}

void BackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_handle,
                    cudnnBackendDescriptor_t pack_handle) {
  const DescriptorPtr plan = Finalized(plan_handle);
  const DescriptorPtr pack = Finalized(pack_handle);
  Require(plan->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR &&
              pack->type == CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
          CUDNN_STATUS_BAD_PARAM);
  const std::vector<void*> workspace = pack->Values<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  Require(!workspace.empty(), CUDNN_STATUS_BAD_PARAM);
  RequireWorkspace(workspace[0], RoomAt(workspace[0]), plan->convolution->WorkspaceBytes());
  plan->convolution->Run(handle);
}

}  // namespace api
}  // namespace gpurewind::standin
