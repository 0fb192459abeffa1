// The launches of ATen/native/cuda/CUDALoops.cuh, and arange.

#include "standin/driver/torch/aten.h"
#include "standin/driver/torch/functors.h"

namespace gpurewind::standin {
namespace {

// Arithmetic on more floats than this is the model's, which is not worth the time.
constexpr size_t kMaxFloats = 4096;

// Where an input is not computed, `otherwise` may still know the one value of all the output.
Effect ComputingOr(const std::vector<Tensor>& inputs, const Tensor& output,
                   const Computation& compute,
                   const std::function<std::optional<Number>()>& otherwise) {
  return Attempting({output}, [=] {
    if (std::ranges::all_of(inputs, &Tensor::CanBeRead)) {
      compute(inputs, {&output, 1});
      return true;
    }
    const std::optional<Number> value = otherwise();
    if (value) output.Store(Numbers(output.count(), *value));
    return value.has_value();
  });
}

// The output comes first.
Effect Applying(const Functor& functor, const char* object, std::vector<Tensor> tensors) {
  const Tensor output = tensors.front();
  tensors.erase(tensors.begin());
  const bool is_all_floats =
      IsFloating(output.type) && std::ranges::all_of(tensors, IsFloating, &Tensor::type);
  if (!functor.bind || (is_all_floats && output.count() > kMaxFloats)) {
    return Attempting({output}, {});
  }
  BoundFunctor bound = functor.bind(object);
  // What was not computed is taken to be finite, so that a job's checks for NaN pass.
  if (functor.tests_equality && tensors.size() == 2 && tensors[0].address == tensors[1].address &&
      tensors[0].dimensions == tensors[1].dimensions) {
    bound.for_any_finite = bound.apply({});
  }
  const auto compute = [apply = bound.apply](auto inputs, auto outputs) {
    std::vector<Numbers> operands;
    for (const Tensor& input : inputs) operands.push_back(input.Load());
    Numbers results(outputs[0].count());
    for (size_t i = 0; i < results.size(); ++i) {
      Operands x{};
      for (size_t each = 0; each < operands.size(); ++each) x[each] = operands[each][i];
      results[i] = apply(x);
    }
    outputs[0].Store(results);
  };
  if (!bound.for_any_finite && !functor.absorbing) return Computing(tensors, {output}, compute);
  return ComputingOr(tensors, output, compute, [=]() -> std::optional<Number> {
    if (bound.for_any_finite) return bound.for_any_finite;
    // Generation ends at its greatest length, whatever tokens it made.
    const bool is_absorbed = std::ranges::any_of(tensors, [&](const Tensor& input) {
      return input.CanBeRead() &&
             std::ranges::count(input.Load(), *functor.absorbing) == std::ssize(input.Offsets());
    });
    return is_absorbed ? functor.absorbing : std::nullopt;
  });
}

Scalar TypeOf(const Functor& functor, size_t tensor) {
  return tensor == 0 ? functor.output : functor.inputs[tensor - 1];
}

// The arguments are a count, the functor and the addresses; with casts, then two empty calculators,
// and the types of the inputs and of the output.
AtenKernel Contiguous(const Functor& functor, bool casts) {
  return [=](void** arguments, const CUDA_KERNEL_NODE_PARAMS&) {
    std::vector<Tensor> tensors;
    for (size_t i = 0; i <= functor.inputs.size(); ++i) {
      const auto address = ValueAt<CUdeviceptr>(static_cast<char*>(arguments[2]) + 8 * i);
      const Scalar type = !casts   ? TypeOf(functor, i)
                          : i == 0 ? ValueAt<Scalar>(arguments[6])
                                   : ValueAt<Scalar>(static_cast<char*>(arguments[5]) + i - 1);
      tensors.push_back(Tensor::Vector(address, type, ValueAt<unsigned>(arguments[0])));
    }
    return Applying(functor, static_cast<char*>(arguments[1]), std::move(tensors));
  };
}

// The second argument is a closure: a calculator, the addresses, the functor, and any types.
AtenKernel Strided(const Functor& functor, bool casts) {
  return [=](void** arguments, const CUDA_KERNEL_NODE_PARAMS&) -> Effect {
    const size_t count = functor.inputs.size() + 1;
    const char* closure = static_cast<char*>(arguments[1]);
    const char* addresses = closure + RoundUp(CalculatorBytes(count), 8);
    const char* object = addresses + 8 * count;
    std::vector<Tensor> tensors;
    for (size_t i = 0; i < count; ++i) {
      auto dimensions = DimensionsIn(closure, count, i, ValueAt<unsigned>(arguments[0]));
      if (!dimensions) return {};
      tensors.push_back(
          {ValueAt<CUdeviceptr>(addresses + 8 * i),
           casts && functor.bind ? ValueAt<Scalar>(object + functor.bytes + i) : TypeOf(functor, i),
           std::move(*dimensions)});
    }
    return tensors[0].contents != nullptr ? Applying(functor, object, std::move(tensors))
                                          : Effect();
  };
}

// The closure holds the start, and then the step.
AtenKernel Arange(Scalar type, bool has_long_count) {
  const Scalar own = !IsFloating(type) ? Scalar::kLong : MathTypeOf(type);
  return [=](void** arguments, const CUDA_KERNEL_NODE_PARAMS&) {
    const Number start = NumberAt(arguments[1], own);
    const Number step = NumberAt(static_cast<char*>(arguments[1]) + SizeOf(own), own);
    const size_t count =
        has_long_count ? ValueAt<size_t>(arguments[0]) : ValueAt<unsigned>(arguments[0]);
    return Computing({}, {Tensor::Vector(ValueAt<CUdeviceptr>(arguments[2]), type, count)},
                     [=](auto, auto outputs) {
                       Numbers values(count);
                       for (size_t i = 0; i < count; ++i) values[i] = start + step * i;
                       outputs[0].Store(values);
                     });
  };
}

// Every arange's lambda takes an index, so only its place among the dispatched types tells.
std::optional<Scalar> TypeOfArange(std::string_view name) {
  const std::string_view output = name.substr(0, name.find("::{lambda(long)#1}"));
  constexpr std::pair<std::string_view, Scalar> kCases[] = {{"#3}", Scalar::kInt},
                                                            {"#4}", Scalar::kLong},
                                                            {"#6}", Scalar::kDouble},
                                                            {"#7}", Scalar::kFloat}};
  for (const auto& [place, type] : kCases) {
    if (output.substr(output.rfind('#')).starts_with(place)) return type;
  }
  return std::nullopt;
}

}  // namespace

AtenKernel FindElementwiseKernel(std::string_view name) {
  if (name.starts_with("elementwise_kernel_with_index<") && Contains(name, "arange_cuda_out") &&
      Contains(name, "::{lambda(long)#1}")) {
    const std::optional<Scalar> type = TypeOfArange(name);
    return type ? Arange(*type, ScalarAfter(name, "<") == Scalar::kLong) : AtenKernel();
  }
  const auto after = [&](std::string_view marker) {
    return Contains(name, marker) ? FunctorNamed(name.substr(name.find(marker) + marker.size()))
                                  : std::nullopt;
  };
  if (name.starts_with("elementwise_kernel<")) {
    const bool casts = !Contains(name, "gpu_kernel_impl_nocast<");
    const auto functor = after(casts ? "gpu_kernel_impl<" : "gpu_kernel_impl_nocast<");
    return functor ? Strided(*functor, casts) : AtenKernel();
  }
  const bool is_unrolled = name.starts_with("unrolled_elementwise_kernel<");
  if (!is_unrolled && !name.starts_with("vectorized_elementwise_kernel<")) return {};
  if (const auto functor = after(is_unrolled ? "<" : ", ")) {
    return Contiguous(*functor, Contains(name, "LoadWithCast<"));
  }
  return [](void** arguments, const CUDA_KERNEL_NODE_PARAMS&) {
    return Attempting({{ValueAt<CUdeviceptr>(arguments[2]), Scalar::kFloat}}, {});
  };
}

}  // namespace gpurewind::standin
