#pragma once

#include <memory>
#include <string_view>

namespace gpurewind::inline trace::formats {

// A file's content in pieces, with its compression undone. Only a few pieces are in memory at a
// time.
class TextSource {
 public:
  // If the bytes are a mapping of a file, the pages that were read are given back.
  TextSource(std::string_view bytes, bool is_mapped);
  ~TextSource();

  // Lasts until the next call. Empty at the end, and after a failure.
  std::string_view Next();

  // These are known at the end.
  bool cut_off() const;
  bool has_failed() const;

 private:
  class ReadAhead;

  std::string_view bytes_;
  bool is_mapped_;
  size_t offset_ = 0;
  size_t released_ = 0;
  std::unique_ptr<ReadAhead> read_ahead_;
};

}  // namespace gpurewind::inline trace::formats
