// torch.nonzero, which is behind every boolean index: CUB counts and selects, and PyTorch unravels.
// The count sizes the result, so where the mask was not computed it is a bound, and never stale.

#include <cmath>
#include <numeric>

#include "standin/common/uncomputed_reads.h"
#include "standin/driver/torch/aten.h"

namespace gpurewind::standin {
namespace {

// The first count takes it all, and any others are the partial counts of idle blocks. `count` gives
// it, and `guess` what the host is to read if the input cannot be.
Effect Counting(const Tensor& input, const Tensor& counts, Number (*count)(const Numbers&),
                const std::function<std::optional<Number>()>& guess) {
  if (counts.contents == nullptr) return {};
  const auto is_guessed = std::make_shared<bool>();
  return Together({Attempting({counts},
                              [=] {
                                const bool is_known = input.CanBeRead();
                                const std::optional<Number> total =
                                    is_known ? count(input.Load()) : guess();
                                Numbers values(counts.count());
                                values[0] = total.value_or(0);
                                counts.Store(values);
                                *is_guessed = !is_known && total;
                                return is_known;
                              }),
                   [=] {
                     if (*is_guessed) counts.contents->rest = Uncomputed::kCount;
                     return CUDA_SUCCESS;
                   }});
}

Effect CountingNonzeros(const Tensor& mask, const Tensor& counts) {
  return Counting(
      mask, counts,
      [](const Numbers& x) -> Number { return std::ssize(x) - std::ranges::count(x, 0); },
      [most = mask.count()] { return Guesses(kOtherCounts) ? 0 : most; });
}

// The second pass of a long count, or of any other sum of ints.
Effect AddingCounts(const Tensor& counts, const Tensor& total) {
  return Counting(
      counts, total,
      [](const Numbers& x) { return std::accumulate(x.begin(), x.end(), Number{0}); },
      [counts]() -> std::optional<Number> {
        if (counts.contents == nullptr || counts.contents->rest != Uncomputed::kCount)
          return std::nullopt;
        return NumberAt(reinterpret_cast<const void*>(counts.address), counts.type);
      });
}

// The output has room for just those that are selected.
Effect Selecting(const Tensor& mask, CUdeviceptr to) {
  const ContentsPtr block = ContentsAt(to);
  if (block == nullptr) return Attempting({}, {});
  const size_t room = std::min<size_t>(mask.count(), (block->start() + block->bytes() - to) / 8);
  return Computing({mask}, {Tensor::Vector(to, Scalar::kLong, room)},
                   [](auto inputs, auto outputs) {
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
  sizes.reserve(rank);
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
      return CountingNonzeros(vector(x[0], *type, x[2]), ints(x[1], launch.gridDimX));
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
