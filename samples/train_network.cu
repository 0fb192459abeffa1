// Trains a small network to predict the next token of a fixed sequence. Its results are the same in
// every run, so an exact replay must match them bit for bit.
//
// Each bug is planted in step 7:
//   use-after-free  frees the hidden layer before the backward pass has read it
//   early-free      frees a batch on the loading stream, while the compute stream still needs it
//   out-of-bounds   feeds the embedding a corrupt token
//
// usage: train_network [--steps N] [--bug BUG]
#include <cuda_runtime.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <string_view>
#include <vector>

#include "samples/train_network_kernels.h"

namespace {

using namespace network;

constexpr int kTokens = 32;
constexpr int kWidth = 16;
constexpr int kHidden = 32;
constexpr int kBatch = 64;
constexpr int kWeights = kTokens * kWidth + kWidth * kHidden + kHidden * kTokens;
constexpr float kLearningRate = 1;
constexpr int kBuggyStep = 7;
constexpr int kThreads = 128;

void Check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "train_network: %s: %s\n", what, cudaGetErrorString(status));
  std::exit(1);
}

int Blocks(int threads) { return (threads + kThreads - 1) / kThreads; }
int Blocks(const Matrix& out) { return Blocks(out.rows * out.columns); }

// Views of one allocation.
struct Layers {
  explicit Layers(float* all)
      : table{all, kTokens, kWidth},
        first{table.values + kTokens * kWidth, kWidth, kHidden},
        second{first.values + kWidth * kHidden, kHidden, kTokens} {}

  Matrix table;
  Matrix first;
  Matrix second;
};

