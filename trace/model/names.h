#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "schema/enums_generated.h"

namespace gpurewind::inline trace {

// 0 is the empty string, and the empty stack.
using StringId = uint32_t;
using StackId = uint32_t;

struct Frame {
  StringId file = 0;
  StringId function = 0;
  uint32_t line = 0;

  auto operator<=>(const Frame&) const = default;
};

// What the framework was doing at a stack.
struct Scope {
  StringId module = 0;  // "model.layers.7.mlp"
  StringId op = 0;      // the outermost operator, or the backward node
  schema::Phase phase = schema::Phase::Unknown;
  schema::Purpose purpose = schema::Purpose::Unknown;
  uint8_t techniques = 0;

  auto operator<=>(const Scope&) const = default;
};

// Stores each distinct string and stack once. Strings are bytes from the trace, not always UTF-8:
// pass them through trace/model/labels.h before showing them.
class Names {
 public:
  StringId Intern(std::string_view text);
  // Innermost frame first.
  StackId InternStack(std::vector<Frame> frames);
  // The same frames under another id, which also has the scope.
  StackId InternScope(StackId stack, const Scope& scope);

  std::string_view operator[](StringId id) const { return strings_[id]; }
  std::span<const Frame> stack(StackId id) const { return stacks_[Unscoped(id)].frames; }
  const Scope& scope(StackId id) const { return stacks_[id].scope; }
  // One id for equal frames, whatever their scopes; 0 for none.
  StackId Unscoped(StackId id) const { return stacks_[id].unscoped; }

  size_t string_count() const { return strings_.size(); }
  size_t stack_count() const { return stacks_.size(); }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  struct Stack {
    std::vector<Frame> frames;  // unless it has a scope
    StackId unscoped = 0;
    Scope scope;
  };

  std::vector<std::string> strings_{1};
  std::unordered_map<std::string, StringId, Hash, std::equal_to<>> string_ids_{{"", 0}};
  std::vector<Stack> stacks_{1};
  std::map<std::vector<Frame>, StackId> stack_ids_{{{}, 0}};
  std::map<std::pair<StackId, Scope>, StackId> scope_ids_;
};

}  // namespace gpurewind::inline trace
