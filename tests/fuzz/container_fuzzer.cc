// No mutation gets past a chunk's checksum, so the input is read as a recipe for sound chunks with
// arbitrary records. What is left of it is then laid over their bytes, as damage.
#include <algorithm>

#include "schema/chunks/chunk.h"
#include "tests/fuzz/exercise.h"
#include "trace/formats/native/native.h"

namespace gpurewind::test {
namespace {

// Each step is one of these bytes and an argument. Any other byte is the kind of a record, whose
// argument is its length.
enum Step : uint8_t {
  kNewRing = 250,
  kOtherSequence,
  kNewChunk,
  kShortRecord,
  kRawFrames,
  kDamage
};

// Longer than any record's struct, so that few bytes make a whole record.
constexpr size_t kPaddedRecord = 96;

std::string_view Take(std::string_view& recipe, size_t count) {
  const std::string_view taken = recipe.substr(0, count);
  recipe.remove_prefix(taken.size());
  return taken;
}

std::string BuildFile(std::string_view recipe) {
  std::string file;
  schema::Chunk chunk{.source = {"session", "host", 1}, .slices = {{}}};
  while (recipe.size() >= 2) {
    const auto step = static_cast<uint8_t>(Take(recipe, 1)[0]);
    const auto argument = static_cast<uint8_t>(Take(recipe, 1)[0]);
    schema::Slice& slice = chunk.slices.back();
    if (step == kNewRing) {
      chunk.slices.push_back({.ring = argument < 128 ? argument : ~uint32_t{argument & 127U}});
    } else if (step == kOtherSequence) {
      std::ranges::copy(Take(recipe, 8), reinterpret_cast<char*>(&slice.first_sequence));
    } else if (step == kNewChunk) {
      file += EncodeChunk(chunk);
      chunk = {.source = {argument & 64 ? "other" : "session", "host", argument & 3, argument & 4},
               .slices = {{}}};
      if (argument & 128) {
        std::ranges::copy(Take(recipe, 8), reinterpret_cast<char*>(&chunk.clock_offset));
      }
    } else if (step == kShortRecord) {
      slice.AppendRaw(argument & 31, Take(recipe, (argument >> 5) * 4));
    } else if (step == kRawFrames) {
      slice.records += Take(recipe, argument);
    } else if (step == kDamage) {
      file += EncodeChunk(chunk);
      const size_t at = file.size() * argument / 255;
      return file.replace(at, recipe.empty() ? file.size() : recipe.size(), recipe);
    } else {
      std::string record(Take(recipe, argument));
      record.resize(std::max(record.size(), kPaddedRecord));
      slice.AppendRaw(step & 31, record);
    }
  }
  return file + EncodeChunk(chunk);
}

}  // namespace
}  // namespace gpurewind::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string file = gpurewind::test::BuildFile(gpurewind::test::AsText(data, size));
  gpurewind::test::Exercise(gpurewind::ReadNativeBytes(file, "chunks"));
  return 0;
}
