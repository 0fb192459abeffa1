#include "recorder/sandbox/file_view.h"

#include <unistd.h>

#include <map>
#include <set>

#include "base/kernel_text.h"
#include "base/mounts.h"

namespace gpurewind::recorder {
namespace {

namespace fs = std::filesystem;

constexpr Time kMaxTry = 10 * kSecond;
// A folder with more entries than this beside a mount, such as /home, is left read-only.
constexpr size_t kMaxOverlaysInFolder = 100;

// Parents come before their children.
using MountsByPoint = std::map<fs::path, Mount>;

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

// The sandbox has its own.
bool IsKernels(const fs::path& path) {
  return IsWithin(path, "/proc") || (IsWithin(path, "/dev") && !IsWithin(path, "/dev/shm"));
}

MountsByPoint VisibleMounts() {
  MountsByPoint mounts;
  for (Mount& mount : ParseMounts(ReadKernelFile("/proc/self/mountinfo"))) {
    // Looking at an automount's point would mount it.
    if (!IsKernels(mount.point) &&
        (mount.type == "autofs" || access(mount.point.c_str(), F_OK) == 0)) {
      mounts[mount.point] = std::move(mount);
    }
  }
  return mounts;
}

bool HasMountsBelow(const MountsByPoint& mounts, const fs::path& folder) {
  const auto next = mounts.upper_bound(folder);
  return folder == "/" || (next != mounts.end() && IsWithin(next->first, folder));
}

std::vector<fs::path> EntriesOf(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  return entries;
}

fs::file_type TypeOf(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type();
}

CommandLine Overlay(const fs::path& folder) {
  return {"--overlay-src", folder, "--tmp-overlay", folder};
}

struct Cover {
  std::set<fs::path> overlays;
  std::set<fs::path> bare;  // folders that took none
};

// A user's overlay cannot cover a folder that has mounts below it, so its entries are tried.
Cover FindCover(const CommandLine& bwrap, const MountsByPoint& mounts) {
  std::vector<fs::path> wanted = {"/tmp"};
  for (const auto& [point, mount] : mounts) {
    if (!mount.is_read_only && mount.type != "autofs" && !IsWithin(point, "/sys")) {
      wanted.push_back(point);
    }
  }
  // Nor can it take a write that lies beyond another user's folder.
  for (const char* folder : {".", static_cast<const char*>(std::getenv("HOME"))}) {
    std::error_code ignored;
    if (geteuid() != 0 && folder != nullptr) wanted.push_back(fs::canonical(folder, ignored));
  }
  Cover cover;
  std::set<fs::path> tried;
  while (!wanted.empty()) {
    std::erase_if(wanted, [&](const fs::path& folder) {
      return IsKernels(folder) || IsWithin(folder, "/sys") || !tried.insert(folder).second ||
             TypeOf(folder) != fs::file_type::directory;
    });
    std::vector<CommandLine> tries;
    std::ranges::transform(wanted, std::back_inserter(tries), Overlay);
    const std::vector<std::string> refusals = RefusalsOf(bwrap, tries);
    std::vector<fs::path> next;
    for (size_t i = 0; i < wanted.size(); ++i) {
      (refusals[i].empty() ? cover.overlays : cover.bare).insert(wanted[i]);
      if (refusals[i].empty() || !HasMountsBelow(mounts, wanted[i])) continue;
      std::vector<fs::path> entries = EntriesOf(wanted[i]);
      std::erase_if(entries, [&](const fs::path& entry) { return mounts.contains(entry); });
      if (entries.size() <= kMaxOverlaysInFolder)
        next.insert(next.end(), entries.begin(), entries.end());
    }
    wanted = std::move(next);
  }
  return cover;
}

// Every job needs to write in these, so where no overlay is to be had they become a tmpfs.
bool IsScratch(const fs::path& folder) { return folder == "/tmp" || folder == "/dev/shm"; }

// A read-only mount does not stop a connection, and the other end, such as Docker's, would act.
CommandLine MaskSockets(const MountsByPoint& mounts, const Cover& cover) {
  std::set<fs::path> paths;
  const std::string bound = ReadKernelFile("/proc/net/unix");
  for (const std::string_view line : SplitAt('\n', bound)) {
    std::error_code ignored;
    const size_t path = line.find(" /");
    if (path != line.npos) paths.insert(fs::canonical(line.substr(path + 1), ignored));
  }
  for (const auto& [point, mount] : mounts) {
    if (mount.type != "autofs") paths.insert(point);
  }
  for (const fs::path& folder : cover.bare) {
    for (const fs::path& entry : EntriesOf(folder)) {
      if (!mounts.contains(entry)) paths.insert(entry);
    }
  }
  CommandLine words;
  for (const fs::path& path : paths) {
    // Under an overlay it is a copy that nobody listens on, and may be gone by the time of the run.
    fs::path owner = path;
    while (owner.has_relative_path() && !cover.overlays.contains(owner) &&
           !mounts.contains(owner)) {
      owner = owner.parent_path();
    }
    if (cover.overlays.contains(owner) || IsKernels(path)) continue;
    if (const fs::file_type type = TypeOf(path);
        type == fs::file_type::socket || type == fs::file_type::fifo) {
      Append(words, {"--ro-bind", "/dev/null", path});
    }
  }
  return words;
}

}  // namespace

std::vector<std::string> RefusalsOf(const CommandLine& bwrap,
                                    const std::vector<CommandLine>& tries) {
  std::vector<CommandLine> commands(tries.size(), bwrap);
  for (size_t i = 0; i < tries.size(); ++i) {
    Append(commands[i], {"--ro-bind", "/", "/"});
    Append(commands[i], tries[i]);
    Append(commands[i], {"--", "/bin/sh", "-c", "echo works"});
  }
  std::vector<std::string> refusals;
  for (const auto& [out, err] : RunHelpers(commands, kMaxTry, false)) {
    refusals.push_back(out == "works\n" ? ""
                       : err.empty()    ? "no answer"
                                        : err.substr(0, err.find('\n')));
  }
  return refusals;
}

CommandLine FileView(const CommandLine& bwrap, Permissions permissions) {
  const MountsByPoint mounts = VisibleMounts();
  const Cover cover = permissions.writes ? Cover() : FindCover(bwrap, mounts);
  std::set<fs::path> places = cover.overlays;
  for (const auto& [point, mount] : mounts) places.insert(point);
  places.insert({"/", "/tmp"});

  CommandLine words;
  for (const fs::path& place : places) {
    const auto mount = mounts.find(place);
    if (permissions.writes) {
      if (place == "/" || place == "/dev/shm") Append(words, {"--bind", place, place});
    } else if (cover.overlays.contains(place)) {
      Append(words, Overlay(place));
    } else if (mount != mounts.end() && mount->second.type == "autofs") {
      // What it mounted later would come into the sandbox writable.
      Append(words, {"--tmpfs", place});
    } else if (IsScratch(place)) {
      Append(words, {"--tmpfs", place});
      for (const fs::path& entry : EntriesOf(place)) {
        if (TypeOf(entry) != fs::file_type::symlink) Append(words, {"--ro-bind-try", entry, entry});
      }
    } else {
      Append(words, {"--ro-bind-try", place, place});
    }
    if (place == "/") Append(words, {"--dev", "/dev", "--proc", "/proc"});
  }
  if (!permissions.network) Append(words, MaskSockets(mounts, cover));
  return words;
}

}  // namespace gpurewind::recorder
