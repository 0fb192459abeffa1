#include "base/check.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <system_error>

namespace gpurewind {
namespace {

TEST(Check, ABrokenInvariantIsToldFromARefusalOfTheSystem) {
  const auto ending = [](const auto& work) {
    testing::internal::CaptureStderr();
    int exit_code = 0;
    try {
      work();
    } catch (const std::exception& error) {
      exit_code = ReportUncaught(error);
    }
    return std::pair(exit_code, testing::internal::GetCapturedStderr());
  };
  using testing::ContainsRegex;
  using testing::Pair;
  EXPECT_THAT(ending([] { CHECK(1 + 1 == 2); }), Pair(0, ""));
  EXPECT_THAT(ending([] { CHECK(1 + 1 == 3); }),
              Pair(70, ContainsRegex("internal error.*check_test.cc:[0-9]+: 1 . 1 == 3")));
  EXPECT_THAT(ending([] { throw std::system_error(EMFILE, std::generic_category()); }),
              Pair(1, "gpurewind: Too many open files\n"));
}

}  // namespace
}  // namespace gpurewind
