#include "analysis/diagnose/fallout.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "trace/derived/endings.h"

namespace gpurewind::analysis {
namespace {

constexpr size_t kMaxFalloutLines = 6;

// One line for all the ranks that have the same thing to say.
class LinesByRank {
 public:
  void Add(const Member& member, const std::string& text, const Place& place) {
    auto line = std::ranges::find_if(lines_, [&](const Line& other) {
      return member.Rank() && !other.ranks.empty() && other.text == text;
    });
    if (line == lines_.end()) {
      line = lines_.insert(line, {.label = member.Label(), .text = text, .place = place});
    }
    if (member.Rank()) line->ranks.insert(*member.Rank());
  }

  void AppendTo(std::vector<Claim>& claims) const {
    for (size_t i = 0; i < std::min(lines_.size(), kMaxFalloutLines); ++i) {
      const Line& line = lines_[i];
      claims.push_back(Observed(
          fmt::format("{}: {}", line.ranks.empty() ? line.label : RankList(line.ranks), line.text),
          line.place));
    }
    if (lines_.size() > kMaxFalloutLines) {
      claims.push_back(
          Observed(fmt::format("and {} more like these", lines_.size() - kMaxFalloutLines)));
    }
  }

 private:
  struct Line {
    std::set<int32_t> ranks;
    std::string label;
    std::string text;
    Place place;
  };
  std::vector<Line> lines_;
};

}  // namespace

void AddFallout(const Job& job, Verdict& verdict) {
  const Names& names = job.trace.names;
  LinesByRank own_calls;
  LinesByRank other_calls;
  LinesByRank endings;
  for (const Member& member : job.members) {
    const ProcessInfo& process = member.process;
    // A wait is placed at the rank that waited, which is a victim.
    const bool is_origin = (member.index == verdict.place.process && !verdict.tells_of_waits) ||
                           verdict.place.process == kNoIndex ||
                           (member.Rank() && std::ranges::count(verdict.ranks, *member.Rank()) > 0);
    for (const Call& call : member.summary.open_calls) {
      (is_origin ? own_calls : other_calls)
          .Add(member,
               fmt::format("{}{} had not returned", Printable(names[call.name]),
                           AtSite(names, call.stack)),
               member.At(call));
    }
    if (!is_origin && (member.summary.last_work || member.Rank()) && Failed(process) &&
        !job.WasReplaced(member)) {
      std::string ending = HowItEnded(process);
      if (ending.starts_with("was ")) ending.erase(0, 4);
      endings.Add(member, ending, member.At(process.end));
    }
  }
  own_calls.AppendTo(verdict.evidence);
  other_calls.AppendTo(verdict.fallout);
  endings.AppendTo(verdict.fallout);
}

}  // namespace gpurewind::analysis
