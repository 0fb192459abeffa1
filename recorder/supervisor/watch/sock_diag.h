// Asks the kernel about the machine's sockets through sock_diag(7), which any user may.
#pragma once

#include <linux/netlink.h>

#include <functional>
#include <string_view>

#include "base/status.h"

namespace gpurewind::recorder {

// `request` is the body of one, such as an inet_diag_req_v2. `visit` gets each socket's answer.
Status DumpSockets(const void* request, size_t size, const std::function<void(nlmsghdr*)>& visit);

// The attribute of that type, behind a body of `body_size` bytes. Empty if there is none.
std::string_view AttributeOf(nlmsghdr* answer, size_t body_size, int type);

}  // namespace gpurewind::recorder
