// The few kernels of PyTorch through which its object collectives pass their sizes and pickles.
// With stale values there, ranks would disagree on a collective's size, and hang. Each is known by
// its mangled name, which fixes the types of its arguments.

#include <algorithm>
#include <cstring>
#include <numeric>
#include <string_view>

#include "standin/driver/kernels.h"
#include "standin/driver/memory.h"

namespace gpurewind::standin {
namespace {

using Effect = std::function<CUresult()>;

// Anything longer is not a list of sizes, and is left as it is.
constexpr int kMaxSizes = 1024;

template <typename T>
T* Elements(CUdeviceptr address, size_t count) {
  const bool mapped = Mapped(address) && Mapped(address + count * sizeof(T) - 1);
  Require(mapped, CUDA_ERROR_ILLEGAL_ADDRESS);
  return reinterpret_cast<T*>(address);
}

template <typename Body>
Effect Faulting(Body body) {
  return [body] {
    try {
      body();
    } catch (const Failure& failure) {
      return static_cast<CUresult>(failure.status);
    }
    return CUDA_SUCCESS;
  };
}

// The arguments are a count, a functor, and the addresses of the output and of each input.
template <typename Output, size_t kInputs, typename Function>
Effect ElementWise(void** arguments, Function function) {
  const auto count = ValueAt<int>(arguments[0]);
  const auto addresses = ValueAt<std::array<CUdeviceptr, 1 + kInputs>>(arguments[2]);
  if (count <= 0 || count > kMaxSizes) return {};
  return Faulting([=] {
    const auto* first = Elements<int64_t>(addresses[1], count);
    const auto* last = Elements<int64_t>(addresses[kInputs], count);
    std::transform(first, first + count, last, Elements<Output>(addresses[0], count), function);
  });
}

Effect Compare(void** arguments) {
  enum Test { kAtLeast, kAbove, kAtMost, kBelow };
  const auto test = ValueAt<Test>(arguments[1]);
  return ElementWise<bool, 2>(arguments, [test](int64_t a, int64_t b) {
    if (a == b) return test == kAtLeast || test == kAtMost;
    return (a > b) == (test == kAtLeast || test == kAbove);
  });
}

Effect Add(void** arguments) {
  const auto factor = ValueAt<uint64_t>(arguments[1]);
  return ElementWise<uint64_t, 2>(arguments,
                                  [factor](uint64_t a, uint64_t b) { return a + factor * b; });
}

Effect AddNumber(void** arguments) {
  const auto [number, factor] = ValueAt<std::array<uint64_t, 2>>(arguments[1]);
  return ElementWise<uint64_t, 1>(
      arguments, [term = factor * number](uint64_t a, uint64_t) { return a + term; });
}

// Of a whole, contiguous tensor. The argument is ReduceOp, from ATen/native/cuda/Reduce.cuh.
Effect Sum(void** arguments) {
  struct Offsets {
    int dimensions;
    unsigned sizes_and_dividers[25][3];
    unsigned strides[25];
  };
  struct Reduction {
    uint64_t functor_and_identity[2];
    int element_bytes;
    int inputs;
    int outputs;
    int schedule[13];
    Offsets input;
    Offsets output;
    unsigned more_output_strides[25];
    CUdeviceptr from;
    CUdeviceptr to;
  };
  const auto sum = ValueAt<Reduction>(arguments[0]);
  const bool contiguous =
      sum.inputs == 1 || (sum.input.dimensions == 1 && sum.input.strides[0] == sizeof(uint64_t));
  // In a release with another layout, the addresses would lead nowhere.
  if (sum.outputs != 1 || sum.inputs <= 0 || sum.inputs > kMaxSizes || !contiguous ||
      sum.element_bytes != sizeof(uint64_t) || !Mapped(sum.from) || !Mapped(sum.to)) {
    return {};
  }
  return Faulting([count = sum.inputs, from = sum.from, to = sum.to] {
    const auto* terms = Elements<uint64_t>(from, count);
    *Elements<uint64_t>(to, 1) = std::accumulate(terms, terms + count, uint64_t{0});
  });
}

// Of contiguous tensors, along their first dimension.
template <typename Element>
Effect Concatenate(void** arguments, unsigned tensors) {
  constexpr unsigned kBatch = 128;
  struct Inputs {
    CUdeviceptr addresses[kBatch];
    unsigned first_rows[kBatch];
    unsigned rows[kBatch];
    unsigned elements[kBatch];
  };
  const auto output = ValueAt<CUdeviceptr>(arguments[0]);
  const auto inputs = ValueAt<Inputs>(arguments[1]);
  const size_t row_bytes = ValueAt<unsigned>(arguments[4]) * sizeof(Element);
  return Faulting([=] {
    for (unsigned i = 0; i < std::min(tensors, kBatch); ++i) {
      const size_t bytes = inputs.elements[i] * sizeof(Element);
      if (bytes == 0 || bytes > The<Settings>().payload_limit) continue;
      std::memmove(Elements<char>(output + inputs.first_rows[i] * row_bytes, bytes),
                   Elements<char>(inputs.addresses[i], bytes), bytes);
    }
  });
}

}  // namespace

PyTorchKernel FindPyTorchKernel(std::string_view name) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  if (!name.starts_with("_ZN2at6native")) return {};
  const auto whatever_the_grid = [](Effect (*make)(void**)) {
    return [make](void** arguments, unsigned) { return make(arguments); };
  };
  if (has("vectorized_elementwise_kernel") || has("LoadWithoutCast")) {
    if (has("14CompareFunctorIlEE") && !has("compare_scalar")) return whatever_the_grid(Compare);
    if (has("15CUDAFunctor_addIlEE")) return whatever_the_grid(Add);
    if (has("21CUDAFunctorOnSelf_addIlEE")) return whatever_the_grid(AddNumber);
  }
  if (has("13reduce_kernel") && has("11sum_functorIlllE")) return whatever_the_grid(Sum);
  if (has("CatArrayBatchedCopy")) {
    if (has("OpaqueTypeILj1EEEjLi1ELi128ELi1E")) return Concatenate<uint8_t>;
    if (has("OpaqueTypeILj8EEEjLi1ELi128ELi1E")) return Concatenate<uint64_t>;
  }
  return {};
}

}  // namespace gpurewind::standin
