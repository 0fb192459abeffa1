#pragma once

// Tensors, as a kernel's arguments describe them, and the effect of a kernel that computes on them.

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "standin/driver/torch/blocks.h"

namespace gpurewind::standin {

// As c10::ScalarType numbers them.
enum class Scalar : int8_t {
  kByte,
  kChar,
  kShort,
  kInt,
  kLong,
  kHalf,
  kFloat,
  kDouble,
  kBool = 11,
  kBFloat16 = 15
};

// It holds every value of those exactly.
using Number = long double;
using Numbers = std::vector<Number>;

// 0 for a type that is not listed.
size_t SizeOf(Scalar type);
bool IsFloating(Scalar type);
// The type in which PyTorch does arithmetic on it.
Scalar MathTypeOf(Scalar type);
// Of the C++ type with which the text begins. An OpaqueType is taken for an integer of its size.
std::optional<Scalar> ScalarNamed(std::string_view text);
// The same, just after the first `marker`.
std::optional<Scalar> ScalarAfter(std::string_view text, std::string_view marker);
Uncomputed UncomputedOf(Scalar type);
Number NumberAt(const void* address, Scalar type);

struct Tensor {
  struct Dimension {
    size_t size;
    size_t stride;  // in bytes

    bool operator==(const Dimension&) const = default;
  };

  static Tensor Vector(CUdeviceptr address, Scalar type, size_t count) {
    return {address, type, {{count, SizeOf(type)}}};
  }

  size_t count() const;
  // From its first byte to its last.
  size_t extent() const;
  std::vector<size_t> Offsets() const;
  // Whether it is computed by now, and small enough.
  bool CanBeRead() const;
  Numbers Load() const;
  void Store(std::span<const Number> values) const;

  CUdeviceptr address;
  Scalar type;
  std::vector<Dimension> dimensions;  // the innermost first
  ContentsPtr contents = ContentsAt(address);
};

// ATen's OffsetCalculator for so many tensors: a count, 25 sizes with their dividers, and strides.
constexpr size_t CalculatorBytes(size_t tensors) { return 4 + 25 * 12 + 25 * 4 * tensors; }
// Empty if the bytes are not such a calculator for `count` elements.
std::optional<std::vector<Tensor::Dimension>> DimensionsIn(const char* calculator, size_t tensors,
                                                           size_t which, size_t count);

using Effect = std::function<CUresult()>;

using Computation =
    std::function<void(std::span<const Tensor> inputs, std::span<const Tensor> outputs)>;

// The outputs are computed if `attempt` says so. It is not made if it is empty, or if an output is
// over the payload limit or outside its memory.
Effect Attempting(std::vector<Tensor> outputs, std::function<bool()> attempt);
// The attempt is to run `compute`, if all inputs can be read.
Effect Computing(std::vector<Tensor> inputs, std::vector<Tensor> outputs, Computation compute);
// Runs them in order.
Effect Together(std::vector<Effect> effects);

}  // namespace gpurewind::standin
