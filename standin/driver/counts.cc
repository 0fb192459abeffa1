// The counts of --stats.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "standin/driver/objects.h"

namespace gpurewind::standin {
namespace {

// The counts are kept as the text of a mapped file, so it is complete however the process ends.
class Counts {
 public:
  Counts() {
    if (The<Settings>().stats_folder.empty()) return;
    const std::string pid = std::to_string(getpid());
    std::string text = "{\"pid\": " + pid + ", \"devices\": [";
    for (int device = 0; device < DeviceCount(); ++device) {
      text += (device == 0 ? "\n{\"device\": " : ",\n{\"device\": ") + std::to_string(device);
      for (const char* name : kNames) {
        text += std::string(",\n \"") + name + "\":";
        offsets_.push_back(text.size());
        text += std::string(kWidth - 1, ' ') + '0';
      }
      text += '}';
    }
    Map(The<Settings>().stats_folder + "/" + pid + ".json", text + "]}\n");
  }

  void Add(int device, Counter counter) {
    if (text_ == nullptr) return;
    char* field = text_ + offsets_[device * std::size(kNames) + static_cast<int>(counter)];
    char digits[kWidth + 8];
    std::snprintf(digits, sizeof digits, "%*llu", kWidth, std::strtoull(field, nullptr, 10) + 1);
    std::memcpy(field, digits, kWidth);
  }

 private:
  static constexpr int kWidth = 16;
  static constexpr const char* kNames[] = {"kernels",         "copies",      "memsets",
                                           "graph_launches",  "allocations", "collectives",
                                           "cudnn_executions"};

  // After exec the file is already there, and counting goes on.
  void Map(const std::string& path, const std::string& text) {
    const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    const auto size = static_cast<off_t>(text.size());
    void* mapping = MAP_FAILED;
    if (lseek(file, 0, SEEK_END) == size ||
        (ftruncate(file, 0) == 0 && pwrite(file, text.data(), size, 0) == size)) {
      mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    if (mapping == MAP_FAILED) {
      std::fprintf(stderr, "gpurewind-standin: cannot write %s\n", path.c_str());
    } else {
      text_ = static_cast<char*>(mapping);
    }
    close(file);
  }

  char* text_ = nullptr;
  std::vector<size_t> offsets_;
};

}  // namespace

void StartCounting() { The<Counts>(); }

void Count(int device, Counter counter) { The<Counts>().Add(device, counter); }

}  // namespace gpurewind::standin
