// torch.nonzero, which is behind every boolean index: CUB counts and selects, and PyTorch unravels.
// The count sizes the result, so where the mask was not computed it is a bound, and never stale.

#include <cmath>

#include "standin/common/uncomputed_reads.h"
#include "standin/driver/memory.h"
#include "standin/driver/torch/aten.h"

namespace gpurewind::standin {
namespace {

// The first count takes it all, and any others are the partial counts of idle blocks.
Effect Counting(const Tensor& mask, const Tensor& counts) {
  Effect exact = Computing({mask}, {counts}, [](auto inputs, auto outputs) {
    const Numbers values = inputs[0].Load();
    Numbers result(outputs[0].count());
    result[0] = std::ssize(values) - std::ranges::count(values, 0);
    outputs[0].Store(result);
  });
  const Tensor output{counts.address, counts.type, counts.dimensions};
  if (output.contents == nullptr || !output.contents->Holds(output.address, output.extent())) return {};
  return Together({std::move(exact), [output, most = mask.count()] {
                     if (!Mapped(output.address)) return CUDA_ERROR_ILLEGAL_ADDRESS;
                     if (output.contents->IsComputed(output.address, output.extent())) {
                       return CUDA_SUCCESS;
                     }
                     Numbers result(output.count());
                     result[0] = Guesses(kOtherCounts) ? 0 : most;
                     output.Store(result);
                     output.contents->rest = Uncomputed::kCount;
                     return CUDA_SUCCESS;
                   }});
}

// The second pass of a long count, or of any other sum of ints.
Effect AddingCounts(const Tensor& counts, const Tensor& total) {
  if (counts.contents == nullptr || total.contents == nullptr) return {};
  return Together({Computing({counts}, {total},
                             [](auto inputs, auto outputs) {
                               Number sum = 0;
                               for (const Number each : inputs[0].Load()) sum += each;
                               outputs[0].Store({&sum, 1});
                             }),
                   [counts, total] {
                     if (counts.contents->rest != Uncomputed::kCount) return CUDA_SUCCESS;
                     total.Store(counts.Load());
                     total.contents->rest = Uncomputed::kCount;
                     return CUDA_SUCCESS;
                   }});
}

// The output has room for just those that are selected.
Effect Selecting(const Tensor& mask, CUdeviceptr to) {
  const ContentsPtr block = ContentsAt(to);
  if (block == nullptr) return Computing({}, {}, {});
  const size_t room = std::min<size_t>(mask.count(), (block->start() + block->bytes() - to) / 8);
  return Computing({mask}, {Tensor::Vector(to, Scalar::kLong, room)}, [](auto inputs, auto outputs) {
    const Numbers values = inputs[0].Load();
    Numbers places;
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] != 0) places.push_back(i);
    }
    outputs[0].Store(places);
  });
}

// The arguments are the flat places, the sizes, their number, and the number of places.
Effect Unravelling(void** arguments, Scalar index) {
  const auto address = ValueAt<CUdeviceptr>(arguments[0]);
  const auto rank = std::min(ValueAt<unsigned>(arguments[2]), 25U);
  const auto count = static_cast<size_t>(NumberAt(arguments[3], index));
  std::vector<int64_t> sizes;
  for (size_t i = 0; i < rank; ++i) {
    sizes.push_back(std::max<int64_t>(
        std::llrint(NumberAt(static_cast<char*>(arguments[1]) + i * SizeOf(index), index)), 1));
  }
  return Computing({Tensor::Vector(address, Scalar::kLong, count)},
                   {Tensor::Vector(address, Scalar::kLong, count * rank)},
                   [=](auto inputs, auto outputs) {
                     const Numbers flat = inputs[0].Load();
                     Numbers places(count * rank);
                     for (size_t i = 0; i < count; ++i) {
                       int64_t rest = std::llrint(flat[i]);
                       for (size_t axis = rank; axis-- > 0; rest /= sizes[axis]) {
                         places[axis * count + i] = rest % sizes[axis];
                       }
                     }
                     outputs[0].Store(places);
                   });
}

}  // namespace

// An iterator over a mask begins with its pointer. A count's low half is enough: PyTorch splits a
// mask of 2^31 elements.
AtenKernel FindNonzeroKernel(std::string_view name) {
  using Launch = const CUDA_KERNEL_NODE_PARAMS&;
  const auto vector = [](void* address, Scalar type, void* count) {
    return Tensor::Vector(ValueAt<CUdeviceptr>(address), type, ValueAt<unsigned>(count));
  };
  const auto ints = [](void* address, size_t count) {
    return Tensor::Vector(ValueAt<CUdeviceptr>(address), Scalar::kInt, count);
  };
  if (const std::optional<Scalar> index = ScalarAfter(name, "write_indices<")) {
    return [=](void** x, Launch) { return Unravelling(x, *index); };
  }
  const std::optional<Scalar> type = ScalarAfter(name, "NonZeroOp<");
  if (type && Contains(name, "::DeviceReduce")) {
    return [=](void** x, Launch launch) {
      return Counting(vector(x[0], *type, x[2]), ints(x[1], launch.gridDimX));
    };
  }
  if (type && Contains(name, "::DeviceSelectSweepKernel<")) {
    return [=](void** x, Launch) {
      return Selecting(vector(x[1], *type, x[7]), ValueAt<CUdeviceptr>(x[2]));
    };
  }
  if (Contains(name, "::DeviceReduceSingleTileKernel<") && Contains(name, ">(int*, int*, int, ") &&
      (Contains(name, "plus<") || Contains(name, "::Sum"))) {
    return [=](void** x, Launch) {
      return AddingCounts(vector(x[0], Scalar::kInt, x[2]), ints(x[1], 1));
    };
  }
  return {};
}

}  // namespace gpurewind::standin
