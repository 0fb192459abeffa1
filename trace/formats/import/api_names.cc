#include "trace/formats/import/api_names.h"

#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <utility>

namespace gpurewind::inline trace::formats {
namespace {

struct Api {
  std::string_view name;  // without cuda, cu or hip
  CallKind kind;
  bool drains_device = false;
};

constexpr Api kApis[] = {
    {"EventRecord", CallKind::EventRecord},
    {"EventRecordWithFlags", CallKind::EventRecord},
    {"StreamWaitEvent", CallKind::StreamWaitEvent},
    {"EventSynchronize", CallKind::EventSynchronize},
    {"StreamSynchronize", CallKind::StreamSynchronize},
    {"DeviceSynchronize", CallKind::DeviceSynchronize},
    {"ThreadSynchronize", CallKind::DeviceSynchronize},
    {"CtxSynchronize", CallKind::DeviceSynchronize},
    {"EventQuery", CallKind::EventQuery},
    {"StreamQuery", CallKind::StreamQuery},
    {"Malloc", CallKind::Allocate},
    {"MallocAsync", CallKind::Allocate},
    {"MallocFromPoolAsync", CallKind::Allocate},
    {"MallocHost", CallKind::Allocate},
    {"MallocManaged", CallKind::Allocate},
    {"MallocPitch", CallKind::Allocate},
    {"HostAlloc", CallKind::Allocate},
    {"HostMalloc", CallKind::Allocate},
    {"MemAlloc", CallKind::Allocate},
    {"MemAllocAsync", CallKind::Allocate},
    {"MemAllocFromPoolAsync", CallKind::Allocate},
    {"MemAllocHost", CallKind::Allocate},
    {"MemAllocManaged", CallKind::Allocate},
    {"MemAllocPitch", CallKind::Allocate},
    {"MemHostAlloc", CallKind::Allocate},
    {"MemCreate", CallKind::Allocate},
    {"Free", CallKind::Free, true},
    {"MemFree", CallKind::Free, true},
    {"FreeHost", CallKind::Free, true},
    {"HostFree", CallKind::Free, true},
    {"MemFreeHost", CallKind::Free, true},
    {"FreeAsync", CallKind::Free},
    {"MemFreeAsync", CallKind::Free},
    {"MemRelease", CallKind::Free},
};

// Longer spellings come before those that they contain.
constexpr std::pair<std::string_view, std::string_view> kCollectives[] = {
    {"barrier", "barrier"},
    {"reducescatter", "reduce_scatter"},
    {"allreduce", "all_reduce"},
    {"allgather", "all_gather"},
    {"alltoall", "all_to_all"},
    {"broadcast", "broadcast"},
    {"bcast", "broadcast"},
    {"sendrecv", "send_recv"},
    {"send", "send"},
    {"recv", "recv"},
    {"reduce", "reduce"},
    {"gather", "gather"},
    {"scatter", "scatter"},
};

bool RemovePrefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

}  // namespace

std::string_view PlainApiName(std::string_view name) {
  for (size_t at = name.rfind('_'); at != std::string_view::npos; at = name.rfind('_')) {
    const std::string_view ending = name.substr(at + 1);
    const bool is_version = ending.size() > 1 && ending.starts_with('v') &&
                            ending.find_first_not_of("0123456789", 1) == std::string_view::npos;
    if (!is_version && ending != "ptsz" && ending != "ptds" && ending != "spt") break;
    name = name.substr(0, at);
  }
  return name;
}

ApiMeaning MeaningOfApi(std::string_view name) {
  name = PlainApiName(name);
  ApiMeaning meaning;
  if (!RemovePrefix(name, "cuda") && !RemovePrefix(name, "hip")) {
    if (!RemovePrefix(name, "cu")) return meaning;
    meaning.is_driver = true;
  }
  meaning.is_graph_launch = name == "GraphLaunch";
  meaning.is_blocking_copy = name.starts_with("Memcpy") && !name.ends_with("Async");
  if (const Api* api = std::ranges::find(kApis, name, &Api::name); api != std::end(kApis)) {
    meaning.kind = api->kind;
    meaning.drains_device = api->drains_device;
  }
  return meaning;
}

std::string_view CollectiveName(std::string_view label) {
  std::string letters;
  for (const char c : label.substr(0, 80)) {
    if (c == '(' || c == '<') break;
    if (c != '_') letters += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  for (const auto& [spelling, name] : kCollectives) {
    if (letters.find(spelling) != std::string::npos) return name;
  }
  return {};
}

bool IsCollectiveKernel(std::string_view name) {
  RemovePrefix(name, "void ");
  if (!name.starts_with("nccl") && !name.starts_with("rccl")) return false;
  return name.substr(0, 40).find("Kernel") != std::string_view::npos;
}

bool IsPointToPoint(std::string_view collective_name) {
  return collective_name == "send" || collective_name == "recv" || collective_name == "send_recv";
}

uint64_t CommunicatorIdentity(std::string_view group_name) {
  return XXH3_64bits(group_name.data(), group_name.size());
}

std::vector<int32_t> ParseRanks(std::string_view text) {
  std::vector<int32_t> ranks;
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of("[], "), text.size()));
    if (text.empty()) return ranks;
    int32_t rank = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), rank);
    if (error != std::errc() || rank < 0) return {};
    ranks.push_back(rank);
    text.remove_prefix(end - text.data());
  }
}

}  // namespace gpurewind::inline trace::formats
