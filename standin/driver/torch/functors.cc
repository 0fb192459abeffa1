#include "standin/driver/torch/functors.h"

#include <cmath>

#include "standin/driver/torch/aten.h"

namespace gpurewind::standin {
namespace {

using std::string_view;

// nvcc lays out a lambda that captures as its captures, and then a pointer.
constexpr size_t kWrapperBytes = 8;

struct Stateless {
  string_view name;
  Number (*apply)(Operands x);
  bool gives_bool = false;
};

Number Bits(Operands x, auto combine) { return combine(std::llrint(x[0]), std::llrint(x[1])); }
Number Wrapping(Operands x) {
  return static_cast<int64_t>(static_cast<uint64_t>(std::llrint(x[0])) * std::llrint(x[1]));
}
Number Floored(Operands x) { return x[1] == 0 ? 0 : std::floor(x[0] / x[1]); }

constexpr Stateless kStateless[] = {
    {"direct_copy_kernel_cuda", [](Operands x) { return x[0]; }},
    {"neg_kernel_cuda", [](Operands x) { return -x[0]; }},
    {"AbsFunctor<", [](Operands x) { return std::abs(x[0]); }},
    {"binary_internal::MulFunctor<", [](Operands x) { return x[0] * x[1]; }},
    {"binary_internal::DivFunctor<", [](Operands x) { return x[0] / x[1]; }},
    {"binary_internal::div_floor_kernel_cuda", Floored},
    {"remainder_kernel_cuda", [](Operands x) { return x[0] - Floored(x) * x[1]; }},
    {"maximum_kernel_cuda",
     [](Operands x) { return std::isnan(x[1]) ? x[1] : std::max(x[0], x[1]); }},
    {"minimum_kernel_cuda",
     [](Operands x) { return std::isnan(x[1]) ? x[1] : std::min(x[0], x[1]); }},
    {"BitwiseAndFunctor<", [](Operands x) { return Bits(x, std::bit_and()); }},
    {"BitwiseOrFunctor<", [](Operands x) { return Bits(x, std::bit_or()); }},
    {"BitwiseXorFunctor<", [](Operands x) { return Bits(x, std::bit_xor()); }},
    {"logical_not_kernel_cuda", [](Operands x) -> Number { return x[0] == 0; }, true},
    {"logical_and_kernel_cuda", [](Operands x) -> Number { return x[0] != 0 && x[1] != 0; }, true},
    {"logical_or_kernel_cuda", [](Operands x) -> Number { return x[0] != 0 || x[1] != 0; }, true},
    {"where_kernel_impl", [](Operands x) { return x[0] != 0 ? x[1] : x[2]; }}};

// How many operands the functors take that are no lambdas.
constexpr std::pair<string_view, size_t> kArities[] = {
    {"FillFunctor<", 0},      {"CUDAFunctorOn", 1},    {"AbsFunctor<", 1},
    {"CUDAFunctor_", 2},      {"CompareFunctor<", 2},  {"Bitwise", 2},
    {"CompareEqFunctor<", 2}, {"binary_internal::", 2}};

// Up to the comma or bracket that ends it.
string_view FirstType(string_view text) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    depth += (text[i] == '(' || text[i] == '<') - (text[i] == ')' || text[i] == '>');
    if (depth < 0 || (depth == 0 && text[i] == ',')) return text.substr(0, i);
  }
  return text;
}

string_view AfterFirstType(string_view text) {
  text.remove_prefix(FirstType(text).size());
  return text.starts_with(", ") ? text.substr(2) : "";
}

std::optional<std::vector<Scalar>> InputsOf(string_view name) {
  constexpr string_view kLambda = "{lambda(";
  if (name.ends_with('}') && Contains(name, kLambda)) {
    std::vector<Scalar> types;
    for (string_view rest = name.substr(name.rfind(kLambda) + kLambda.size());
         !FirstType(rest).empty(); rest = AfterFirstType(rest)) {
      const std::optional<Scalar> type = ScalarNamed(rest);
      if (!type) return std::nullopt;
      types.push_back(*type);
    }
    return types;
  }
  const std::optional<Scalar> type = ScalarAfter(name, "<");
  for (const auto& [start, arity] : kArities) {
    if (type && name.starts_with(start)) return std::vector(arity, *type);
  }
  return std::nullopt;
}

Number Compare(int test, Number a, Number b) {
  return std::array{a >= b, a > b, a <= b, a < b}[test & 3];
}

// `make` takes the int with which the object begins, and the numbers that follow from `start` on.
template <typename Make>
void Carrying(Functor& functor, size_t start, size_t numbers, Scalar type, bool is_lambda,
              Make make) {
  start = RoundUp(start, SizeOf(type));
  functor.bytes = start + numbers * SizeOf(type);
  if (is_lambda) functor.bytes = RoundUp(functor.bytes, kWrapperBytes) + kWrapperBytes;
  functor.bind = [=](const char* object) {
    Operands own{};
    for (size_t i = 0; i < numbers; ++i) own[i] = NumberAt(object + start + i * SizeOf(type), type);
    return BoundFunctor{std::bind_front(make, start > 0 ? ValueAt<int>(object) : 0, own)};
  };
}

