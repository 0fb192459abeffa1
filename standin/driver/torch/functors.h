#pragma once

// The functors that PyTorch's element-wise kernels apply.

#include <array>

#include "standin/driver/torch/tensors.h"

namespace gpurewind::standin {

using Operands = std::array<Number, 3>;

// A functor with the numbers that it carries.
struct BoundFunctor {
  std::function<Number(Operands)> apply;  // empty for one that is not computed
  // Its answer for any finite operand, where that is one answer; as for `x == inf`.
  std::optional<Number> for_any_finite;
};

struct Functor {
  std::vector<Scalar> inputs;
  Scalar output = Scalar::kFloat;
  size_t bytes = 0;  // of its object, if it is computed
  bool tests_equality = false;
  // An operand that decides the result alone, which it then is: false for `and`.
  std::optional<Number> absorbing;
  std::function<BoundFunctor(const char* object)> bind;
};

// `name` begins with the functor's type. Empty if not even its operands can be told.
std::optional<Functor> FunctorNamed(std::string_view name);

}  // namespace gpurewind::standin
