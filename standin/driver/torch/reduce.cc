// The launches of ATen/native/cuda/Reduce.cuh, and cumulative sums.

#include <numeric>

#include "standin/driver/torch/aten.h"

namespace gpurewind::standin {
namespace {

using Values = std::span<const Number>;

Number Sum(Values x) { return std::accumulate(x.begin(), x.end(), Number{0}); }
Number Most(Values x) { return std::ranges::max(x); }
Number Least(Values x) { return std::ranges::min(x); }
Number PlaceOfMost(Values x) { return std::ranges::max_element(x) - x.begin(); }
Number PlaceOfLeast(Values x) { return std::ranges::min_element(x) - x.begin(); }

struct Reduction {
  std::string_view name;
  Number (*first)(Values) = nullptr;
  Number (*place)(Values) = nullptr;  // a second output
};

constexpr Reduction kReductions[] = {
    {"sum_functor<", Sum},
    {"and_kernel_cuda", [](Values x) -> Number { return std::ranges::count(x, 0) == 0; }},
    {" or_kernel_cuda",
     [](Values x) -> Number { return std::ranges::count(x, 0) < std::ssize(x); }},
    {"MaxNanFunctor<", Most},
    {"MinNanFunctor<", Least},
    {" ArgMaxOps<", PlaceOfMost},
    {" ArgMinOps<", PlaceOfLeast},
    {" MaxOps<", Most, PlaceOfMost},
    {" MinOps<", Least, PlaceOfLeast}};

struct ReduceOperands {
  Tensor input;  // each output's elements in a row
  Tensor output;
  CUdeviceptr second_output;
};

// In a ReduceOp, the functor and its identity come first, in a size that no name gives. Then follow
// a ReduceConfig, calculators for the input and the outputs, and the addresses.
std::optional<ReduceOperands> OperandsIn(const char* reduction, Scalar from, Scalar to) {
  constexpr size_t kConfigBytes = 64;
  constexpr size_t kMaxFunctorBytes = 48;
  for (size_t start = 4; start <= kMaxFunctorBytes; start += 4) {
    const auto [element_bytes, inputs, outputs] =
        ValueAt<std::array<unsigned, 3>>(reduction + start);
    const size_t calculators = start + kConfigBytes;
    const char* for_outputs = reduction + calculators + CalculatorBytes(1);
    auto within = DimensionsIn(reduction + calculators, 1, 0, inputs);
    const auto across = DimensionsIn(for_outputs, 2, 1, outputs);
    if (element_bytes == 0 || inputs == 0 || outputs == 0 || !within || !across) continue;
    const auto [source, first, second] = ValueAt<std::array<CUdeviceptr, 3>>(
        reduction + RoundUp(calculators + CalculatorBytes(1) + CalculatorBytes(2), 8));
    within->insert(within->end(), across->begin(), across->end());
    ReduceOperands operands{{source, from, *within},
                            {first, to, DimensionsIn(for_outputs, 2, 0, outputs).value()},
                            second};
    if (operands.output.contents != nullptr) return operands;
  }
  return std::nullopt;
}

Effect Reducing(const Reduction& reduction, const ReduceOperands& operands) {
  std::vector<Tensor> outputs = {operands.output};
  if (reduction.place != nullptr) {
    Tensor places{operands.second_output, Scalar::kLong, operands.output.dimensions};
    for (auto& [size, stride] : places.dimensions) stride = stride / SizeOf(outputs[0].type) * 8;
    outputs.push_back(places);
  }
  if (reduction.first == nullptr) return Attempting(outputs, {});
  return Computing({operands.input}, outputs, [reduction](auto inputs, auto results) {
    const Numbers values = inputs[0].Load();
    const size_t length = values.size() / results[0].count();
    for (size_t each = 0; each < results.size(); ++each) {
      Numbers reduced;
      for (size_t start = 0; start < values.size(); start += length) {
        reduced.push_back(
            (each == 0 ? reduction.first : reduction.place)({&values[start], length}));
      }
      results[each].Store(reduced);
    }
  });
}

// Of a contiguous tensor of `outer` x `length` x `inner`, along its middle.
Effect Accumulating(void* from, void* to, Scalar type, size_t outer, size_t length, size_t inner) {
  const size_t size = SizeOf(type);
  const std::vector<Tensor::Dimension> dimensions = {
      {length, inner * size}, {inner, size}, {outer, length * inner * size}};
  return Computing({{ValueAt<CUdeviceptr>(from), type, dimensions}},
                   {{ValueAt<CUdeviceptr>(to), type, dimensions}},
                   [length](auto inputs, auto outputs) {
                     Numbers values = inputs[0].Load();
                     for (size_t i = 0; i < values.size(); ++i) {
                       if (i % length != 0) values[i] += values[i - 1];
                     }
                     outputs[0].Store(values);
                   });
}

}  // namespace

AtenKernel FindReduceKernel(std::string_view name) {
  if (!name.starts_with("reduce_kernel<")) return {};
  const std::optional<Scalar> from = ScalarAfter(name, "ReduceOp<");
  const std::optional<Scalar> to = ScalarAfter(name, ">, unsigned int, ");
  if (!from || !to) return {};
  const auto* found = std::ranges::find_if(
      kReductions, [&](const Reduction& each) { return Contains(name, each.name); });
  const Reduction reduction = found != std::end(kReductions) ? *found : Reduction();
  return [=](void** arguments, const CUDA_KERNEL_NODE_PARAMS&) {
    const auto operands = OperandsIn(static_cast<char*>(arguments[0]), *from, *to);
    return operands ? Reducing(reduction, *operands) : Effect();
  };
}

AtenKernel FindScanKernel(std::string_view name) {
  const std::optional<Scalar> type = ScalarAfter(name, "std::plus<");
  if (!type) return {};
  const auto number = [](void* argument) { return ValueAt<unsigned>(argument); };
  if (name.starts_with("tensor_kernel_scan_innermost_dim<")) {
    return [=](void** x, const CUDA_KERNEL_NODE_PARAMS&) {
      return Accumulating(x[1], x[0], *type, number(x[2]), number(x[3]), 1);
    };
  }
  if (name.starts_with("tensor_kernel_scan_outer_dim<")) {
    return [=](void** x, const CUDA_KERNEL_NODE_PARAMS&) {
      return Accumulating(x[1], x[0], *type, number(x[2]), number(x[4]), number(x[3]));
    };
  }
  // Without an initial value it is inclusive, and from a plain pointer it is the tensor's first
  // part.
  if (Contains(name, "::DeviceScanKernel<") && !Contains(name, "InputValue") &&
      !Contains(name, "terator")) {
    return [=](void** x, const CUDA_KERNEL_NODE_PARAMS&) {
      return Accumulating(x[0], x[1], *type, 1, number(x[6]), 1);
    };
  }
  return {};
}

}  // namespace gpurewind::standin
