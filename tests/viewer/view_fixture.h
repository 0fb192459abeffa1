#pragma once

#include <gtest/gtest.h>

#include "tests/support/run_command.h"
#include "tests/viewer/picture.h"
#include "trace/formats/native/native.h"

namespace gpurewind::viewer {

using Words = std::vector<std::string>;

// Runs `gpurewind view`.
class View : public ::testing::Test {
 protected:
  std::string Save(const Trace& trace) {
    const std::filesystem::path path = folder_ / (std::to_string(++saved_) + ".rewind");
    EXPECT_TRUE(WriteNative(trace, path, false).ok());
    return path;
  }

  static Words Command(Words arguments) {
    arguments.insert(arguments.begin(), {test::BuildPath("bin/gpurewind"), "view"});
    return arguments;
  }

  static test::CommandResult RunWithNoDisplay(const Words& arguments) {
    return test::RunCommand(Command(arguments), {"DISPLAY", "WAYLAND_DISPLAY"});
  }

  Picture Screenshot(Words arguments) {
    arguments.insert(arguments.end(), {"--screenshot", folder_ / "shot.png"});
    const test::CommandResult result = RunWithNoDisplay(arguments);
    EXPECT_EQ(result.exit_code, 0) << result.err;
    return Picture::FromPng(folder_ / "shot.png");
  }

  test::ScratchFolder folder_;
  int saved_ = 0;
};

}  // namespace gpurewind::viewer
