// Writes a recording of many ranks, eight to a machine, to measure how it is read.
// usage: many_ranks FOLDER RANKS RECORDS_OF_EACH [RECORDS_OF_RANK_0]
#include <fmt/format.h>

#include "base/lists/facts.h"
#include "schema/chunks/trace_folder.h"
#include "schema/retention/rolling_store.h"
#include "tests/support/fake_rank.h"

namespace gpurewind {
namespace {

Status WriteRank(const char* folder, int32_t rank, int32_t ranks, int64_t records) {
  const schema::Source session{fmt::format("task{:04}", rank), fmt::format("node{}", rank / 8)};
  schema::RollingStore store(folder, session);
  const schema::ChunkSink sink = std::bind_front(&schema::RollingStore::Append, &store);
  test::FakeRank job({session.session, session.host, 100 + rank, 1}, rank, ranks);
  for (int64_t step = 1; step * test::FakeRank::kRecordsInStep <= records; ++step) {
    job.Step();
    if (step % 20 == 0) RETURN_IF_ERROR(job.Flush(sink));
  }
  RETURN_IF_ERROR(job.Flush(sink));

  schema::SourceWriter supervisor(sink, session, 0);
  supervisor.Write(0, schema::Fact(supervisor.Text(kOriginFact), supervisor.Text(kRecordedOrigin)));
  supervisor.Write(0, schema::ProcessStart(1, 100 + rank, 1, rank, 0, true));
  supervisor.Write(
      0, schema::ProcessEnd((job.steps() + 1) * test::FakeRank::kStepLength, 100 + rank, 0, 0));
  return supervisor.Flush();
}

}  // namespace
}  // namespace gpurewind

// NOLINTNEXTLINE(bugprone-exception-escape): a crash fails the benchmark, as it should.
int main(int argc, char** argv) {
  if (argc != 4 && argc != 5) return 2;
  const int32_t ranks = std::stoi(argv[2]);
  gpurewind::Status status = gpurewind::schema::CreateTraceFolder(argv[1], false);
  for (int32_t rank = 0; rank < ranks && status.ok(); ++rank) {
    status = gpurewind::WriteRank(argv[1], rank, ranks, std::stoll(argv[rank == 0 ? argc - 1 : 3]));
  }
  if (!status.ok()) fmt::print(stderr, "{}\n", status.message());
  return status.ok() ? 0 : 1;
}
