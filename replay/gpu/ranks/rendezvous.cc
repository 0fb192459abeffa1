#include "replay/gpu/ranks/rendezvous.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <random>

#include "base/child_process.h"
#include "base/file.h"
#include "base/text.h"

namespace gpurewind::replay::gpu {
namespace {

namespace fs = std::filesystem;

constexpr Time kTimeToLeave = 5'000'000'000;

std::string RandomWord() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

std::string Greeting(int rank) { return fmt::format("hello.{}", rank); }

}  // namespace

Result<std::unique_ptr<Rendezvous>> Rendezvous::Join(const fs::path& parent,
                                                     const Launcher& launcher,
                                                     std::string_view task, Time patience) {
  const fs::path folder =
      parent / fmt::format(".gpurewind-replay-{:016x}", std::hash<std::string>()(launcher.job));
  std::unique_ptr<Rendezvous> self(new Rendezvous(folder, launcher));
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    return Status::Error(
        fmt::format("ranks cannot meet in {}: {}; give --rendezvous a folder that all can write",
                    parent.string(), error.message()));
  }
  RETURN_IF_ERROR(launcher.rank == 0 ? self->Lead(patience, task) : self->Follow(patience, task));
  return self;
}

// Rank 0 invites every greeting that it sees, stale ones too. Only a live rank accepts.
Status Rendezvous::Lead(Time patience, std::string_view task) {
  session_ = RandomWord();
  std::string invitation;
  Status status;
  int absent = 0;
  const auto all_have_accepted = [&] {
    std::string current = session_;
    absent = 0;
    for (int rank = launcher_.size - 1; rank > 0; --rank) {
      current += ' ' + Read(Greeting(rank)).value_or("");
      const std::optional<std::string> accepted = Read(FileOf("accepted", rank));
      if (!accepted) absent = rank;
      if (accepted && *accepted != task) {
        status = Status::Error(fmt::format("rank {} was given another trace or other flags", rank));
      }
    }
    if (current != invitation && status.ok()) status = Write("invitation", invitation = current);
    return absent == 0 || !status.ok();
  };
  if (!WaitUntil(all_have_accepted, patience)) {
    status = Status::Error(fmt::format(
        "rank {} did not come to {} within {}; give --rendezvous a folder that all ranks share",
        absent, folder_.string(), FormatDuration(patience)));
  }
  if (!status.ok()) GiveUp(status);
  return status.ok() ? Publish("welcome", 0, "") : status;
}

Status Rendezvous::Follow(Time patience, std::string_view task) {
  const std::string word = RandomWord();
  RETURN_IF_ERROR(Write(Greeting(launcher_.rank), word));
  const auto is_invited = [&] {
    const std::string invitation = Read("invitation").value_or("");
    if (invitation.find(word) != std::string::npos) session_ = invitation.substr(0, word.size());
    return !session_.empty();
  };
  if (!WaitUntil(is_invited, patience)) {
    std::error_code ignored;
    fs::remove(folder_ / Greeting(launcher_.rank), ignored);
    fs::remove(folder_, ignored);
    return Status::Error(fmt::format(
        "rank 0 did not come to {} within {}; give --rendezvous a folder that all ranks share",
        folder_.string(), FormatDuration(patience)));
  }
  RETURN_IF_ERROR(Publish("accepted", launcher_.rank, task));
  return Await("welcome", 0, patience).status();
}

// NOLINTNEXTLINE(bugprone-exception-escape): each Result is checked before it is read.
Rendezvous::~Rendezvous() {
  if (session_.empty()) return;
  const auto farewell = [&](int rank) { return fmt::format("{}.left.{}", session_, rank); };
  std::error_code ignored;
  if (launcher_.rank != 0) {
    // A launcher kills the other ranks when one fails, which would leave the folder behind.
    if (Write(farewell(launcher_.rank), "").ok() && !CheckPeers().ok()) {
      WaitUntil([&] { return !fs::exists(folder_, ignored); }, kTimeToLeave);
    }
    return;
  }
  int rank = 1;
  WaitUntil(
      [&] {
        while (rank < launcher_.size && Read(farewell(rank))) ++rank;
        return rank == launcher_.size;
      },
      kTimeToLeave);
  fs::remove_all(folder_, ignored);
}

std::string Rendezvous::FileOf(std::string_view name, int rank) const {
  return fmt::format("{}.{}.{}.{}", session_, round_, name, rank);
}

// Renaming makes the whole file appear at once.
Status Rendezvous::Write(const std::string& file, std::string_view bytes) const {
  const fs::path draft = folder_ / ("draft." + RandomWord());
  {
    ASSIGN_OR_RETURN(File output, File::Open(draft, O_WRONLY | O_CREAT | O_EXCL));
    RETURN_IF_ERROR(output.Write(bytes));
  }
  return rename(draft.c_str(), (folder_ / file).c_str()) == 0 ? Status()
                                                              : SystemError(draft, "rename");
}

std::optional<std::string> Rendezvous::Read(const std::string& file) const {
  // Opening the folder makes NFS forget that the file was missing.
  if (!File::Open(folder_, O_RDONLY | O_DIRECTORY).ok()) return std::nullopt;
  const Result<MappedFile> mapped = MappedFile::Open(folder_ / file);
  return mapped.ok() ? std::optional(std::string(mapped->bytes())) : std::nullopt;
}

Status Rendezvous::Publish(std::string_view name, int rank, std::string_view bytes) const {
  return Write(FileOf(name, rank), bytes);
}

Result<std::string> Rendezvous::Await(std::string_view name, int rank, Time patience) const {
  std::optional<std::string> bytes;
  Status peers;
  const auto has_news = [&] {
    bytes = Read(FileOf(name, rank));
    if (!bytes) peers = CheckPeers();
    return bytes || !peers.ok();
  };
  WaitUntil(has_news, patience);
  if (bytes) return std::move(*bytes);
  RETURN_IF_ERROR(peers);
  return Status::Error(
      fmt::format("heard nothing from rank {} for {}", rank, FormatDuration(patience)));
}

void Rendezvous::GiveUp(const Status& reason) const {
  if (!CheckPeers().ok()) return;
  // If even this fails, the others run out of patience.
  (void)Write(session_ + ".failure",
              fmt::format("rank {} gave up: {}", launcher_.rank, reason.message()));
}

Status Rendezvous::CheckPeers() const {
  if (const auto reason = Read(session_ + ".failure")) return Status::Error(Printable(*reason));
  std::error_code error;
  return fs::exists(folder_, error) || error ? Status() : Status::Error("rank 0 has left");
}

}  // namespace gpurewind::replay::gpu
