// Counts what a process moves through sockets, so that a job which only streams is not taken for
// hung. The real call is made unchanged. All of this may run in a signal handler.
#include "recorder/socket_counts.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <cerrno>

#include "recorder/preload/events.h"
#include "recorder/preload/hook.h"
#include "recorder/preload/recording.h"

namespace gpurewind::recorder::preload {
namespace {

// Neither is PER_PROCESS: a forked child inherits the mapping.
constinit char table_path[PATH_MAX + sizeof kSocketCountsFile] = {};
constinit std::atomic<SocketCounts*> mapped_table = nullptr;
// The network connection that this thread made last, until something arrives on it.
constinit thread_local int unanswered = -1;

// Tries once. Raw calls are no cancellation points.
[[gnu::cold]] void MapTable() {
  const int jobs_errno = errno;
  if (const long file = syscall(SYS_openat, AT_FDCWD, table_path, O_RDWR | O_CLOEXEC); file >= 0) {
    const long memory = syscall(SYS_lseek, file, 0, SEEK_END) == sizeof(SocketCounts)
                            ? syscall(SYS_mmap, nullptr, sizeof(SocketCounts),
                                      PROT_READ | PROT_WRITE, MAP_SHARED, file, 0L)
                            : -1;
    if (memory != -1) mapped_table = reinterpret_cast<SocketCounts*>(memory);
    syscall(SYS_close, file);
  }
  errno = jobs_errno;
}

void Add(std::atomic<int64_t> SocketCounts::Row::* counter, int64_t amount) {
  static constinit std::atomic<bool> has_tried = false;
  if (table_path[0] != '\0' && !has_tried && !has_tried.exchange(true)) MapTable();
  if (SocketCounts* table = mapped_table) {
    (table->RowOf(getpid()).*counter).fetch_add(amount, std::memory_order_relaxed);
  }
}

ssize_t Transmit(const auto& call, auto... arguments) {
  const ssize_t size = call.real(arguments...);
  if (size >= SocketCounts::kMinCounted) Add(&SocketCounts::Row::bytes, size);
  return size;
}

ssize_t Receive(const auto& call, int socket, auto... arguments) {
  const ssize_t size = Transmit(call, socket, arguments...);
  if (size > 0 && socket == unanswered) {
    unanswered = -1;
    Add(&SocketCounts::Row::answers, 1);
  }
  return size;
}

// The kernel drops a descriptor that is passed to a process with no room for it.
ssize_t ReceiveMessage(const auto& call, int socket, msghdr* message, int flags) {
  const ssize_t size = Receive(call, socket, message, flags);
  if (size >= 0 && (message->msg_flags & MSG_CTRUNC) != 0 && message->msg_controllen == 0) {
    NoteDroppedDescriptor();
  }
  return size;
}

int Connect(const auto& call, int socket, const sockaddr* address, socklen_t size) {
  const int result = call.real(socket, address, size);
  // The kernel has then read the address, so it is valid.
  const bool is_under_way = result == 0 || errno == EINPROGRESS;
  unanswered =
      is_under_way && size >= sizeof *address && address->sa_family != AF_UNIX ? socket : -1;
  return result;
}

}  // namespace

GPUREWIND_HOOK(connect, decltype(&::connect), PlainLayer, Connect)
GPUREWIND_HOOK(send, decltype(&::send), PlainLayer, Transmit)
GPUREWIND_HOOK(sendto, decltype(&::sendto), PlainLayer, Transmit)
GPUREWIND_HOOK(sendmsg, decltype(&::sendmsg), PlainLayer, Transmit)
GPUREWIND_HOOK(recv, decltype(&::recv), PlainLayer, Receive)
GPUREWIND_HOOK(recvfrom, decltype(&::recvfrom), PlainLayer, Receive)
GPUREWIND_HOOK(recvmsg, decltype(&::recvmsg), PlainLayer, ReceiveMessage)

// Does now what would be unsafe in a signal handler. It opens nothing.
[[gnu::constructor]] static void PrepareSocketCounts() {
  const int jobs_errno = errno;
  for (Hook* hook : {&hook_connect::hook, &hook_send::hook, &hook_sendto::hook, &hook_sendmsg::hook,
                     &hook_recv::hook, &hook_recvfrom::hook, &hook_recvmsg::hook}) {
    FindLinkedFunction(*hook, nullptr);
  }
  if (GetSettings().layers.library_calls) FindInRingFolder(kSocketCountsFile, table_path);
  errno = jobs_errno;
}

}  // namespace gpurewind::recorder::preload
