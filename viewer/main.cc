// gpurewind-view, which `gpurewind view` runs.
#include <fmt/format.h>
#include <getopt.h>

#include <algorithm>
#include <charconv>
#include <cstdio>

#include "replay/formats/open_trace.h"
#include "replay/trace/text.h"
#include "viewer/display.h"

namespace gpurewind {
namespace {

constexpr int kUnusableInput = 1;
constexpr int kWrongUsage = 2;
constexpr char kUsage[] =
    "usage: gpurewind view TRACE... [--screenshot FILE.png] [--size WxH] [--scale FACTOR]";

struct Options {
  std::vector<std::filesystem::path> traces;
  std::optional<std::filesystem::path> screenshot;
  Selection selection;
  DisplayOptions display;
};

template <typename Number>
bool ParseWithin(std::string_view text, Number lowest, Number highest, Number& value) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() && value >= lowest && value <= highest;
}

bool ParseSize(std::string_view text, Size& size) {
  const size_t cross = text.find('x');
  return cross != std::string_view::npos &&
         ParseWithin(text.substr(0, cross), 480, 8192, size.width) &&
         ParseWithin(text.substr(cross + 1), 360, 8192, size.height);
}

Result<Options> ParseOptions(int argc, char** argv) {
  enum { kScreenshot = 1000, kSize, kScale, kRank, kLast };
  constexpr option kFlags[] = {{"screenshot", required_argument, nullptr, kScreenshot},
                               {"size", required_argument, nullptr, kSize},
                               {"scale", required_argument, nullptr, kScale},
                               {"rank", required_argument, nullptr, kRank},
                               {"last", required_argument, nullptr, kLast},
                               {}};
  Options options;
  for (int flag; (flag = getopt_long(argc, argv, ":", kFlags, nullptr)) != -1;) {
    if (flag == kScreenshot) {
      options.screenshot = optarg;
    } else if (flag == kRank) {
      ASSIGN_OR_RETURN(const std::vector<int32_t> ranks, ParseRanks(optarg));
      std::ranges::copy(ranks, std::back_inserter(options.selection.ranks));
    } else if (flag == kLast) {
      ASSIGN_OR_RETURN(options.selection.last, ParseLast(optarg));
    } else if (flag == kSize) {
      if (ParseSize(optarg, options.display.size.emplace())) continue;
      return Status::Error("--size takes WIDTHxHEIGHT, from 480x360 to 8192x8192");
    } else if (flag == kScale) {
      if (ParseWithin(optarg, 0.5F, 8.0F, options.display.scale.emplace())) continue;
      return Status::Error("--scale takes a number from 0.5 to 8");
    } else {
      return Status::Error(kUsage);
    }
  }
  options.traces.assign(argv + optind, argv + argc);
  if (options.traces.empty()) return Status::Error(kUsage);
  return options;
}

std::filesystem::path FileName(const std::filesystem::path& path) {
  return path.has_filename() ? path.filename() : path.parent_path().filename();
}

// The file's name, or its whole path if another has the same name.
std::string ShortName(const std::filesystem::path& path, const Options& options) {
  const bool is_unique = std::ranges::count(options.traces, FileName(path), FileName) == 1;
  return Printable((is_unique ? FileName(path) : path).string());
}

Status View(const Options& options) {
  Comparison comparison;
  for (const std::filesystem::path& path : options.traces) {
    ASSIGN_OR_RETURN(Trace trace, OpenTrace(path, {options.selection}));
    for (const std::string& warning : trace.warnings) {
      fmt::print(stderr, "gpurewind: warning: {}\n", Printable(warning));
    }
    comparison.Add(ShortName(path, options), std::move(trace));
  }
  return options.screenshot ? WriteScreenshot(comparison, options.display, *options.screenshot)
                            : ShowWindow(comparison, options.display);
}

int Fail(std::string_view message, int exit_code) {
  std::fprintf(stderr, "gpurewind: %.*s\n", static_cast<int>(message.size()), message.data());
  return exit_code;
}

int Run(int argc, char** argv) {
  const Result<Options> options = ParseOptions(argc, argv);
  if (!options.ok()) return Fail(options.status().message(), kWrongUsage);
  const Status status = View(*options);
  return status.ok() ? 0 : Fail(Printable(status.message()), kUnusableInput);
}

}  // namespace
}  // namespace gpurewind

int main(int argc, char** argv) {
  try {
    return gpurewind::Run(argc, argv);
  } catch (const std::exception& error) {
    return gpurewind::Fail(error.what(), gpurewind::kUnusableInput);
  }
}
