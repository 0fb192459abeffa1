#pragma once

#include <optional>
#include <string>
#include <utility>

namespace gpurewind {

// Success, or one line that tells the user what went wrong.
class [[nodiscard]] Status {
 public:
  Status() = default;
  static Status Error(std::string message) { return Status(std::move(message)); }

  bool ok() const { return !failed_; }
  const std::string& message() const { return message_; }

 private:
  explicit Status(std::string message) : failed_(true), message_(std::move(message)) {}

  bool failed_ = false;
  std::string message_;
};

// A value, or the failure that explains its absence.
template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Status failure) : status_(std::move(failure)) {}

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }

  T& operator*() { return value_.value(); }
  const T& operator*() const { return value_.value(); }
  T* operator->() { return &value_.value(); }
  const T* operator->() const { return &value_.value(); }

 private:
  Status status_;
  std::optional<T> value_;
};

}  // namespace gpurewind

#define RETURN_IF_ERROR(expression)                                                   \
  do {                                                                                \
    if (::gpurewind::Status failure_ = (expression); !failure_.ok()) return failure_; \
  } while (false)

#define GPUREWIND_JOIN_NOW(a, b) a##b
#define GPUREWIND_JOIN(a, b) GPUREWIND_JOIN_NOW(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSIGN_OR_RETURN(target, expression)                                                      \
  auto GPUREWIND_JOIN(result_, __LINE__) = (expression);                                          \
  if (!GPUREWIND_JOIN(result_, __LINE__).ok()) return GPUREWIND_JOIN(result_, __LINE__).status(); \
  target = std::move(*GPUREWIND_JOIN(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
