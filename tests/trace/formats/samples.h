// Makes files in other tools' formats with those formats' own libraries, and reads them.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "trace/model/trace.h"

namespace gpurewind::test {

std::string Fixture(std::string_view name);

// What a Python expression of type bytes gives. It may use base64, gzip, json and pickle,
// and finds `input` in `data`.
std::string Python(std::string_view expression, std::string_view input = {});
std::string Pickled(std::string_view json, int protocol = 4);
std::string Gzipped(std::string_view bytes);
std::string Zstd(std::string_view bytes);
std::string DatabaseFrom(std::string_view sql);

// Fails the test unless `from` occurs.
std::string Replaced(std::string text, std::string_view from, std::string_view to);

// Throws if the bytes cannot be read, or the trace has a flaw.
Trace Read(std::string_view bytes, std::string_view name = "file");
// The error's message; empty if there was none.
std::string Refusal(std::string_view bytes, std::string_view name = "file");

// The trace's events as text, whatever the order in which its names and tracks were met.
std::vector<std::string> Events(const Trace& trace);

// Reads every proper prefix of the file. Each must give a sound trace that says it is cut off, or,
// while it is too short to hold anything, one line that names the file.
void ForEachCut(std::string_view file, const std::function<void(size_t size, const Trace&)>& check);

// Seeded damage must give a sound trace, or one line that names the file.
void ExpectDamageIsSurvived(std::string_view file);

}  // namespace gpurewind::test
