#include "schema/rings/ring_drain.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <fstream>

#include "base/secrets/secrets.h"

namespace gpurewind::schema {
namespace {

namespace fs = std::filesystem;

// Keeps a chunk small however many threads a process has.
constexpr size_t kChunkTarget = 16 << 20;
constexpr uint64_t kWaitingShare = 16;
constexpr size_t kMaxUnstoredMarkers = 1 << 20;  // bytes
constexpr Time kMinTallyPause = 200'000'000;

template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

template <typename Header>
std::optional<MappedFile> OpenIfReady(const fs::path& path, uint64_t magic) {
  Result<MappedFile> file = MappedFile::Open(path, MappedFile::Access::kReadWrite);
  if (!file.ok() || file->bytes().size() < sizeof(Header) ||
      file->As<Header>().magic.load() != magic) {
    return std::nullopt;
  }
  return std::move(*file);
}

// Sizes come from the file, not from its header, which a stray write in the job could change.
template <typename Header>
uint64_t BytesAfter(const MappedFile& file) {
  return std::bit_floor(file.bytes().size() - sizeof(Header));
}

bool ProcessMaps(pid_t pid, std::string_view file_name) {
  std::ifstream maps(fmt::format("/proc/{}/maps", pid));
  for (std::string line; std::getline(maps, line);) {
    // " (deleted)" follows the name if shared memory was cleared under the job.
    if (line.find(file_name) != std::string::npos) return true;
  }
  return false;
}

struct RingContents {
  std::vector<Slice> slices;
  uint64_t end = 0;
  double fullness = 0;
};

// Gives the last piece of an inline text all of it, and leaves the others empty.
void AppendPiece(const uint64_t* words, std::string& text, Slice& slice) {
  InlineText piece{};
  std::memcpy(&piece, words, sizeof piece);
  text.append(piece.text, strnlen(piece.text, sizeof piece.text));
  slice.Append(Blob(piece.id), piece.id == kInlineText ? MaskSecrets(std::exchange(text, {})) : "");
}

RingContents ReadRing(uint32_t number, const MappedFile& file) {
  const RingHeader& header = file.As<RingHeader>();
  const auto* slots = reinterpret_cast<const Slot*>(&header + 1);
  const uint64_t count = BytesAfter<RingHeader>(file) / sizeof(Slot);
  RingContents contents{.end = header.sealed.load()};
  if (count == 0) return contents;

  const uint64_t sealed = contents.end;
  uint64_t end = header.written.load(std::memory_order_acquire);
  // A writer killed just after a commit had not yet counted it.
  if (Slot::Holds(slots[end % count].commit.load(), end)) ++end;
  // An inline text waits for the record that it names.
  for (const uint64_t first = end - std::min(end, count); end > std::max(first, sealed); --end) {
    const uint64_t commit = slots[(end - 1) % count].commit.load();
    if (!Slot::Holds(commit, end - 1) || Slot::Kind(commit) != kKindOf<InlineText>) break;
  }
  if (end <= sealed) return contents;
  contents.end = end;
  contents.fullness = std::min(1.0, static_cast<double>(end - sealed) / static_cast<double>(count));

  std::optional<uint64_t> expected;
  std::string text;
  for (uint64_t sequence = end - std::min(end - sealed, count); sequence < end; ++sequence) {
    const Slot& slot = slots[sequence % count];
    const uint64_t commit = slot.commit.load(std::memory_order_acquire);
    uint64_t framed[1 + Slot::kWords];
    uint64_t* const words = framed + 1;
    for (size_t i = 0; i < Slot::kWords; ++i) {
      words[i] = slot.payload[i].load(std::memory_order_acquire);
    }
    if (!Slot::Holds(commit, sequence) || slot.commit.load() != commit) continue;
    if (expected != sequence) {
      // Overwritten records may have said whose ring this is.
      const int64_t thread = header.thread.load();
      if (sequence != sealed && sequence > header.thread_since.load()) {
        contents.slices.push_back({number, kUnnumberedSequence});
        contents.slices.back().Append(ThreadStart(thread, 0));
      }
      contents.slices.push_back({number, sequence});
      // Not after a loss: a ring that is being overwritten may break into many slices.
      if (!expected) contents.slices.back().records.reserve((end - sequence) * sizeof framed);
      text.clear();
    }
    if (Slot::Kind(commit) == kKindOf<InlineText>) {
      AppendPiece(words, text, contents.slices.back());
    } else {
      const auto length = static_cast<uint32_t>(Slot::Words(commit) * sizeof *words);
      framed[0] = std::bit_cast<uint64_t>(RecordFrame{Slot::Kind(commit), 0, length});
      contents.slices.back().records.append(reinterpret_cast<char*>(framed), FramedSize(length));
    }
    expected = sequence + 1;
  }
  return contents;
}

Slice ReadTallies(uint32_t number, const MappedFile& file) {
  Slice slice{number, kUnnumberedSequence};
  for (const Tally& tally : file.As<RingHeader>().tallies) {
    if (const CollapsedCalls calls = tally.Read(); calls.start() != 0) slice.Append(calls);
  }
  return slice;
}

std::optional<Slice> ReadLog(const MappedFile& file, uint64_t written) {
  const LogHeader& header = file.As<LogHeader>();
  const std::string_view buffer = file.bytes().substr(sizeof header, BytesAfter<LogHeader>(file));
  const uint64_t sealed = header.sealed.load();
  const uint32_t size = LogHeader::Bytes(written) - LogHeader::Bytes(sealed);
  if (size == 0 || size > buffer.size()) return std::nullopt;

  Slice slice{kDefinitionRing, LogHeader::Records(sealed)};
  slice.records = buffer.substr(LogHeader::Bytes(sealed) % buffer.size(), size);
  slice.records += buffer.substr(0, size - slice.records.size());
  return slice;
}

void MaskTexts(Slice& definitions) {
  const Slice unmasked = std::exchange(definitions, {definitions.ring, definitions.first_sequence});
  unmasked.ForEach([&](const RecordView& record) {
    if (const auto blob = record.As<Blob>()) {
      definitions.Append(*blob, MaskSecrets(record.payload.substr(sizeof(Blob))));
    } else {
      definitions.AppendRaw(record.kind, record.payload);
    }
  });
}

}  // namespace

RingDrain::RingDrain(fs::path ring_folder, std::string session, std::string host, Mode mode)
    : folder_(std::move(ring_folder)),
      session_(std::move(session)),
      host_(std::move(host)),
      mode_(mode),
      budget_(OpenIfReady<Budget>(folder_ / kBudgetFile, kBudgetMagic)) {
  if (mode_ == Mode::kConsume) NoteOwnSecretsIn(folder_);
}

Status RingDrain::Drain(const Store& store, Time patience) {
  // Ended first, listed second: an ended process cannot have made a ring since the listing.
  FindNewFiles();
  std::vector<std::string> ended;
  for (const auto& [stem, writer] : writers_) {
    if (HasEnded(stem, writer)) ended.push_back(stem);
  }
  if (!ended.empty()) FindNewFiles();
  // A process notes its secrets before it makes its log.
  if (std::exchange(has_new_writers_, false)) LearnSecretsIn(folder_);

  pressure_ = 0;
  ended_.clear();
  for (const std::string& stem : ended) writers_.at(stem).tallies_due = 0;
  for (auto& [stem, writer] : writers_) {
    NoteProgress(writer);
    if (std::ranges::count(ended, stem) == 0 && CanWait(writer, patience)) continue;
    RETURN_IF_ERROR(DrainWriter(writer, store));
  }
  for (const std::string& stem : ended) {
    Writer& writer = writers_.at(stem);
    if (writer.fresh_definitions) RETURN_IF_ERROR(DrainWriter(writer, store));
    if (mode_ == Mode::kConsume) Remove(stem, writer);
    ended_.push_back(writer.source);
    writers_.erase(stem);
  }
  return DrainBudget(store);
}

void RingDrain::FindNewFiles() {
  std::vector<fs::path> rings;
  std::vector<fs::path> bulk_logs;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.extension() == kRingSuffix) rings.push_back(path);
    if (path.extension() == kBulkSuffix) bulk_logs.push_back(path);
    const std::string stem = path.stem();
    const size_t dash = stem.find('-');
    if (path.extension() != kLogSuffix || dash == std::string::npos || writers_.contains(stem)) {
      continue;
    }
    const auto pid = ParseNumber<int32_t>(std::string_view(stem).substr(0, dash));
    const auto image = ParseNumber<int64_t>(std::string_view(stem).substr(dash + 1));
    std::optional<MappedFile> log = OpenIfReady<LogHeader>(path, kLogMagic);
    if (pid > 0 && image && log) {
      writers_.emplace(stem, Writer{{session_, host_, *pid, *image}, std::move(*log)});
      has_new_writers_ = true;
    }
  }
  for (const fs::path& path : bulk_logs) {
    const auto writer = writers_.find(path.stem());
    if (writer == writers_.end() || writer->second.bulk) continue;
    writer->second.bulk = OpenIfReady<LogHeader>(path, kLogMagic);
  }
  for (const fs::path& path : rings) {
    const auto writer = writers_.find(path.stem().stem());
    const std::string suffix = path.stem().extension();
    if (writer == writers_.end() || suffix.empty()) continue;
    const auto number = ParseNumber<uint32_t>(std::string_view(suffix).substr(1));
    if (!number || writer->second.rings.contains(*number)) continue;
    if (std::optional<MappedFile> ring = OpenIfReady<RingHeader>(path, kRingMagic)) {
      writer->second.rings.emplace(*number, std::move(*ring));
    }
  }
}

