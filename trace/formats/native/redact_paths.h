// What a redacted pack takes for a path, and which files it may name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace gpurewind::inline trace {

// Where the first path, URL, mail address or file name in a text may begin, or npos. Where it ends
// cannot be told, as a file's name may hold spaces, brackets and commas.
size_t FindPath(std::string_view text);

// The same on every machine.
bool IsPublicPath(std::string_view path);

// A file of Python or of a well-known library, without the place where that is installed. Such a
// name tells a diagnosis what a thread was doing.
std::optional<std::string> PublicFileName(std::string_view path);

}  // namespace gpurewind::inline trace
