// Decides whether a `record` command joins the trace in its output folder, replaces it or must
// leave it alone. The folder's roster has a line for each command that has written there.
#pragma once

#include <filesystem>

#include "recorder/supervisor/launch.h"
#include "schema/rings/session.h"

namespace gpurewind::recorder {

struct Admission {
  enum class Kind {
    kFirst,      // the folder was new, empty or replaced
    kReplacing,  // it holds an old trace, and others wait until ReplaceTrace has been called
    kWithdrawn,  // the job never started, and the old trace stays
    kJoined,     // it holds other parts or attempts of the same run
    kRefused,    // it holds something else
    kFailed,     // it cannot be written
  };

  bool is_in() const { return kind == Kind::kFirst || kind == Kind::kJoined; }

  Kind kind;
  Status why_not;
};

// Enters the session into its trace folder, which is made if need be. Any number of commands on
// any machines may do so at once.
Admission Admit(schema::Session& session, const Launch& launch, bool replace);

// Must follow kReplacing.
Admission ReplaceTrace(schema::Session& session, const Launch& launch, bool has_job_started);

// True for the first to ask among the commands that ran side by side, so that one report is
// printed and not one for each task.
bool ClaimReport(const std::filesystem::path& trace_folder, const std::string& session,
                 const std::string& occasion);

}  // namespace gpurewind::recorder
