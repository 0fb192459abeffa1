#include "cli/nodes_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analysis/diagnose/verdict.h"
#include "cli/output.h"
#include "trace/derived/clocks.h"
#include "trace/model/labels.h"

namespace gpurewind {
namespace {

std::set<int32_t> RanksOf(const Trace& trace, const Node& node) {
  std::set<int32_t> ranks;
  for (const Process& process : trace.processes) {
    if (process.rank && std::ranges::count(node.sessions, process.session) > 0) {
      ranks.insert(*process.rank);
    }
  }
  return ranks;
}

std::string ClockText(const ClockAlignment& clock) {
  if (!clock.error) return "wall clock, error unknown: no collective ties it to another";
  if (clock.collectives == 0) return "the reference clock";
  return fmt::format("clock moved by {}{}, error at most {}, from {} collective{}",
                     clock.shift < 0 ? "-" : "+", FormatDuration(std::abs(clock.shift)),
                     FormatDuration(*clock.error), clock.collectives,
                     clock.collectives == 1 ? "" : "s");
}

}  // namespace

std::string LabelInRun(const Trace& trace, const Process& process) {
  // A launcher outlives its attempts.
  const bool has_attempt = process.rank || !process.is_job;
  const bool was_restarted = std::ranges::any_of(trace.processes, &Process::attempt);
  return ProcessLabel(process) +
         (was_restarted && has_attempt ? fmt::format(", attempt {}", process.attempt) : "");
}

std::string NodesText(const Trace& trace) {
  const std::vector<Node> nodes = NodesOf(trace);
  if (nodes.size() < 2) return "";
  std::vector<std::vector<std::string>> rows;
  for (const Node& node : nodes) {
    const std::set<int32_t> ranks = RanksOf(trace, node);
    rows.push_back({Printable(trace.names[node.host]), ranks.empty() ? "no rank" : RankList(ranks),
                    ClockText(node.clock)});
  }
  return "\nNodes\n" + FormatTable(rows, "lll", "  ");
}

Json NodesJson(const Trace& trace) {
  Json list = Json::array();
  const std::vector<Node> nodes = NodesOf(trace);
  for (const Node& node : nodes) {
    list.push_back({{"host", trace.names[node.host]},
                    {"ranks", RanksOf(trace, node)},
                    {"clock_shift_ns", node.clock.shift},
                    {"clock_error_ns", nodes.size() == 1 ? Json(0) : OrNull(node.clock.error)},
                    {"clock_collectives", node.clock.collectives}});
  }
  return list;
}

}  // namespace gpurewind
