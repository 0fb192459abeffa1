// The wrappings that text picks up on its way to us.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "trace/formats/syntax/input.h"

namespace gpurewind::inline trace::formats {

inline constexpr std::string_view kUtf8ByteOrderMark = "\xEF\xBB\xBF";

// As UTF-8, if the bytes begin with UTF-16's byte-order mark. PowerShell's ">" writes such files.
std::optional<std::string> FromUtf16(std::string_view bytes);

// The pickle that a page from torch.cuda._memory_viz embeds, or as much of it as is there. Empty if
// the page embeds none.
Result<std::string> PickleInPage(const Input& page);

}  // namespace gpurewind::inline trace::formats
