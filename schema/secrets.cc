#include "schema/secrets.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <bitset>
#include <charconv>
#include <fstream>
#include <mutex>
#include <set>
#include <vector>

#include "schema/file.h"
#include "schema/secret_fingerprints.h"
#include "schema/secret_patterns.h"

namespace gpurewind {
namespace {

namespace fs = std::filesystem;
using namespace secrets;  // NOLINT(google-build-using-namespace)

class LearnedSecrets {
 public:
  void Add(Fingerprint fingerprint) {
    const std::lock_guard lock(mutex_);
    if (LengthIn(fingerprint) < kShortestSecret) return;
    fingerprints_.insert(fingerprint);
    starts_.set(fingerprint >> (64 - kStartBits));
  }

  std::string Mask(std::string_view text) const {
    const std::lock_guard lock(mutex_);
    std::string masked;
    size_t copied = 0;
    for (size_t at = 0; !fingerprints_.empty() && at + kShortestSecret <= text.size(); ++at) {
      const size_t length = LengthAtStart(text.substr(at));
      if (length == 0) continue;
      masked.append(text, copied, at - copied).append(kMask);
      copied = at + length;
      at = copied - 1;
    }
    return masked.append(text, copied);
  }

 private:
  // Of the longest secret that `text` begins with, or 0.
  size_t LengthAtStart(std::string_view text) const {
    const uint64_t start = HashOfStart(text);
    if (!starts_[start]) return 0;
    size_t longest = 0;
    for (auto next = fingerprints_.lower_bound(start << (64 - kStartBits));
         next != fingerprints_.end() && *next >> (64 - kStartBits) == start; ++next) {
      const size_t length = LengthIn(*next);
      if (length <= text.size() && FingerprintOf(text.substr(0, length)) == *next) longest = length;
    }
    return longest;
  }

  mutable std::mutex mutex_;
  std::set<Fingerprint> fingerprints_;
  std::bitset<1 << kStartBits> starts_;
};

// Never destroyed, as the supervisor may exit while a thread of its own is stuck.
LearnedSecrets& Learned() {
  static auto* const kLearned = new LearnedSecrets;
  return *kLearned;
}

std::vector<Fingerprint> FingerprintsOf(pid_t pid) {
  std::vector<Fingerprint> found;
  for (const char* list : {"environ", "cmdline"}) {
    std::ifstream file(fmt::format("/proc/{}/{}", pid, list));
    std::vector<std::string> words;
    for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
    std::vector<const char*> pointers(words.size() + 1);
    std::ranges::transform(words, pointers.begin(), &std::string::c_str);
    ForEachFingerprint(pointers.data(), [&](Fingerprint one) { found.push_back(one); });
  }
  return found;
}

}  // namespace

std::string MaskSecrets(std::string_view text) { return MaskPatterns(Learned().Mask(text)); }

void LearnSecretsOf(pid_t pid) {
  for (const Fingerprint fingerprint : FingerprintsOf(pid)) Learned().Add(fingerprint);
}

void LearnSecretsIn(const fs::path& ring_folder) {
  std::error_code error;
  for (fs::directory_iterator entry(ring_folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().native().ends_with(kFingerprintSuffix)) continue;
    const std::string name = entry->path().filename();
    Fingerprint fingerprint = 0;
    std::from_chars(name.data(), name.data() + name.size(), fingerprint, 16);
    Learned().Add(fingerprint);
  }
}

void NoteOwnSecretsIn(const fs::path& ring_folder) {
  for (const Fingerprint fingerprint : FingerprintsOf(getpid())) {
    Learned().Add(fingerprint);
    std::ignore =
        File::Open(ring_folder / fmt::format("{:016x}{}", fingerprint, kFingerprintSuffix),
                   O_WRONLY | O_CREAT | O_EXCL);
  }
}

}  // namespace gpurewind
