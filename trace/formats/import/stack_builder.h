// Makes a stack and its Scope from another tool's frames, by the recorder's own rules.
#pragma once

#include "schema/scopes/code_traits.h"
#include "schema/scopes/kept_frames.h"
#include "trace/model/trace.h"

namespace gpurewind::inline trace::formats {

// One frame, with all that follows from its names.
struct KnownFrame {
  static KnownFrame Python(Names& names, std::string_view file, std::string_view function,
                           uint32_t line);
  static KnownFrame Native(Names& names, std::string_view file, std::string_view function,
                           uint32_t line);

  Frame frame;                   // all zero if it is not worth showing
  std::optional<FileKind> kind;  // empty unless it is Python's
  schema::CodeTraits traits;
  StringId op = 0;
  bool is_node = false;  // `op` is a backward node
};

class StackBuilder {
 public:
  // Innermost first.
  void Add(const KnownFrame& frame);

  // With no Python frame, it has the C++ frames that state a line.
  StackId Stack(Names& names) const;
  // Its phase is Unknown where the frames alone cannot tell.
  Scope scope() const;

 private:
  schema::KeptFrames<Frame> python_;
  std::vector<Frame> native_;
  schema::CodeTraits traits_;
  StringId op_ = 0;
  StringId node_ = 0;
};

}  // namespace gpurewind::inline trace::formats
