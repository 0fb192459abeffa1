#include "trace/formats/syntax/text_source.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "trace/formats/syntax/compression.h"

namespace gpurewind::inline trace::formats {
namespace {

// A piece and its index should stay in the core's own cache. Small files come in several pieces
// too, so that tests and fuzzers take the path that large ones do.
size_t PieceSize(std::string_view bytes) {
  return std::clamp<size_t>(bytes.size() / 8, 256, 128 << 10);
}

constexpr size_t kReleaseUnit = 1 << 20;

}  // namespace

// Inflates on another core, which takes about as long as parsing does.
class TextSource::ReadAhead {
 public:
  explicit ReadAhead(std::string_view bytes) : input_{bytes}, decompressor_(input_) {}

  ~ReadAhead() {
    Change([&] { is_abandoned_ = true; });
    if (thread_.joinable()) thread_.join();
  }

  std::string_view Next() {
    // The first piece tells most callers that the file is not for them.
    if (taken_ == 1) StartThread();
    std::unique_lock lock(mutex_);
    if (!thread_.joinable() && !has_ended_) Publish(Fill());
    changed_.wait(lock, [&] { return taken_ < filled_ || has_ended_; });
    if (taken_ == filled_) return {};
    if (filled_ - ++taken_ <= kPieces / 2) changed_.notify_one();
    return pieces_[(taken_ - 1) % kPieces];
  }

  bool cut_off() const { return decompressor_.cut_off(); }
  bool has_failed() const { return has_failed_; }

 private:
  static constexpr size_t kPieces = 8;

  void Change(const auto& change) {
    {
      const std::lock_guard lock(mutex_);
      change();
    }
    changed_.notify_one();
  }

  // False if nothing more came.
  bool Fill() {
    std::string& piece = pieces_[filled_ % kPieces];
    piece.clear();
    try {
      while (piece.empty() && !decompressor_.is_done() && !has_failed_) {
        has_failed_ = !decompressor_.Append(piece, PieceSize(input_.bytes)).ok();
      }
    } catch (const std::bad_alloc&) {
      has_failed_ = true;
    }
    return !piece.empty() && !has_failed_;
  }

  void Publish(bool is_filled) {
    filled_ += is_filled ? 1 : 0;
    has_ended_ = !is_filled;
  }

  void StartThread() {
    if (thread_.joinable() || has_ended_) return;
    try {
      thread_ = std::thread([this] { FillAll(); });
    } catch (const std::system_error&) {
      return;  // Next then fills each piece itself.
    }
  }

  void FillAll() {
    for (bool is_filled = true; is_filled;) {
      {
        // The piece that was taken last is still in use.
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return filled_ - taken_ < kPieces - 1 || is_abandoned_; });
        if (is_abandoned_) return;
      }
      is_filled = Fill();
      Change([&] { Publish(is_filled); });
    }
  }

  const Input input_;
  Decompressor decompressor_;
  bool has_failed_ = false;
  std::array<std::string, kPieces> pieces_;
  std::mutex mutex_;  // for the four below
  size_t filled_ = 0;
  size_t taken_ = 0;
  bool has_ended_ = false;
  bool is_abandoned_ = false;
  std::condition_variable changed_;
  std::thread thread_;
};

TextSource::TextSource(std::string_view bytes, bool is_mapped)
    : bytes_(bytes), is_mapped_(is_mapped) {
  if (IsCompressed(bytes)) read_ahead_ = std::make_unique<ReadAhead>(bytes);
}

TextSource::~TextSource() = default;

std::string_view TextSource::Next() {
  if (read_ahead_) return read_ahead_->Next();
  if (is_mapped_ && offset_ - released_ >= kReleaseUnit) {
    madvise(const_cast<char*>(bytes_.data()) + released_, kReleaseUnit, MADV_DONTNEED);
    released_ += kReleaseUnit;
  }
  const std::string_view piece = bytes_.substr(offset_, PieceSize(bytes_));
  offset_ += piece.size();
  return piece;
}

bool TextSource::cut_off() const { return read_ahead_ && read_ahead_->cut_off(); }

bool TextSource::has_failed() const { return read_ahead_ && read_ahead_->has_failed(); }

}  // namespace gpurewind::inline trace::formats
