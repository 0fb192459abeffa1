#include "replay/gpu/exact/cudnn_rejections.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <functional>
#include <ranges>
#include <set>
#include <utility>

#include "schema/cudnn_values.h"

namespace gpurewind::replay::gpu {
namespace {

using stored::BackendAction;

constexpr uint64_t kUnknownDescriptor = UINT64_MAX;

std::string Shape(const stored::CudnnTensor& tensor) {
  const std::span all(tensor.dimensions()->data(), tensor.dimensions()->size());
  return fmt::to_string(
      fmt::join(all.first(std::clamp<size_t>(tensor.rank(), 0, all.size())), "x"));
}

std::string Describe(const stored::RejectedConvolution& call) {
  const stored::CudnnDirection direction = call.direction();
  return fmt::format("{} with algorithm {}, input {}, filter {}",
                     direction == stored::CudnnDirection::Forward ? "cudnnConvolutionForward"
                     : direction == stored::CudnnDirection::BackwardData
                         ? "cudnnConvolutionBackwardData"
                         : "cudnnConvolutionBackwardFilter",
                     call.algorithm(), Shape(call.x()), Shape(call.filter()));
}

std::string Describe(const PlanRecipe& recipe) {
  std::vector<std::string> shapes;
  for (const auto& [call, values] : recipe.calls) {
    if (call.action() != BackendAction::Set || call.attribute() != CUDNN_ATTR_TENSOR_DIMENSIONS) {
      continue;
    }
    std::string_view bytes = values;
    std::vector<int64_t> dimensions;
    TakeValues(bytes, call.count(), dimensions);
    shapes.push_back(fmt::to_string(fmt::join(dimensions, "x")));
  }
  return fmt::format("cudnnBackendExecute on tensors of {}", fmt::join(shapes, ", "));
}

// Calls `visit` with each descriptor that the call names, and puts its answer in that one's place.
void ChangeDescriptors(PlanRecipe::Call& entry, const std::function<uint64_t(uint64_t)>& visit) {
  entry.call.mutate_descriptor(visit(entry.call.descriptor()));
  if (entry.call.action() == BackendAction::Create ||
      entry.call.type() != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    return;
  }
  for (size_t at = 0; at < entry.values.size(); at += sizeof(uint64_t)) {
    const uint64_t changed = visit(ValueAt<uint64_t>(entry.values, at));
    std::memcpy(&entry.values[at], &changed, sizeof changed);
  }
}

// A job's calls on descriptors so far. A handle that is used again is another descriptor.
class BackendLog {
 public:
  void Add(const Record<stored::BackendCall>& record) {
    PlanRecipe::Call entry{record.value, std::string(record.tail)};
    const size_t value_bytes = stored::ValueBytes(entry.call.type());
    if (entry.values.size() % value_bytes != 0 ||
        std::cmp_not_equal(entry.values.size() / value_bytes, entry.call.count())) {
      return;
    }
    if (entry.call.action() == BackendAction::Create) {
      numbers_[entry.call.descriptor()] = calls_.size();
    }
    ChangeDescriptors(entry, [&](uint64_t handle) { return NumberOf(handle); });
    calls_.push_back(std::move(entry));
  }

  // Empty if the log lacks a part.
  std::optional<PlanRecipe> RecipeFor(const stored::RejectedPlan& rejected) const {
    PlanRecipe recipe{{}, NumberOf(rejected.plan()), NumberOf(rejected.pack())};
    std::set<uint64_t> needed = {recipe.plan, recipe.pack};
    for (size_t end = calls_.size(); end > *needed.begin(); --end) {
      PlanRecipe::Call entry = calls_[end - 1];
      std::vector<uint64_t> named;
      ChangeDescriptors(entry, [&](uint64_t number) { return named.emplace_back(number); });
      // A Get changes the descriptors among its values, and every other call its own.
      const std::span changed = entry.call.action() == BackendAction::Get
                                    ? std::span(named).subspan(1)
                                    : std::span(named).first(1);
      if (std::ranges::none_of(changed, [&](uint64_t each) { return needed.contains(each); })) {
        continue;
      }
      needed.insert(named.begin(), named.end());
      recipe.calls.push_back(std::move(entry));
    }
    if (needed.contains(kUnknownDescriptor)) return std::nullopt;
    std::ranges::reverse(recipe.calls);
    return recipe;
  }

 private:
  uint64_t NumberOf(uint64_t handle) const {
    const auto found = numbers_.find(handle);
    return found != numbers_.end() ? found->second : kUnknownDescriptor;
  }

  std::vector<PlanRecipe::Call> calls_;
  std::unordered_map<uint64_t, uint64_t> numbers_;  // by handle: the place of its Create
};

// Of the library call that the thread was in.
StackId StackAt(const Process& process, const Attachment& attachment) {
  for (const Range& range : process.ranges | std::views::reverse) {
    if (range.kind == RangeKind::Library && range.start <= attachment.time &&
        process.threads[range.thread].id == attachment.thread_id) {
      return range.stack;
    }
  }
  return 0;
}

}  // namespace

std::vector<CudnnRejection> FindCudnnRejections(const Trace& trace) {
  std::vector<std::pair<Time, CudnnRejection>> found;
  for (Index index = 0; index < trace.processes.size(); ++index) {
    const Process& process = trace.processes[index];
    BackendLog log;
    for (const Attachment& attachment : process.attachments) {
      const auto add = [&](const stored::CudnnOutcome& outcome, const auto& call) {
        found.emplace_back(
            attachment.time,
            CudnnRejection{index, Describe(call), StackAt(process, attachment), outcome, call});
      };
      if (const auto call = ReadAs<stored::BackendCall>(trace.names, attachment)) {
        log.Add(*call);
      } else if (const auto legacy = ReadAs<stored::RejectedConvolution>(trace.names, attachment)) {
        add(legacy->value.outcome(), legacy->value);
      } else if (const auto plan = ReadAs<stored::RejectedPlan>(trace.names, attachment)) {
        if (const auto recipe = log.RecipeFor(plan->value)) add(plan->value.outcome(), *recipe);
      }
    }
  }
  std::ranges::stable_sort(found, std::greater(), [](const auto& each) { return each.first; });
  std::vector<CudnnRejection> rejections;
  for (auto& [time, rejection] : found) {
    const auto same =
        std::ranges::find(rejections, rejection.description, &CudnnRejection::description);
    if (same != rejections.end()) {
      ++same->count;
    } else {
      rejections.push_back(std::move(rejection));
    }
  }
  return rejections;
}

}  // namespace gpurewind::replay::gpu
