// Keeps one machine's share of a trace within a size, by dropping what a checkpoint stands for.
// It goes by what is in the folder, so the sessions of one machine share the limit unawares.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "schema/chunks/chunk.h"

namespace gpurewind::schema {

inline constexpr int64_t kDefaultMaxDisk = int64_t{2} << 30;
inline constexpr int64_t kMinMaxDisk = 256 << 10;
// The reason of the gap that counts removed processes.
inline constexpr char kRemovedWhole[] = "whole processes, to stay within --max-disk";

class DiskLimit {
 public:
  DiskLimit(std::filesystem::path folder, const Source& session)
      : folder_(std::move(folder)), session_(session.session), hosts_{{session_, session.host}} {}

  int64_t bytes() const { return bytes_; }
  void set_bytes(int64_t bytes) { bytes_ = bytes; }

  // Call before writing `size` bytes.
  void MakeRoom(int64_t size);
  // Of this session. An ended source may be removed whole.
  void NoteRunning(const std::string& stem) { running_.insert(stem); }
  void NoteEnded(const std::string& stem) { running_.erase(stem); }

  // Whether it has ever found nothing more to drop.
  bool was_exceeded() const { return was_exceeded_; }
  // How many processes were removed whole since the last call.
  int64_t TakeRemovedCount() { return std::exchange(removed_, 0); }

 private:
  struct Part {
    std::filesystem::path path;
    int64_t size;
  };
  // One source's.
  struct Files {
    std::vector<Part> parts;  // oldest first
    int64_t size = 0;
    std::filesystem::file_time_type last_write;
    bool has_ended = false;
    bool is_supervisors = false;
    bool may_grow_unseen = false;  // another session appends to the last part
  };

  std::vector<Files> ListOwnMachines(int64_t& running_sessions);
  bool IsOfThisMachine(const std::string& session, const std::filesystem::path& file);
  bool DropSome(std::vector<Files>& sources);
  static bool Shrink(Files& files, bool at_any_cost);
  bool RemoveOne(std::vector<Files>& sources);

  std::filesystem::path folder_;
  std::string session_;
  std::map<std::string, std::string> hosts_;  // by session
  std::set<std::string> running_;
  int64_t bytes_ = kDefaultMaxDisk;
  int64_t allowance_ = 0;  // may be written before the next look
  int64_t removed_ = 0;
  bool was_exceeded_ = false;
};

}  // namespace gpurewind::schema