class Trainer {
 public:
  Trainer(int steps, std::string_view bug) : bug_(bug) {
    cudaMemPool_t pool = nullptr;
    uint64_t keep_everything = UINT64_MAX;
    Check(cudaDeviceGetDefaultMemPool(&pool, 0), "cudaDeviceGetDefaultMemPool");
    Check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_everything),
          "cudaMemPoolSetAttribute");
    Check(cudaStreamCreateWithFlags(&loading_, cudaStreamNonBlocking), "cudaStreamCreate");
    Check(cudaStreamCreateWithFlags(&compute_, cudaStreamNonBlocking), "cudaStreamCreate");
    Check(cudaEventCreateWithFlags(&loaded_, cudaEventDisableTiming), "cudaEventCreate");
    Check(cudaMallocHost(&batches_, sizeof(int) * 2 * kBatch * steps), "cudaMallocHost");
    Check(cudaMallocHost(&losses_, sizeof(float) * kBatch * steps), "cudaMallocHost");

    std::vector<float> start(kWeights);
    for (float& weight : start) weight = static_cast<float>(random_() % 2001) / 2000 - 0.5F;
    weights_ = Allocate(1, kWeights).values;
    Check(cudaMemcpyAsync(weights_, start.data(), sizeof(float) * kWeights, cudaMemcpyHostToDevice,
                          compute_),
          "upload");
  }

  void Step(int step) {
    const std::string_view bug = step == kBuggyStep ? bug_ : "";
    int* tokens = LoadBatch(step, bug == "out-of-bounds");
    const Matrix input = Allocate(kBatch, kWidth);
    const Matrix hidden = Allocate(kBatch, kHidden);
    const Matrix logits = Allocate(kBatch, kTokens);
    const Matrix losses = Allocate(kBatch, 1);
    const Matrix hidden_gradient = Allocate(kBatch, kHidden);
    const Matrix input_gradient = Allocate(kBatch, kWidth);
    const Matrix gradient = Allocate(1, kWeights);
    const Layers layers(weights_);
    const Layers gradients(gradient.values);

    Embed<<<Blocks(input), kThreads, 0, compute_>>>(tokens, layers.table, input);
    MultiplyInto(hidden, input, layers.first, Product::kThenRelu);
    MultiplyInto(logits, hidden, layers.second, Product::kPlain);
    CrossEntropy<<<Blocks(kBatch), kThreads, 0, compute_>>>(logits, tokens + kBatch, losses.values);
    Check(cudaMemcpyAsync(losses_ + step * kBatch, losses.values, sizeof(float) * kBatch,
                          cudaMemcpyDeviceToHost, compute_),
          "download");

    Check(cudaMemsetAsync(gradient.values, 0, sizeof(float) * kWeights, compute_), "cudaMemset");
    MultiplyInto(gradients.second, hidden, logits, Product::kFirstTransposed);
    MultiplyInto(hidden_gradient, logits, layers.second, Product::kSecondTransposed);
    if (bug == "use-after-free") Check(cudaFreeAsync(hidden.values, compute_), "cudaFreeAsync");
    ReluBackward<<<Blocks(hidden), kThreads, 0, compute_>>>(hidden.values, hidden_gradient.values,
                                                            kBatch * kHidden);
    MultiplyInto(gradients.first, input, hidden_gradient, Product::kFirstTransposed);
    MultiplyInto(input_gradient, hidden_gradient, layers.first, Product::kSecondTransposed);
    EmbedBackward<<<Blocks(layers.table), kThreads, 0, compute_>>>(tokens, input_gradient,
                                                                   gradients.table);
    Descend<<<Blocks(kWeights), kThreads, 0, compute_>>>(weights_, gradient.values, kWeights,
                                                         kLearningRate);
    Check(cudaGetLastError(), "launch");

    Check(cudaFreeAsync(tokens, bug == "early-free" ? loading_ : compute_), "cudaFreeAsync");
    if (bug != "use-after-free") Check(cudaFreeAsync(hidden.values, compute_), "cudaFreeAsync");
    for (const Matrix& used : {input, logits, losses, hidden_gradient, input_gradient, gradient}) {
      Check(cudaFreeAsync(used.values, compute_), "cudaFreeAsync");
    }
  }

  void SaveWeights() const {
    std::vector<float> weights(kWeights);
    Check(cudaMemcpyAsync(weights.data(), weights_, sizeof(float) * kWeights,
                          cudaMemcpyDeviceToHost, compute_),
          "download");
    Check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }

  float Loss(int step) const {
    return std::accumulate(losses_ + step * kBatch, losses_ + (step + 1) * kBatch, 0.F) / kBatch;
  }

 private:
  Matrix Allocate(int rows, int columns) const {
    Matrix matrix{nullptr, rows, columns};
    Check(cudaMallocAsync(&matrix.values, sizeof(float) * rows * columns, compute_), "cudaMalloc");
    return matrix;
  }

  // Its tokens, and then their labels.
  int* LoadBatch(int step, bool is_corrupt) {
    int* batch = batches_ + 2 * kBatch * step;
    for (int i = 0; i < kBatch; ++i) {
      batch[i] = static_cast<int>(random_() % kTokens);
      batch[kBatch + i] = (5 * batch[i] + 3) % kTokens;
    }
    // Far enough out that no allocation is there: a device does not notice a small overrun.
    if (is_corrupt) batch[9] = INT32_MAX;
    int* tokens = nullptr;
    Check(cudaMallocAsync(&tokens, sizeof(int) * 2 * kBatch, loading_), "cudaMalloc");
    Check(
        cudaMemcpyAsync(tokens, batch, sizeof(int) * 2 * kBatch, cudaMemcpyHostToDevice, loading_),
        "upload");
    Check(cudaEventRecord(loaded_, loading_), "cudaEventRecord");
    Check(cudaStreamWaitEvent(compute_, loaded_), "cudaStreamWaitEvent");
    return tokens;
  }

  void MultiplyInto(const Matrix& out, const Matrix& a, const Matrix& b, Product product) const {
    Multiply<<<Blocks(out), kThreads, 0, compute_>>>(a, b, out, product);
  }

  std::string_view bug_;
  std::mt19937 random_{1};
  cudaStream_t loading_ = nullptr;
  cudaStream_t compute_ = nullptr;
  cudaEvent_t loaded_ = nullptr;
  int* batches_ = nullptr;
  float* losses_ = nullptr;
  float* weights_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) {
  int steps = 40;
  std::string_view bug;
  for (int i = 1; i < argc; i += 2) {
    const std::string_view flag = argv[i];
    const std::string_view value = i + 1 < argc ? argv[i + 1] : "";
    if (flag == "--steps" && std::atoi(value.data()) > 0) {
      steps = std::atoi(value.data());
    } else if (flag == "--bug" &&
               (value == "use-after-free" || value == "early-free" || value == "out-of-bounds")) {
      bug = value;
    } else {
      std::fputs(
          "usage: train_network [--steps N] [--bug use-after-free|early-free|out-of-bounds]\n",
          stderr);
      return 2;
    }
  }

  Trainer trainer(steps, bug);
  for (int step = 0; step < steps; ++step) trainer.Step(step);
  trainer.SaveWeights();
  std::printf("train_network: loss %.3f in the first step, %.3f in the last\n", trainer.Loss(0),
              trainer.Loss(steps - 1));
  return 0;
}
