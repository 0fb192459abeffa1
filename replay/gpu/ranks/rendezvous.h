// How the ranks of one replay talk: through small files in a folder that all of them can see.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "base/status.h"
#include "base/units.h"
#include "replay/gpu/ranks/launcher.h"

namespace gpurewind::replay::gpu {

// A forked child may use its copy too.
class Rendezvous {
 public:
  // Waits for all ranks, in a new folder under `parent`. Files that an earlier replay left there
  // are not believed. Fails unless all ranks give the same `task`.
  static Result<std::unique_ptr<Rendezvous>> Join(const std::filesystem::path& parent,
                                                  const Launcher& launcher, std::string_view task,
                                                  Time patience);
  Rendezvous(const Rendezvous&) = delete;
  // Rank 0 removes the folder, once the others have left.
  ~Rendezvous();

  const Launcher& launcher() const { return launcher_; }

  // Names may be used again in the next round.
  void NextRound() { ++round_; }
  Status Publish(std::string_view name, int rank, std::string_view bytes) const;
  // Fails as soon as any rank has given up.
  Result<std::string> Await(std::string_view name, int rank, Time patience) const;

  void GiveUp(const Status& reason) const;
  // The reason of a rank that has given up.
  Status CheckPeers() const;

 private:
  Rendezvous(std::filesystem::path folder, Launcher launcher)
      : folder_(std::move(folder)), launcher_(std::move(launcher)) {}

  Status Lead(Time patience, std::string_view task);
  Status Follow(Time patience, std::string_view task);
  Status Write(const std::string& file, std::string_view bytes) const;
  std::optional<std::string> Read(const std::string& file) const;
  std::string FileOf(std::string_view name, int rank) const;

  std::filesystem::path folder_;
  Launcher launcher_;
  std::string session_;  // in the name of every file after the greeting
  int round_ = 0;
};

}  // namespace gpurewind::replay::gpu
