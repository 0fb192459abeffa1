// Profiles are read a piece at a time, except those with a byte order mark, which are read whole.
// Both ways must give the same.
#include <gtest/gtest.h>

#include <random>

#include "tests/trace/formats/samples.h"
#include "trace/formats/import/kineto.h"

namespace gpurewind::test {
namespace {

std::vector<std::string> Reading(const std::string& file) {
  if (!Refusal(file).empty()) return {"refused"};
  const Trace trace = Read(file);
  std::vector<std::string> lines = Events(trace);
  lines.insert(lines.end(), trace.warnings.begin(), trace.warnings.end());
  return lines;
}

bool IsStreamed(const std::string& file) {
  constexpr std::string_view kKeys[] = {"traceEvents"};
  formats::TextSource source(file, /*is_mapped=*/false);
  Trace trace;
  return formats::StreamKineto(source, kKeys, "file", trace);
}

// Each element of `oddities` becomes the rest of one launch among many plain ones.
std::string ProfileWith(const std::vector<std::string>& oddities, const std::string& after) {
  std::string file = R"({"deviceProperties": [{"id": 0}, {"id": 1}], "traceEvents": [)";
  for (size_t i = 0; i < 60; ++i) {
    const bool is_odd = i % 7 == 3 && i / 7 < oddities.size();
    file += std::string(i > 0 ? ",\n" : "") + R"({"ph": "X", "cat": "cuda_runtime", )" +
            (is_odd ? oddities[i / 7] : R"("name": "cudaLaunchKernel", "pid": 1)") +
            R"(, "tid": 1, "ts": )" + std::to_string(100 + i) + R"(.250, "dur": 0.5})";
  }
  return file + "]" + after + "}";
}

TEST(JsonStream, IsNotMisledByWhatLooksLikeTheEndOfAnEvent) {
  std::string objects = "{}";
  for (int i = 0; i < 400; ++i) objects += R"(, {"ph": "X"})";
  const std::vector<std::string> oddities = {
      R"("name": "a}, {b}, {c", "pid": 1)",
      R"("name": "n", "pid": 1, "args": {"list": [)" + objects + "]}",
      R"("name": "q\"\u00e9\\", "pid": 1)",
      R"("name": "raw "quotes" here", "pid": 1)",
      "\"name\": \"a\ttab and \xFF\", \"pid\": 1",
      R"("name": "n", "pid": 1, "args": {"trailing": 1,})"};
  for (const std::string& after : {std::string(), R"(, "other": [)" + objects + "]"}) {
    const std::string file = ProfileWith(oddities, after);
    EXPECT_TRUE(IsStreamed(file));
    EXPECT_TRUE(IsStreamed(Gzipped(file)));
    EXPECT_EQ(Read(file).processes.at(0).calls.size(), 60);
    EXPECT_EQ(Reading(file), Reading("\xEF\xBB\xBF" + file));
    EXPECT_EQ(Reading(Gzipped(file)), Reading(file));
  }
}

TEST(JsonStream, ReadsCutAndDamagedFilesAsTheWholeReaderDoes) {
  constexpr std::string_view kPunctuation = "{}[],:\"\\ x";
  std::mt19937 random(1);
  for (const std::string& clean : {Fixture("profile.json"), ProfileWith({}, "")}) {
    for (int round = 0; round < 400; ++round) {
      std::string file = clean;
      const size_t at = 1 + random() % (file.size() - 1);
      if (round % 4 == 0) file.resize(at);
      if (round % 4 == 1) file.erase(at, 1);
      if (round % 4 >= 2) file.replace(at, round % 2, 1, kPunctuation[random() % 10]);
      ASSERT_EQ(Reading(file), Reading("\xEF\xBB\xBF" + file)) << round << ": " << file;
    }
  }
}

}  // namespace
}  // namespace gpurewind::test
