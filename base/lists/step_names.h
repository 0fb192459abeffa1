#pragma once

#include <algorithm>
#include <string_view>

namespace gpurewind {

// Whether an NVTX range with this name is one training step: "step", "Iteration 12", "train_step",
// "ProfilerStep#3" or "batch_7", but not "optimizer.step".
constexpr bool NamesTrainingStep(std::string_view name) {
  name = name.substr(0, name.find_last_not_of("0123456789 #_:=-/") + 1);
  const auto same_letter = [](char typed, char known) {
    return (typed == ' ' ? '_' : typed >= 'A' && typed <= 'Z' ? typed - 'A' + 'a' : typed) == known;
  };
  for (const std::string_view known : {"step", "iter", "iteration", "batch", "train_step",
                                       "training_step", "profilerstep", "global_step"}) {
    if (std::ranges::equal(name, known, same_letter)) return true;
  }
  return false;
}

}  // namespace gpurewind
