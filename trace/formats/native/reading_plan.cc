#include "trace/formats/native/reading_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "trace/derived/stream_order.h"
#include "trace/formats/native/finish_recording.h"
#include "trace/formats/native/window.h"

namespace gpurewind {
namespace {

constexpr size_t kCollectivesInOutline = 1024;
constexpr size_t kPollsKept = 256;
// An outline's one attachment carries its source's number through the sorting of processes, and
// this time through the aligning of clocks.
constexpr Time kAnchor = kLargestValue / 2;

template <typename Row>
void Drop(std::vector<Row>& rows) {
  rows = std::vector<Row>();
}

void DropLongTables(Process& process) {
  Drop(process.calls);
  Drop(process.operations);
  Drop(process.memory);
  Drop(process.ranges);
  Drop(process.collectives);
  Drop(process.workspaces);
  Drop(process.progress);
  Drop(process.attachments);
  std::vector<CollapsedCalls>& polls = process.collapsed_calls;
  polls = {polls.end() - std::ptrdiff_t(std::min(polls.size(), kPollsKept)), polls.end()};
}

// The last collectives stay, with their launches and markers, as clocks are aligned on those; and
// what EndOfRun goes by.
Process OutlineOf(Process whole, size_t source) {
  const Time end = EndOfActivity(whole);
  Process kept;
  const size_t count = std::min(whole.collectives.size(), kCollectivesInOutline);
  for (Collective collective : std::span(whole.collectives).last(count)) {
    if (collective.operation == kNoIndex) continue;
    Operation& kernel = kept.operations.emplace_back(whole.operations[collective.operation]);
    collective.operation = static_cast<Index>(kept.operations.size() - 1);
    kept.collectives.push_back(collective);
    if (kernel.call == kNoIndex) continue;
    kept.calls.push_back(whole.calls[kernel.call]);
    kernel.call = static_cast<Index>(kept.calls.size() - 1);
  }
  std::ranges::copy_if(whole.progress, std::back_inserter(kept.progress), [&](const Progress& row) {
    return !kept.collectives.empty() && row.time >= kept.collectives.front().time;
  });
  const auto step = std::ranges::find(whole.ranges, RangeKind::Step, &Range::kind);
  if (step != whole.ranges.end()) kept.ranges = {*step};
  if (!whole.threads.empty()) kept.ranges.push_back({end, end});
  const auto launch = std::find_if(whole.calls.rbegin(), whole.calls.rend(), IssuesWork);
  if (launch != whole.calls.rend()) kept.calls.push_back(*launch);

  DropLongTables(whole);
  whole.calls = std::move(kept.calls);
  whole.operations = std::move(kept.operations);
  whole.collectives = std::move(kept.collectives);
  whole.progress = std::move(kept.progress);
  whole.ranges = std::move(kept.ranges);
  whole.attachments = {{.time = kAnchor, .bytes = std::to_string(source)}};
  return whole;
}

// No later than the source's last launch, unless much was recorded after that.
Time SurelyBusyAt(const StoredSource& source) {
  const StoredSource::Run& last = source.runs[source.StartWithin(0)];
  return std::min(source.last_time, last.checkpoint_time);
}

}  // namespace

ReadingPlan::ReadingPlan(SourceIndex& index, const ReadOptions& options)
    : index_(index), options_(options), sources_(index.TakeSources()) {
  // Each source goes by its own end, which errs on the side of reading more.
  int64_t records = 0;
  for (const StoredSource& source : sources_) {
    const bool is_cut = options.selection.last && source.source.pid != 0;
    wanted_starts_.push_back(source.StartBefore(is_cut
                                                    ? SurelyBusyAt(source) - *options.selection.last
                                                    : std::numeric_limits<Time>::min()));
    records += source.RecordsFrom(wanted_starts_.back());
  }
  starts_ = wanted_starts_;
  reads_twice_ = (options.before_dropping && records > options.most_records) ||
                 (!options.selection.ranks.empty() && records > options.most_records / 16);

  std::vector<size_t> read_now;
  for (size_t source = 0; source < sources_.size(); ++source) {
    if (!reads_twice_ || sources_[source].source.pid == 0) read_now.push_back(source);
  }
  LimitTo(read_now);
}

// The short ones are read whole, and the long ones share what is left.
void ReadingPlan::LimitTo(const std::vector<size_t>& sources) {
  if (options_.selection.last) return;
  std::vector<std::pair<int64_t, size_t>> by_length;
  by_length.reserve(sources.size());
  for (const size_t source : sources) {
    by_length.emplace_back(sources_[source].RecordsFrom(wanted_starts_[source]), source);
  }
  std::ranges::sort(by_length);
  int64_t left = options_.most_records;
  int64_t sharers = std::ssize(by_length);
  for (const auto& [records, source] : by_length) {
    starts_[source] = sources_[source].StartWithin(left / sharers--);
    left = std::max<int64_t>(left - sources_[source].RecordsFrom(starts_[source]), 0);
  }
}

void ReadingPlan::Read(size_t source, SourceReader& reader, Names& names) {
  const size_t start = starts_[source];
  index_.Read(sources_[source], start, reader);
  const size_t oldest = sources_[source].StartBefore(std::numeric_limits<Time>::min());
  const char* reason = start > wanted_starts_[source]
                           ? "too long to hold in memory; --last reads as much as it is told"
                       : start > oldest ? kLeftOutByLast
                                        : "dropped to stay within --max-disk";
  std::vector<Gap>& gaps = reader.contents().process.gaps;
  const auto is_checkpoints = [](const Gap& gap) {
    return gap.kind == GapKind::Trimmed && gap.reason == 0;
  };
  // What a supervisor saw is thinned, and has no window.
  if (sources_[source].source.pid == 0) std::erase_if(gaps, is_checkpoints);
  for (Gap& gap : gaps) {
    if (is_checkpoints(gap)) gap.reason = names.Intern(reason);
  }
}

void ReadingPlan::ReadFirst(size_t source, SourceReader& reader, Names& names) {
  if (!reads_twice_ || sources_[source].source.pid == 0) return Read(source, reader, names);
  // The run before the last, as the last may hold next to nothing.
  const StoredSource& stored = sources_[source];
  const size_t last = stored.StartWithin(0);
  index_.Read(stored, stored.StartBefore(stored.runs[last].checkpoint_time - 1), reader);

  SourceContents& contents = reader.contents();
  SourceContents outline{.life_events = std::move(contents.life_events),
                         .unplaced_loss = contents.unplaced_loss,
                         .is_outline = true};
  const Facts facts = contents.process.facts;
  outline.process = OutlineOf(FinishProcess(std::move(contents), names), source);
  outline.process.facts = facts;
  contents = std::move(outline);
}

void ReadingPlan::ReadAgain(size_t source, Time shift, Process& process, Names& names) {
  Time offset = 0;
  if (__builtin_add_overflow(sources_[source].clock_offset, shift, &offset)) offset = 0;
  SourceReader reader(names, offset);
  Read(source, reader, names);
  reader.contents().process.end = process.end;
  Process whole = FinishProcess(std::move(reader.contents()), names);
  whole.pid = process.pid;
  whole.parent = process.parent;
  whole.rank = process.rank;
  whole.exit_code = process.exit_code;
  whole.signal = process.signal;
  whole.start = process.start;
  whole.host = process.host;
  whole.command = process.command;
  whole.is_job = process.is_job;
  whole.session = process.session;
  whole.attempt = process.attempt;
  whole.facts = std::move(process.facts);
  // Only the whole trace tells that a file is cut.
  const auto is_cut = [](const Gap& gap) { return gap.kind == GapKind::CutOff; };
  std::erase_if(whole.gaps, is_cut);
  std::ranges::copy_if(process.gaps, std::back_inserter(whole.gaps), is_cut);
  process = std::move(whole);
  Normalize(process);
}

Status ReadingPlan::CompleteOutline(Trace& trace, std::string_view name) {
  const Selection& selection = options_.selection;
  RETURN_IF_ERROR(Narrow(trace, {.ranks = selection.ranks, .job = selection.job}, name));
  std::vector<size_t> chosen;
  std::map<Index, std::pair<size_t, Time>> origins;  // a process's source, and its clock's shift
  int64_t records = 0;
  const Time end = EndOfRun(trace);
  for (Index index = 0; index < trace.processes.size(); ++index) {
    Process& process = trace.processes[index];
    if (process.attachments.empty()) continue;
    const Attachment& anchor = process.attachments.front();
    const size_t source = std::stoul(anchor.bytes);
    origins[index] = {source, anchor.time - kAnchor};
    chosen.push_back(source);
    records += sources_[source].RecordsFrom(starts_[source]);
    DropLongTables(process);
  }

  const bool streams = options_.before_dropping && records > options_.most_records;
  if (!streams) LimitTo(chosen);
  if (streams && selection.last) KeepReadingsFrom(trace, end - *selection.last);
  for (const auto& [index, origin] : origins) {
    Process& process = trace.processes[index];
    if (streams) LimitTo({origin.first});
    ReadAgain(origin.first, origin.second, process, trace.names);
    index_.ReportDamage(trace);
    if (!streams) continue;
    if (selection.last) KeepFrom(process, end - *selection.last, kLeftOutByLast, trace.names);
    options_.before_dropping(trace, index);
    DropLongTables(process);
  }
  if (streams) return {};
  return Narrow(trace, {.last = selection.last, .aligns_ranks = selection.aligns_ranks}, name);
}

Status ReadingPlan::Complete(Trace& trace, std::string_view name) {
  RETURN_IF_ERROR(reads_twice_ ? CompleteOutline(trace, name)
                               : Narrow(trace, options_.selection, name));
  for (size_t source = 0; source < sources_.size(); ++source) {
    if (starts_[source] <= wanted_starts_[source] || sources_[source].source.pid == 0) continue;
    trace.warnings.push_back(fmt::format(
        "{}: only its end fits in memory; --last or --rank chooses what is read", name));
    break;
  }
  return {};
}

}  // namespace gpurewind
