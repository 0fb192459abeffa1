#pragma once

// The blocks that PyTorch has cut from device memory, and what the host gets when it reads one.

#include <sys/types.h>

#include <string_view>

#include "standin/common/contents.h"
#include "standin/common/machine.h"

namespace gpurewind::standin {

// blocks.cc
// It takes the place of any that it overlaps.
void AddBlock(CUdeviceptr address, size_t bytes);
void RemoveBlocks(CUdeviceptr address, size_t bytes);
bool HasBlocks();
ContentsPtr ContentsAt(CUdeviceptr address);
// For work that computes nothing, and may write anywhere in the block.
void Overwrite(CUdeviceptr address, Uncomputed by = Uncomputed::kFloat);
// Whether each of a pool's allocations is a block of PyTorch's.
bool PyTorchUsesPools();

// guesses.cc
struct Reader {
  Reader();

  Nanoseconds time;  // since the epoch
  pid_t thread;
};

bool Guesses(std::string_view which);
// Puts a guess in `to` for each byte from `from` on that was not computed, or not moved.
void Guess(const Contents& contents, CUdeviceptr from, char* to, size_t bytes, bool has_moved);
void LogUncomputedRead(const Reader& reader, Uncomputed what);

}  // namespace gpurewind::standin
