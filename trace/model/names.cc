#include "trace/model/names.h"

#include "base/secrets/secrets.h"

namespace gpurewind::inline trace {

StringId Names::Intern(std::string_view text) {
  if (const auto known = string_ids_.find(text); known != string_ids_.end()) return known->second;
  // Other tools, and earlier releases, stored secrets as they were.
  std::string masked = MaskSecrets(text);
  const auto [entry, is_new] =
      string_ids_.try_emplace(masked, static_cast<StringId>(strings_.size()));
  const StringId id = entry->second;
  if (masked != text) string_ids_.emplace(text, id);
  if (is_new) strings_.push_back(std::move(masked));
  return id;
}

StackId Names::InternStack(std::vector<Frame> frames) {
  const auto [entry, is_new] = stack_ids_.try_emplace(frames, static_cast<StackId>(stacks_.size()));
  if (is_new) stacks_.push_back({std::move(frames), entry->second});
  return entry->second;
}

StackId Names::InternScope(StackId stack, const Scope& scope) {
  stack = Unscoped(stack);
  if (scope == Scope()) return stack;
  const auto [entry, is_new] =
      scope_ids_.try_emplace({stack, scope}, static_cast<StackId>(stacks_.size()));
  if (is_new) stacks_.push_back({{}, stack, scope});
  return entry->second;
}

}  // namespace gpurewind::inline trace
