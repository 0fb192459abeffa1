#include "trace/formats/syntax/json_stream.h"

#include "trace/formats/syntax/input_limits.h"

namespace gpurewind::inline trace::formats {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr size_t kMaxHead = 4 << 20;

// The comma of the last "}, {". It is a guess: that may also lie within an element.
size_t LastBoundary(std::string_view text) {
  for (size_t open = text.rfind('{'); open != kNone && open > 0; open = text.rfind('{', open - 1)) {
    const size_t comma = text.find_last_not_of(kSpace, open - 1);
    if (comma == kNone || comma == 0 || text[comma] != ',') continue;
    const size_t close = text.find_last_not_of(kSpace, comma - 1);
    if (close != kNone && text[close] == '}') return comma;
  }
  return kNone;
}

class Stream {
 public:
  Stream(TextSource& source, std::span<const std::string_view> keys, const JsonVisitors& visitors)
      : source_(source), keys_(keys), visitors_(visitors) {}

  std::optional<JsonEnding> Run() {
    if (!ReadHead()) return std::nullopt;
    // A wrong guess at a boundary is followed by one further on.
    for (size_t enough = 0; pending_.size() < kMaxString && ReadPiece();) {
      if (pending_.size() < enough) continue;
      if (!VisitWholeElements().ok()) return std::nullopt;
      enough = 2 * pending_.size();
    }
    while (ReadPiece()) {
    }
    if (source_.has_failed()) return std::nullopt;

    if (!is_array_) pending_.insert(0, "{\"" + std::string(keys_[0]) + "\":");
    const Input rest{pending_};
    JsonOutline outline(rest);
    if (!outline.Walk(keys_[0], UnvisitedOnly(), visitors_.member).ok()) return std::nullopt;
    return JsonEnding{size_, outline.cut_off() || source_.cut_off(), outline.skipped()};
  }

 private:
  bool ReadPiece() {
    const std::string_view piece = source_.Next();
    pending_ += piece;
    size_ += piece.size();
    return !piece.empty();
  }

  // Where the array's first element begins: kNone if the text so far does not tell, 0 if never.
  size_t FindElements() {
    const size_t first = pending_.find_first_not_of(kSpace);
    if (first == kNone) return kNone;
    is_array_ = pending_[first] == '[';
    size_t bracket = first;
    if (!is_array_) {
      const Input head{pending_};
      JsonOutline outline(head);
      const Result<std::string_view> key = outline.FirstKeyAmong(keys_);
      if (outline.cut_off()) return kNone;
      if (!key.ok() || *key != keys_[0]) return 0;
      bracket = pending_.find_first_not_of(kSpace, outline.offset());
      if (bracket == kNone) return kNone;
    }
    if (pending_[bracket] != '[') return 0;
    const size_t element = pending_.find_first_not_of(kSpace, bracket + 1);
    return element == kNone || pending_[element] == '{' ? element : 0;
  }

  bool ReadHead() {
    size_t elements = kNone;
    while (elements == kNone && size_ < kMaxHead && ReadPiece()) elements = FindElements();
    if (elements == kNone || elements == 0) return false;
    const std::string head = pending_.substr(0, elements) + (is_array_ ? "]" : "]}");
    pending_.replace(0, elements, "[");
    const Input input{head};
    return JsonOutline(input).Walk(keys_[0], visitors_.element, visitors_.member).ok();
  }

  Status VisitWholeElements() {
    const size_t boundary = LastBoundary(pending_);
    if (boundary == kNone) return {};
    pending_.append(JsonParser::kPadding, ' ');
    pending_[boundary] = ']';
    ASSIGN_OR_RETURN(const bool is_done, VisitList({pending_.data(), boundary + 1}));
    pending_[boundary] = ',';
    pending_.resize(pending_.size() - JsonParser::kPadding);
    if (!is_done) return {};
    pending_.erase(1, boundary);
    visited_ = 0;
    return {};
  }

  // False if the list turns out not to be whole.
  Result<bool> VisitList(std::string_view list) {
    ASSIGN_OR_RETURN(const bool is_done,
                     parser_.ParseEach(list, visited_, visitors_.filter, visitors_.parsed_element));
    if (is_done) return true;
    // Either the guess was wrong, or something needs repair.
    const Input input{list};
    JsonOutline trial(input);
    const JsonOutline::Visitor ignore = [](const JsonPiece&) { return Status(); };
    if (!trial.Walk({}, ignore, ignore).ok() || trial.cut_off() || trial.skipped() > 0)
      return false;
    RETURN_IF_ERROR(JsonOutline(input).Walk({}, UnvisitedOnly(), ignore));
    return true;
  }

  JsonOutline::Visitor UnvisitedOnly() {
    return [this, seen = size_t{0}](const JsonPiece& piece) mutable {
      return seen++ < visited_ ? Status() : visitors_.element(piece);
    };
  }

  TextSource& source_;
  std::span<const std::string_view> keys_;
  const JsonVisitors& visitors_;
  const Input unnamed_;
  JsonParser parser_{unnamed_};
  std::string pending_;  // after the head, a bracket and then an element
  size_t visited_ = 0;   // of its elements
  size_t size_ = 0;
  bool is_array_ = false;
};

}  // namespace

std::optional<JsonEnding> StreamJson(TextSource& source, std::span<const std::string_view> keys,
                                     const JsonVisitors& visitors) {
  return Stream(source, keys, visitors).Run();
}

}  // namespace gpurewind::inline trace::formats
