// CHECK guards an invariant of gpurewind's own, in release builds too. What a file or a user can
// get wrong is a Status instead. The preload library has no CHECK: it steps aside, and the job runs
// on.
#pragma once

#include <exception>
#include <source_location>

#define CHECK(condition) \
  (__builtin_expect(static_cast<bool>(condition), 1) ? void() : ::gpurewind::FailCheck(#condition))

namespace gpurewind {

// Exit codes that all programs share.
inline constexpr int kUnusableInput = 1;
inline constexpr int kWrongUsage = 2;
inline constexpr int kGateFailed = 3;
inline constexpr int kInternalError = 70;  // EX_SOFTWARE

// Throws std::logic_error.
[[noreturn]] void FailCheck(const char* condition,
                            std::source_location where = std::source_location::current());

// For an exception that reached main: prints one line, and gives the exit code. The system's
// refusals are the user's to mend, and all else is a fault of gpurewind.
int ReportUncaught(const std::exception& error);

}  // namespace gpurewind
