#include "analysis/report/fit.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/report/json_values.h"
#include "analysis/report/sections.h"
#include "base/text.h"

namespace gpurewind::analysis {
namespace {

std::vector<std::string> AssumptionsOf(const replay::Scaling& scaling, bool has_capacity) {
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
  if (has_capacity) {
    assumptions.emplace_back(
        "PyTorch may reserve all of the capacity, so leave out what the context and NCCL take");
  }
  return assumptions;
}

std::string Headline(const Fit& fit) {
  const std::string size = FormatCount(fit.prediction.size);
  if (!fit.capacity) return "";
  const std::string capacity = FormatBytes(*fit.capacity);
  if (!fit.largest) return fmt::format("No size is sure to fit in {}.\n", capacity);
  std::string largest =
      fmt::format("The largest size that fits in {} is {}.\n", capacity, FormatCount(*fit.largest));
  if (fit.largest == fit.prediction.size) return largest;
  return fmt::format("Size {} {}. {}", size,
                     !fit.fits   ? "may or may not fit"
                     : *fit.fits ? "fits"
                                 : "does not fit",
                     largest);
}

}  // namespace

Fit FitOf(const replay::Scaling& scaling, std::optional<int64_t> size,
          std::optional<int64_t> capacity) {
  Fit fit{.capacity = capacity, .assumptions = AssumptionsOf(scaling, capacity.has_value())};
  if (capacity) fit.largest = scaling.Largest(*capacity);
  fit.prediction = scaling.At(size.value_or(fit.largest.value_or(1)));
  if (capacity) fit.fits = scaling.Fits(fit.prediction.size, *capacity);
  return fit;
}

std::string FitToText(const Fit& fit) {
  const replay::Prediction& predicted = fit.prediction;
  const std::string least = FormatBytes(predicted.range.first);
  const std::string most = FormatBytes(predicted.range.second);
  std::string text =
      Headline(fit) +
      fmt::format(
          "Predicted peak at size {}, with no limit on memory: {} requested, {} reserved{}\n",
          FormatCount(predicted.size), FormatBytes(predicted.peak_requested),
          FormatBytes(predicted.peak_reserved),
          least == most ? "" : fmt::format(" ({} to {})", least, most));
  if (predicted.roles) text += RolesLine(predicted.roles, fit.infers_roles) + '\n';
  text += "\nThis assumes that\n";
  for (const std::string& assumption : fit.assumptions) text += "  - " + assumption + '\n';
  return text;
}

std::string FitToJson(const Fit& fit) {
  const replay::Prediction& predicted = fit.prediction;
  return FormatJson({{"version", kJsonVersion},
                     {"fits", OrNull(fit.fits)},
                     {"capacity", OrNull(fit.capacity)},
                     {"at", predicted.size},
                     {"peak_requested", predicted.peak_requested},
                     {"peak_reserved", predicted.peak_reserved},
                     {"range", {predicted.range.first, predicted.range.second}},
                     {"roles", RolesJson(predicted.roles)},
                     {"largest", OrNull(fit.largest)},
                     {"assumes", fit.assumptions},
                     {"uncomputed", Json::array()},
                     {"runs", Json::array()}});
}

}  // namespace gpurewind::analysis
