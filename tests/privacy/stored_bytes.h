#pragma once

#include <filesystem>
#include <string>

namespace gpurewind::test {

// Every byte that a pack or a trace's folder holds, after decompression.
std::string StoredBytes(const std::filesystem::path& trace);

}  // namespace gpurewind::test
