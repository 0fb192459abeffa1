#pragma once

#include <string>
#include <string_view>

namespace gpurewind {

// Any line of a log may hold data. This keeps its punctuation, the names of exceptions, and the
// words of those messages of Python, PyTorch and the system that a diagnosis looks for. Each other
// word or number becomes a star.
std::string OnlyPublicWords(std::string_view line);

}  // namespace gpurewind
