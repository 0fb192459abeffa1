// The kernels of train_network.cu. Each thread writes its own elements and none uses atomics, so
// equal inputs give equal bits. The stand-in compiles them too, with a Global of its own.
#pragma once

#include <cmath>
#include <cstddef>

namespace network {

#ifdef __CUDACC__
template <typename T>
using Global = T*;
#endif

struct Matrix {
  Global<float> values;
  int rows;
  int columns;

  __device__ float& At(int row, int column) const {
    return values[static_cast<ptrdiff_t>(row) * columns + column];
  }
};

enum class Product { kPlain, kThenRelu, kFirstTransposed, kSecondTransposed };

__device__ inline int ThreadNumber() {
  return static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
}

// NOLINTBEGIN(misc-definitions-in-headers): a program includes this once.
__global__ void Embed(Global<const int> tokens, Matrix table, Matrix out) {
  const int row = ThreadNumber() / out.columns;
  const int column = ThreadNumber() % out.columns;
  if (row < out.rows) out.At(row, column) = table.At(tokens[row], column);
}

__global__ void Multiply(Matrix a, Matrix b, Matrix out, Product product) {
  const int row = ThreadNumber() / out.columns;
  const int column = ThreadNumber() % out.columns;
  if (row >= out.rows) return;
  const bool turns_a = product == Product::kFirstTransposed;
  const bool turns_b = product == Product::kSecondTransposed;
  float sum = 0;
  for (int k = 0; k < (turns_a ? a.rows : a.columns); ++k) {
    sum += (turns_a ? a.At(k, row) : a.At(row, k)) * (turns_b ? b.At(column, k) : b.At(k, column));
  }
  out.At(row, column) = product == Product::kThenRelu && sum < 0 ? 0 : sum;
}

// Turns each row of logits into the gradient of the batch's mean loss.
__global__ void CrossEntropy(Matrix logits, Global<const int> labels, Global<float> losses) {
  const int row = ThreadNumber();
  if (row >= logits.rows) return;
  float highest = logits.At(row, 0);
  for (int k = 1; k < logits.columns; ++k) highest = fmaxf(highest, logits.At(row, k));
  float total = 0;
  for (int k = 0; k < logits.columns; ++k) total += expf(logits.At(row, k) - highest);
  losses[row] = logf(total) + highest - logits.At(row, labels[row]);
  for (int k = 0; k < logits.columns; ++k) {
    const float error = expf(logits.At(row, k) - highest) / total - (k == labels[row] ? 1.F : 0.F);
    logits.At(row, k) = error / static_cast<float>(logits.rows);
  }
}

__global__ void ReluBackward(Global<const float> output, Global<float> gradient, int count) {
  if (const int i = ThreadNumber(); i < count && output[i] <= 0) gradient[i] = 0;
}

__global__ void EmbedBackward(Global<const int> tokens, Matrix gradient, Matrix table_gradient) {
  const int token = ThreadNumber() / gradient.columns;
  const int column = ThreadNumber() % gradient.columns;
  if (token >= table_gradient.rows) return;
  for (int row = 0; row < gradient.rows; ++row) {
    if (tokens[row] == token) table_gradient.At(token, column) += gradient.At(row, column);
  }
}

__global__ void Descend(Global<float> weights, Global<const float> gradient, int count,
                        float rate) {
  if (const int i = ThreadNumber(); i < count) weights[i] -= rate * gradient[i];
}
// NOLINTEND(misc-definitions-in-headers)

}  // namespace network
