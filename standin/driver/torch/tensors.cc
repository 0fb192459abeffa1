#include "standin/driver/torch/tensors.h"

#include <bit>
#include <cmath>

#include "standin/driver/kernels.h"
#include "standin/driver/memory.h"

namespace gpurewind::standin {
namespace {

struct BFloat16 {
  explicit BFloat16(Number value = 0) {
    const auto word = std::bit_cast<uint32_t>(static_cast<float>(value));
    bits = static_cast<uint16_t>((word + 0x7fff + (word >> 16 & 1)) >> 16);
  }
  explicit operator Number() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

// Calls `use` with a value of the type.
template <typename Use>
void WithType(Scalar type, Use use) {
  switch (type) {
    case Scalar::kByte:
      return use(uint8_t{});
    case Scalar::kChar:
      return use(int8_t{});
    case Scalar::kShort:
      return use(int16_t{});
    case Scalar::kInt:
      return use(int32_t{});
    case Scalar::kLong:
      return use(int64_t{});
    case Scalar::kHalf:
      return use(_Float16{});
    case Scalar::kFloat:
      return use(float{});
    case Scalar::kDouble:
      return use(double{});
    case Scalar::kBool:
      return use(uint8_t{});
    case Scalar::kBFloat16:
      return use(BFloat16());
  }
}

void Put(void* address, Scalar type, Number value) {
  if (type == Scalar::kBool) value = value != 0;
  WithType(type, [&]<typename T>(T element) {
    if constexpr (std::is_integral_v<T>) {
      element = static_cast<T>(std::llrint(std::trunc(value)));
    } else {
      element = static_cast<T>(value);
    }
    std::memcpy(address, &element, sizeof element);
  });
}

bool IsMapped(const Tensor& tensor) {
  return Mapped(tensor.address) && Mapped(tensor.address + tensor.extent() - 1);
}

bool IsWithinItsMemory(const Tensor& tensor) {
  return tensor.contents != nullptr ? tensor.contents->Holds(tensor.address, tensor.extent())
                                    : IsMapped(tensor);
}

bool CanBeComputed(const Tensor& tensor) {
  const size_t size = SizeOf(tensor.type);
  return size > 0 && tensor.count() > 0 && tensor.count() * size <= The<Settings>().payload_limit &&
         IsWithinItsMemory(tensor);
}

void MarkComputed(const Tensor& tensor) {
  const size_t size = SizeOf(tensor.type);
  if (tensor.extent() == tensor.count() * size) {
    return SetComputed(tensor.contents, tensor.address, tensor.extent(), true);
  }
  for (const size_t offset : tensor.Offsets()) {
    SetComputed(tensor.contents, tensor.address + offset, size, true);
  }
}

}  // namespace

size_t SizeOf(Scalar type) {
  size_t size = 0;
  WithType(type, [&](auto element) { size = sizeof element; });
  return size;
}

bool IsFloating(Scalar type) { return type >= Scalar::kHalf && type != Scalar::kBool; }

Scalar MathTypeOf(Scalar type) {
  return type == Scalar::kHalf || type == Scalar::kBFloat16 ? Scalar::kFloat : type;
}

std::optional<Scalar> ScalarNamed(std::string_view text) {
  constexpr std::pair<std::string_view, Scalar> kNames[] = {
      {"unsigned char", Scalar::kByte}, {"signed char", Scalar::kChar},
      {"short", Scalar::kShort},        {"int", Scalar::kInt},
      {"long", Scalar::kLong},          {"c10::Half", Scalar::kHalf},
      {"float", Scalar::kFloat},        {"double", Scalar::kDouble},
      {"bool", Scalar::kBool},          {"c10::BFloat16", Scalar::kBFloat16},
      {"OpaqueType<1", Scalar::kByte},  {"OpaqueType<2", Scalar::kShort},
      {"OpaqueType<4", Scalar::kInt},   {"OpaqueType<8", Scalar::kLong}};
  if (text.starts_with("OpaqueType<16")) return std::nullopt;
  for (const auto& [name, type] : kNames) {
    if (text.starts_with(name)) return type;
  }
  return std::nullopt;
}

std::optional<Scalar> ScalarAfter(std::string_view text, std::string_view marker) {
  const size_t found = text.find(marker);
  return found == text.npos ? std::nullopt : ScalarNamed(text.substr(found + marker.size()));
}

Uncomputed UncomputedOf(Scalar type) {
  if (type == Scalar::kLong) return Uncomputed::kInt64;
  if (type == Scalar::kInt) return Uncomputed::kInt32;
  return type == Scalar::kBool ? Uncomputed::kFlag : Uncomputed::kFloat;
}

Number NumberAt(const void* address, Scalar type) {
  Number value = 0;
  WithType(type, [&]<typename T>(T) { value = static_cast<Number>(ValueAt<T>(address)); });
  return value;
}

size_t Tensor::count() const {
  size_t count = 1;
  for (const Dimension& dimension : dimensions) count *= dimension.size;
  return count;
}

size_t Tensor::extent() const {
  size_t extent = SizeOf(type);
  for (const Dimension& dimension : dimensions) extent += (dimension.size - 1) * dimension.stride;
  return extent;
}

std::vector<size_t> Tensor::Offsets() const {
  std::vector<size_t> offsets(count());
  size_t inner = 1;
  for (const auto [size, stride] : dimensions) {
    for (size_t i = inner; i < inner * size; ++i) offsets[i] = offsets[i - inner] + stride;
    inner *= size;
  }
  return offsets;
}

bool Tensor::CanBeRead() const {
  return CanBeComputed(*this) && IsComputed(contents, address, extent()) && IsMapped(*this);
}

Numbers Tensor::Load() const {
  Numbers values;
  values.reserve(count());
  for (const size_t offset : Offsets()) {
    values.push_back(NumberAt(reinterpret_cast<const void*>(address + offset), type));
  }
  return values;
}

void Tensor::Store(std::span<const Number> values) const {
  const std::vector<size_t> offsets = Offsets();
  for (size_t i = 0; i < std::min(values.size(), offsets.size()); ++i) {
    Put(reinterpret_cast<void*>(address + offsets[i]), type, values[i]);
  }
}

std::optional<std::vector<Tensor::Dimension>> DimensionsIn(const char* calculator, size_t tensors,
                                                           size_t which, size_t count) {
  const auto rank = ValueAt<unsigned>(calculator);
  if (rank > 25) return std::nullopt;
  std::vector<Tensor::Dimension> dimensions(rank);
  double product = 1;
  for (size_t i = 0; i < rank; ++i) {
    dimensions[i] = {
        ValueAt<unsigned>(calculator + 4 + 12 * i),
        ValueAt<unsigned>(calculator + CalculatorBytes(0) + 4 * (i * tensors + which))};
    product *= static_cast<double>(dimensions[i].size);
  }
  return product == static_cast<double>(count) ? std::optional(dimensions) : std::nullopt;
}

Effect Attempting(std::vector<Tensor> outputs, std::function<bool()> attempt) {
  if (!attempt || !std::ranges::all_of(outputs, CanBeComputed)) {
    for (const Tensor& output : outputs) Overwrite(output.address, UncomputedOf(output.type));
    return [] { return CUDA_SUCCESS; };
  }
  return [outputs = std::move(outputs), attempt = std::move(attempt)] {
    if (!std::ranges::all_of(outputs, IsMapped)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    const bool is_computed = attempt();
    for (const Tensor& output : outputs) {
      if (is_computed) {
        MarkComputed(output);
      } else if (output.contents != nullptr) {
        output.contents->Set(output.address, output.extent(), false);
        output.contents->rest = UncomputedOf(output.type);
      }
    }
    return CUDA_SUCCESS;
  };
}

Effect Computing(std::vector<Tensor> inputs, std::vector<Tensor> outputs, Computation compute) {
  if (!compute) return Attempting(std::move(outputs), {});
  return Attempting(outputs, [inputs = std::move(inputs), outputs, compute = std::move(compute)] {
    if (!std::ranges::all_of(inputs, &Tensor::CanBeRead)) return false;
    compute(inputs, outputs);
    return true;
  });
}

Effect Together(std::vector<Effect> effects) {
  return [effects = std::move(effects)] {
    for (const Effect& effect : effects) {
      if (const CUresult status = effect()) return status;
    }
    return CUDA_SUCCESS;
  };
}

}  // namespace gpurewind::standin
