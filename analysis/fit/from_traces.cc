#include <fmt/format.h>

#include <algorithm>

#include "analysis/diagnose/verdict.h"
#include "analysis/fit/fit.h"
#include "base/text.h"

namespace gpurewind::analysis {
namespace {

std::vector<std::string> AssumptionsOf(const replay::Scaling& scaling) {
  const auto count = [&](std::optional<int> power) {
    return std::ranges::count(scaling.laws(), power, &replay::SizeLaw::power);
  };
  std::vector<std::string> assumptions = {
      "only this size differs: the model, its precision and its algorithms stay as they were",
      "the job holds no more than the traces show; a longer sample or an evaluation may need more",
      fmt::format("of {}, {} stay as they are, {} grow with the size, and {} with its square",
                  Counted(std::ssize(scaling.laws()), "request"), FormatCount(count(0)),
                  FormatCount(count(1)), FormatCount(count(2)))};
  if (const int64_t unexplained = count(std::nullopt)) {
    assumptions.push_back(
        fmt::format("{} follow no law; the range has them constant, and growing with the size",
                    FormatCount(unexplained)));
  }
  if (scaling.began_warm()) {
    assumptions.emplace_back("the trace began with memory held, which is laid out afresh");
  }
  return assumptions;
}

}  // namespace

Fit FitFromTraces(const replay::Scaling& scaling, std::optional<int64_t> size,
                  std::optional<int64_t> capacity) {
  Fit fit{.capacity = capacity, .looked_for_largest = capacity.has_value()};
  if (capacity) fit.largest = scaling.Largest(*capacity);
  const int64_t at = size.value_or(fit.largest.value_or(1));
  fit.answer = {.size = at, .peak = scaling.At(at), .assumptions = AssumptionsOf(scaling)};
  if (capacity) fit.answer.fits = scaling.Fits(at, *capacity);
  return fit;
}

}  // namespace gpurewind::analysis
