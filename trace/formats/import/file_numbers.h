#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>

namespace gpurewind::inline trace::formats {

// For files whose names differ only in numbers, the one number that tells them all apart: 0 and 1
// for "_dump_0.node0" and "_dump_1.node0". Other files are absent.
std::map<std::filesystem::path, int32_t> DistinguishingNumbers(
    std::span<const std::filesystem::path> paths);

}  // namespace gpurewind::inline trace::formats
