#include "trace/derived/repeated_steps.h"

#include <algorithm>
#include <map>

namespace gpurewind::inline trace {
namespace {

constexpr size_t kMinSteps = 3;
// A shorter cycle is a benchmark loop, not a training step.
constexpr size_t kMinLaunchesInStep = 4;
// In usual ones. A backward pass is twice a forward one, and has at least one layer.
constexpr size_t kMaxLengthOfStep = 2;

constexpr std::string_view kModelFunctions[] = {"forward",    "__call__",  "__init__",
                                                "<listcomp>", "<genexpr>", "<dictcomp>"};

// Most intervals between the launches are equal, and together they cover most of the run. Layers
// repeat so too, but with a far longer interval from one pass to the next.
bool IsRegular(const std::vector<size_t>& places, size_t launches) {
  if (places.size() < kMinSteps || (places.back() - places.front()) * 2 < launches) return false;
  if (places.size() * kMinLaunchesInStep > launches) return false;
  std::map<size_t, size_t> intervals;
  size_t most = 0;
  for (size_t i = 1; i < places.size(); ++i)
    most = std::max(most, ++intervals[places[i] - places[i - 1]]);
  const size_t usual = std::ranges::max_element(intervals, {}, [](const auto& interval) {
                         return interval.second;
                       })->first;
  // A warm-up, which comes before the second interval, may be as long as it likes.
  for (size_t i = 2; i < places.size(); ++i) {
    if (places[i] - places[i - 1] > usual * kMaxLengthOfStep) return false;
  }
  return most * 2 > places.size() - 1;
}

}  // namespace

// A layer's kernels repeat within a step, but some kernels, such as the loss, run once in each. Of
// the regular kernels, the rarest count that several share is therefore the number of steps.
std::vector<Range> RepeatedSteps(const Process& process, const Names& names) {
  std::vector<Index> launches;
  std::map<std::pair<StringId, StackId>, std::vector<size_t>> places;
  for (const Operation& operation : process.operations) {
    if (operation.call == kNoIndex || (!launches.empty() && launches.back() == operation.call))
      continue;
    places[{operation.name, process.calls[operation.call].stack}].push_back(launches.size());
    launches.push_back(operation.call);
  }
  std::map<size_t, std::vector<const std::vector<size_t>*>> by_count;
  for (const auto& [kernel, at] : places) {
    if (IsRegular(at, launches.size())) by_count[at.size()].push_back(&at);
  }
  if (by_count.empty()) return {};
  // Logging every so often is regular too, but has fewer kernels than a step.
  const auto voters = [](const auto& entry) { return entry.second.size(); };
  const size_t most = voters(*std::ranges::max_element(by_count, {}, voters));
  const auto chosen =
      std::ranges::find_if(by_count, [&](const auto& entry) { return voters(entry) * 2 >= most; });
  const std::vector<size_t>& starts =
      *std::ranges::min(chosen->second, {}, [](const auto* at) { return at->front(); });

  // One pass over a deep model repeats as well, and never leaves the model.
  const bool has_line_outside = std::ranges::any_of(chosen->second, [&](const auto* at) {
    return !IsInModel(names, process.calls[launches[at->front()]].stack);
  });
  if (!has_line_outside) return {};

  std::vector<Range> steps;
  for (size_t i = 0; i < starts.size(); ++i) {
    const Call& first = process.calls[launches[starts[i]]];
    const size_t next = i + 1 < starts.size() ? starts[i + 1] : 2 * starts[i] - starts[i - 1];
    const Call& last = process.calls[launches[std::min(next, launches.size()) - 1]];
    const Time end =
        i + 1 < starts.size() ? std::min(last.end, process.calls[launches[next]].start) : last.end;
    steps.push_back(
        {first.start, std::max(end, first.start), 0, 0, first.thread, 0, RangeKind::Step});
  }
  return steps;
}

bool IsInModel(const Names& names, StackId stack) {
  return std::ranges::any_of(names.stack(stack), [&](const Frame& frame) {
    return std::ranges::count(kModelFunctions, names[frame.function]) > 0;
  });
}

}  // namespace gpurewind::inline trace
