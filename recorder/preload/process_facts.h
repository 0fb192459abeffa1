// What a process says about itself and its children.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "recorder/job_contract.h"

namespace gpurewind::preload {

// The start of a file; empty if it cannot be read.
std::string_view ReadStart(const char* path, std::span<char> buffer);

uint32_t CommandText();

// Only variables that are known to hold no secret.
void WriteEnvironmentFacts();

// Never waits, and is safe in a signal handler.
void SendNotice(const ProcessNotice& notice);

}  // namespace gpurewind::preload
