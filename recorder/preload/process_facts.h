// What a process says about itself.
#pragma once

#include <cstdint>

namespace gpurewind::recorder::preload {

uint32_t CommandText();

// Only variables that are known to hold no secret.
void WriteEnvironmentFacts();

}  // namespace gpurewind::recorder::preload
