// Who holds the file locks that processes wait for.
#pragma once

#include <sys/types.h>

#include <map>
#include <string_view>

namespace gpurewind::recorder {

// From the text of /proc/locks: for each process that waits, the one that holds its lock. Locks
// whose owner the kernel does not name, such as those of open file descriptions, are left out.
std::map<pid_t, pid_t> LockHolders(std::string_view locks);

}  // namespace gpurewind::recorder
