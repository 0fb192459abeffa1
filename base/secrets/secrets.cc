#include "base/secrets/secrets.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <bitset>
#include <charconv>
#include <fstream>
#include <mutex>
#include <set>
#include <vector>

#include "base/file.h"
#include "base/secrets/fingerprints.h"
#include "base/secrets/patterns.h"

namespace gpurewind {
namespace {

namespace fs = std::filesystem;
using namespace secrets;  // NOLINT(google-build-using-namespace)

class LearnedSecrets {
 public:
  void Add(Fingerprint fingerprint) {
    const std::lock_guard lock(mutex_);
    if (LengthIn(fingerprint) < kMinSecret) return;
    fingerprints_.insert(fingerprint);
    starts_.set(fingerprint >> (64 - kStartBits));
  }

  void Find(std::string_view text, std::vector<std::string_view>& secrets) const {
    const std::lock_guard lock(mutex_);
    while (!fingerprints_.empty() && text.size() >= kMinSecret) {
      const size_t length = LengthAtStart(text);
      if (length > 0) secrets.push_back(text.substr(0, length));
      text.remove_prefix(std::max<size_t>(length, 1));
    }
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

// All are found before any is masked, as one may be the word by which another is known.
std::string MaskSecrets(std::string_view text) {
  std::vector<std::string_view> secrets = FindPatterns(text);
  Learned().Find(text, secrets);
  std::ranges::sort(secrets, {}, &std::string_view::data);
  std::string masked;
  const char* copied = text.begin();
  for (const std::string_view secret : secrets) {
    if (secret.begin() >= copied) masked.append(copied, secret.begin()).append(kMask);
    copied = std::max(copied, secret.end());
  }
  return masked.append(copied, text.end());
}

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
