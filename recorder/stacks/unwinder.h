// Unwinds the threads of another process with elfutils.
#pragma once

#include <elfutils/libdwfl.h>
#include <sys/types.h>

#include <optional>
#include <vector>

#include "recorder/stacks/blocked_call.h"

namespace gpurewind::recorder::stacks {

// Innermost first.
using Addresses = std::vector<Dwarf_Addr>;

class Unwinder {
 public:
  // `memory` is the process's open `mem` file.
  explicit Unwinder(int memory) : memory_(memory) {}

  // False if elfutils cannot unwind the process that `dwfl` describes.
  bool Attach(Dwfl* dwfl, pid_t pid);

  // Leaves the thread alone. /proc gives only two registers, so the stack ends early at a function
  // that needs a frame pointer which no function inside it has saved.
  Addresses FromCall(pid_t thread, const BlockedCall& call);

  // Stops the thread while it is unwound. Empty, with errno set, if it could not be traced; after
  // ETIMEDOUT only our exit lets it go.
  std::optional<Addresses> ByStopping(pid_t thread);

 private:
  Addresses Unwind(pid_t thread);

  int memory_;
  Dwfl* dwfl_ = nullptr;
  // Those that are known, from DWARF's register `first_register_` on.
  int first_register_ = 0;
  std::vector<Dwarf_Word> registers_;
  Dwarf_Word program_counter_ = 0;
};

}  // namespace gpurewind::recorder::stacks