bool RingDrain::HasEnded(const std::string& stem, const Writer& writer) const {
  // The lock goes with the writer's mapping, whatever pid namespace it is in.
  Result<File> log = File::Open(folder_ / (stem + kLogSuffix), O_RDONLY);
  if (log.ok() && !log->TryLock()) return false;
  // Some sandboxes drop the lock with the descriptor, so it is no proof alone.
  return !ProcessMaps(writer.source.pid, stem + kLogSuffix);
}

void RingDrain::NoteProgress(Writer& writer) {
  // They are read again once they can be stored.
  if (writer.markers.records.size() > kMaxUnstoredMarkers) return;
  const LogHeader& log = writer.log.As<LogHeader>();
  for (uint32_t stream = 0; stream < kProgressWords; ++stream) {
    const Time issued_by = log.progress[stream].load(std::memory_order_relaxed);
    if (issued_by == std::exchange(writer.progress[stream], issued_by)) continue;
    writer.markers.Append(StreamProgress(Now(), issued_by, stream));
  }
}

// Waiting must take next to none of the room that a burst would need.
bool RingDrain::CanWait(const Writer& writer, Time patience) {
  const LogHeader& log = writer.log.As<LogHeader>();
  const uint32_t defined = LogHeader::Bytes(log.written) - LogHeader::Bytes(log.sealed);
  const auto is_nearly_empty = [](const auto& ring) {
    const RingHeader& header = ring.second.template As<RingHeader>();
    return header.written - header.sealed <= header.slots / kWaitingShare;
  };
  return Now() - writer.last_record < patience && !writer.bulk &&
         defined <= log.capacity / kWaitingShare &&
         std::ranges::all_of(writer.rings, is_nearly_empty);
}