void FindStateful(string_view name, Scalar type, Functor& functor) {
  const Scalar math = MathTypeOf(type);
  using X = Operands;
  if (name.starts_with("FillFunctor<")) {
    Carrying(functor, 0, 1, type, false, [](int, X own, X) { return own[0]; });
  } else if (name.starts_with("CUDAFunctor_add<")) {
    Carrying(functor, 0, 1, math, false, [](int, X own, X x) { return x[0] + own[0] * x[1]; });
  } else if (name.starts_with("CUDAFunctorOnSelf_add<")) {
    Carrying(functor, 0, 2, math, false, [](int, X own, X x) { return x[0] + own[1] * own[0]; });
  } else if (name.starts_with("CUDAFunctorOnOther_add<")) {
    Carrying(functor, 0, 2, math, false, [](int, X own, X x) { return own[0] + own[1] * x[0]; });
  } else if (name.starts_with("masked_fill_kernel(")) {
    Carrying(functor, 0, 1, type, true, [](int, X own, X x) { return x[1] != 0 ? own[0] : x[0]; });
  } else if (name.starts_with("launch_clamp_scalar(")) {
    Carrying(functor, 4, 2, math, true, [](int limits, X own, X x) {
      enum : uint8_t { kLower, kUpper };
      if (limits == kUpper) return std::min(x[0], own[0]);
      return std::min(std::max(x[0], own[0]), limits == kLower ? INFINITY : own[1]);
    });
  } else if (name.starts_with("CompareFunctor<")) {
    functor.output = Scalar::kBool;
    Carrying(functor, 4, 0, Scalar::kInt, false,
             [](int test, X, X x) { return Compare(test, x[0], x[1]); });
  } else if (name.starts_with("compare_scalar_kernel<")) {
    functor.output = Scalar::kBool;
    Carrying(functor, 4, 1, type, true,
             [](int test, X own, X x) { return Compare(test, x[0], own[0]); });
  } else if (name.starts_with("CompareEqFunctor<")) {
    functor.output = Scalar::kBool;
    functor.tests_equality = true;
    Carrying(functor, 4, 0, Scalar::kInt, false,
             [](int is_negated, X, X x) -> Number { return (x[0] == x[1]) != (is_negated != 0); });
  }
}

std::optional<Functor> PlainFunctor(string_view name) {
  const std::optional<std::vector<Scalar>> inputs = InputsOf(name);
  if (!inputs || inputs->size() > Operands().size()) return std::nullopt;
  Functor functor{*inputs};
  functor.output = inputs->empty() ? ScalarAfter(name, "<").value_or(Scalar::kFloat)
                                   : inputs->at(name.starts_with("where_") ? 1 : 0);
  const auto set = [&](Number (*apply)(Operands)) {
    functor.bytes = 1;
    functor.bind = [apply](const char*) { return BoundFunctor{apply}; };
  };
  for (const Stateless& each : kStateless) {
    if (!name.starts_with(each.name)) continue;
    // With a scalar divisor, floats take a lambda of one operand that carries it.
    if (each.apply == Floored && inputs->size() != 2) return functor;
    set(functor.output == Scalar::kLong && Contains(each.name, "MulFunctor") ? Wrapping
                                                                             : each.apply);
    if (each.gives_bool) functor.output = Scalar::kBool;
    if (Contains(each.name, "And") || Contains(each.name, "_and_")) functor.absorbing = 0;
    if (functor.output == Scalar::kBool &&
        (Contains(each.name, "Or") || Contains(each.name, "_or_"))) {
      functor.absorbing = 1;
    }
    return functor;
  }
  if (name.starts_with("bitwise_not_kernel_cuda") && functor.output == Scalar::kBool) {
    set([](Operands x) { return 1 - x[0]; });
  }
  FindStateful(name, functor.output, functor);
  return functor;
}

// AUnaryFunctor carries its functor's first operand, and BUnaryFunctor the second.
std::optional<Functor> WrappedFunctor(string_view name) {
  const string_view types = name.substr(name.find('<') + 1);
  const std::optional<Scalar> first = ScalarNamed(types);
  const std::optional<Scalar> second = ScalarNamed(AfterFirstType(types));
  const string_view rest = AfterFirstType(AfterFirstType(types));
  const std::optional<Scalar> result = ScalarNamed(rest);
  if (!first || !second || !result) return std::nullopt;
  string_view inner_name = FirstType(AfterFirstType(rest));
  if (inner_name.ends_with(' ')) inner_name.remove_suffix(1);
  const Functor inner = PlainFunctor(inner_name).value_or(Functor());
  Functor functor = inner.inputs.size() == 2 ? inner : Functor();
  functor.inputs = {*first, *second};
  functor.output = *result;
  if (name.starts_with("BinaryFunctor<")) return functor;

  const size_t carried = name.starts_with("BUnary") ? 1 : 0;
  functor.inputs.erase(functor.inputs.begin() + static_cast<ptrdiff_t>(carried));
  if (!functor.bind) return functor;
  const Scalar type = inner.inputs[carried];
  const size_t start = RoundUp(inner.bytes, SizeOf(type));
  functor.bytes = RoundUp(start + SizeOf(type), inner.bytes);
  functor.bind = [=](const char* object) {
    const Number own = NumberAt(object + start, type);
    BoundFunctor bound{[=, apply = inner.bind(object).apply](Operands x) {
      return apply(carried == 0 ? Operands{own, x[0]} : Operands{x[0], own});
    }};
    if (inner.tests_equality && std::isinf(own)) bound.for_any_finite = bound.apply({});
    return bound;
  };
  return functor;
}

}  // namespace

std::optional<Functor> FunctorNamed(string_view name) {
  name = FirstType(name);
  if (name.ends_with(' ')) name.remove_suffix(1);
  const bool is_wrapped = name.starts_with("BinaryFunctor<") ||
                          name.starts_with("AUnaryFunctor<") || name.starts_with("BUnaryFunctor<");
  return is_wrapped ? WrappedFunctor(name) : PlainFunctor(name);
}

}  // namespace gpurewind::standin
