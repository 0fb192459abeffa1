#include "recorder/supervisor/watch/sock_diag.h"

#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

#include "base/file.h"

namespace gpurewind::recorder {
namespace {

Status Exchange(int channel, const void* request, size_t size,
                const std::function<void(nlmsghdr*)>& visit) {
  nlmsghdr header{static_cast<uint32_t>(NLMSG_LENGTH(size)), SOCK_DIAG_BY_FAMILY,
                  NLM_F_REQUEST | NLM_F_DUMP};
  const iovec parts[] = {{&header, sizeof header}, {const_cast<void*>(request), size}};
  if (writev(channel, parts, std::size(parts)) < 0) return SystemError("sock_diag", "ask");
  for (alignas(nlmsghdr) char answer[1 << 15];;) {
    ssize_t left = recv(channel, answer, sizeof answer, MSG_DONTWAIT);
    if (left <= 0) return SystemError("sock_diag", "read");
    for (auto* message = reinterpret_cast<nlmsghdr*>(answer); NLMSG_OK(message, left);
         message = NLMSG_NEXT(message, left)) {
      if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR) {
        // Both begin with 0, or with an errno negated.
        errno = -*static_cast<const int*>(NLMSG_DATA(message));
        return errno == 0 ? Status() : SystemError("sock_diag", "read");
      }
      visit(message);
    }
  }
}

}  // namespace

Status DumpSockets(const void* request, size_t size, const std::function<void(nlmsghdr*)>& visit) {
  const int channel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  if (channel < 0) return SystemError("sock_diag", "open");
  Status status = Exchange(channel, request, size, visit);
  close(channel);
  return status;
}

std::string_view AttributeOf(nlmsghdr* answer, size_t body_size, int type) {
  int left = static_cast<int>(NLMSG_PAYLOAD(answer, body_size));
  for (auto* part = reinterpret_cast<rtattr*>(static_cast<char*>(NLMSG_DATA(answer)) + body_size);
       RTA_OK(part, left); part = RTA_NEXT(part, left)) {
    if (part->rta_type == type) return {static_cast<char*>(RTA_DATA(part)), RTA_PAYLOAD(part)};
  }
  return {};
}

}  // namespace gpurewind::recorder