Status RingDrain::DrainWriter(Writer& writer, const Store& store) {
  LogHeader& log = writer.log.As<LogHeader>();
  auto ring = writer.rings.begin();
  const Time began = Now();
  const bool reads_tallies = began >= writer.tallies_due;
  do {
    Chunk chunk{writer.source, ClockOffset()};
    std::vector<Slice> tallies;
    std::vector<std::pair<RingHeader*, uint64_t>> advances;
    for (size_t size = 0; ring != writer.rings.end() && size < kChunkTarget; ++ring) {
      // Read first, so that the thread whose they are is known by the end of the ring's records.
      if (reads_tallies) {
        Slice open = ReadTallies(ring->first, ring->second);
        if (open.records != writer.tallies[ring->first]) tallies.push_back(std::move(open));
      }
      RingContents contents = ReadRing(ring->first, ring->second);
      pressure_ = std::max(pressure_, contents.fullness);
      advances.emplace_back(&ring->second.As<RingHeader>(), contents.end);
      for (Slice& slice : contents.slices) {
        size += slice.records.size();
        chunk.slices.push_back(std::move(slice));
      }
    }
    std::ranges::copy_if(tallies, std::back_inserter(chunk.slices),
                         [](const Slice& slice) { return !slice.records.empty(); });
    if (ring == writer.rings.end()) chunk.complete_until = began;

    if (!writer.markers.records.empty()) chunk.slices.push_back(writer.markers);

    // After the rings, so that no call is stored long before what is attached to it.
    LogHeader* bulk = writer.bulk ? &writer.bulk->As<LogHeader>() : nullptr;
    const uint64_t bulk_written = bulk != nullptr ? bulk->written.load() : 0;
    if (auto slice = bulk != nullptr ? ReadLog(*writer.bulk, bulk_written) : std::nullopt) {
      pressure_ = std::max(pressure_, static_cast<double>(slice->records.size()) /
                                          static_cast<double>(writer.bulk->bytes().size()));
      slice->ring = kBulkRing;
      chunk.slices.push_back(std::move(*slice));
    }

    // Read last and stored first, so that every definition precedes its use.
    const uint64_t written = log.written.load(std::memory_order_acquire);
    std::optional<Slice> definitions = ReadLog(writer.log, written);
    if (definitions) {
      MaskTexts(*definitions);
      chunk.slices.insert(chunk.slices.begin(), *definitions);
    }
    if (writer.fresh_definitions) {
      chunk.slices.insert(chunk.slices.begin(), *writer.fresh_definitions);
    }
    if (chunk.slices.empty()) continue;

    RETURN_IF_ERROR(store(chunk));
    writer.markers.records.clear();
    if (chunk.slices.size() > tallies.size()) writer.last_record = began;
    for (Slice& slice : tallies) writer.tallies[slice.ring] = std::move(slice.records);
    if (mode_ == Mode::kPeek) continue;
    writer.fresh_definitions = std::move(definitions);
    log.sealed.store(written, std::memory_order_release);
    if (bulk != nullptr) bulk->sealed.store(bulk_written, std::memory_order_release);
    for (const auto& [header, end] : advances) header->sealed.store(end);
  } while (ring != writer.rings.end());
  // Ever more rarely, so that a hang of any length takes next to no room.
  if (reads_tallies) {
    writer.tallies_due = began + std::max(kMinTallyPause, (began - writer.last_record) / 8);
  }
  return {};
}

Status RingDrain::DrainBudget(const Store& store) {
  const int64_t lost = budget_ ? budget_->As<Budget>().lost_records.load() : 0;
  if (lost == lost_records_stored_) return {};
  Slice total{kDefinitionRing, kUnnumberedSequence};
  total.Append(UnplacedLoss(lost));
  RETURN_IF_ERROR(store({{session_, host_}, ClockOffset(), {total}}));
  lost_records_stored_ = lost;
  return {};
}

void RingDrain::Remove(const std::string& stem, const Writer& writer) {
  size_t freed = writer.log.bytes().size();
  std::error_code ignored;
  for (const auto& [number, ring] : writer.rings) {
    fs::remove(folder_ / fmt::format("{}.{}{}", stem, number, kRingSuffix), ignored);
    freed += ring.bytes().size();
  }
  if (writer.bulk && fs::remove(folder_ / (stem + kBulkSuffix), ignored)) {
    freed += writer.bulk->bytes().size();
  }
  fs::remove(folder_ / (stem + kLogSuffix), ignored);
  if (budget_) budget_->As<Budget>().bytes_left.fetch_add(static_cast<int64_t>(freed));
}

}  // namespace gpurewind::schema
