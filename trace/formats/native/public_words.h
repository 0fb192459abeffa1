#pragma once

#include <string>
#include <string_view>

namespace gpurewind::inline trace {

// Any line of a log may hold data. This keeps its punctuation, the phrases that a diagnosis looks
// for, and outside paths, the names of exceptions and the words of well-known messages. Each other
// word or number becomes a star.
std::string OnlyPublicWords(std::string_view line);

}  // namespace gpurewind::inline trace
