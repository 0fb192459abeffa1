#include "replay/trace/names.h"

namespace gpurewind {

StringId Names::Intern(std::string_view text) {
  if (const auto known = string_ids_.find(text); known != string_ids_.end()) return known->second;
  const auto id = static_cast<StringId>(strings_.size());
  string_ids_.emplace(text, id);
  strings_.emplace_back(text);
  return id;
}

StackId Names::InternStack(std::vector<Frame> frames) {
  const auto [entry, is_new] = stack_ids_.try_emplace(frames, static_cast<StackId>(stacks_.size()));
  if (is_new) stacks_.push_back(std::move(frames));
  return entry->second;
}

}  // namespace gpurewind
