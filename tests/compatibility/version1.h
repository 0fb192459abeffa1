// The promises to later releases. version1.tar.gz and json_keys.txt may gain entries, and never
// change otherwise: if one of these tests fails, the code is wrong, not the fixture.
#pragma once

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/support/run_command.h"

namespace gpurewind::test {

using Words = std::vector<std::string>;

nlohmann::json JsonOf(const Words& command);

// The archive, unpacked. It holds the first release's schema/, and traces that it wrote: of the
// samples and the tests' jobs on the stand-in, and, as verdict-*.pack, of jobs made up to fail in
// each way. Beside each trace, NAME.json lists the tables that the first release read from it.
class Version1 : public testing::Test {
 protected:
  void SetUp() override;

  // These run `gpurewind COMMAND TRACE FLAGS... --json`, the second on the stand-in.
  nlohmann::json Answer(const std::string& command, const std::string& trace,
                        const Words& flags = {}) const;
  nlohmann::json ReplayOnDevice(const std::string& trace, const Words& flags = {},
                                const Words& device = {"--memory", "256MiB"}) const;

  ScratchFolder folder_;
  Words traces_;  // their names
};

}  // namespace gpurewind::test
