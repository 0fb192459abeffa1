// What the supervisor sends to `gpurewind-stacks --serve`, in one packet: a command's words, each
// ended by a zero byte, and two descriptors for its output and its errors. The answer is its pid,
// or -1.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstring>

namespace gpurewind::recorder {

class StackRequest {
 public:
  using Files = std::array<int, 2>;

  // `words` holds the words to send, or is the room to receive them in.
  StackRequest(char* words, size_t size, const Files& files = {-1, -1}) : words_{words, size} {
    cmsghdr* control = CMSG_FIRSTHDR(&message_);
    control->cmsg_len = CMSG_LEN(sizeof files);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(control), files.data(), sizeof files);
  }
  StackRequest(const StackRequest&) = delete;
  StackRequest& operator=(const StackRequest&) = delete;

  msghdr* message() { return &message_; }

  Files files() const {
    Files files{};
    std::memcpy(files.data(), control_ + CMSG_LEN(0), sizeof files);
    return files;
  }

 private:
  iovec words_;
  alignas(cmsghdr) char control_[CMSG_SPACE(sizeof(Files))] = {};
  msghdr message_{.msg_iov = &words_,
                  .msg_iovlen = 1,
                  .msg_control = control_,
                  .msg_controllen = sizeof control_};
};

}  // namespace gpurewind::recorder
