#include "trace/formats/syntax/database.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sqlite3.h>

#include <algorithm>

#include "base/text.h"
#include "trace/formats/syntax/input_limits.h"

namespace gpurewind::inline trace::formats {
namespace {

// Offsets in the header, from "Database File Format" in SQLite's manual.
constexpr size_t kHeaderSize = 100;
constexpr size_t kPageSizeOffset = 16;
constexpr size_t kJournalModeOffset = 18;
constexpr size_t kPageCountOffset = 28;
constexpr char kRollbackJournal = 1;

// No row takes fewer bytes of a sound file than this, divided by kValuesPerByte.
constexpr int64_t kCostOfRow = 32;

uint64_t BigEndian(std::string_view bytes) {
  uint64_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

}  // namespace

std::optional<int64_t> Database::Row::Integer(int column) const {
  if (sqlite3_column_type(statement_, column) != SQLITE_INTEGER) return std::nullopt;
  return sqlite3_column_int64(statement_, column);
}

std::string_view Database::Row::Text(int column) const {
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement_, column));
  if (text == nullptr) return {};
  return {text, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

Database::Database(const Input& input)
    : input_(input),
      connection_(nullptr, sqlite3_close),
      allowance_(static_cast<int64_t>(input.bytes.size() * kValuesPerByte)) {}

Status Database::Open() {
  std::string_view bytes = input_.bytes;
  if (bytes.size() < kHeaderSize) {
    cut_off_ = true;
    return {};
  }
  const uint64_t stated_page_size = BigEndian(bytes.substr(kPageSizeOffset, 2));
  const uint64_t page_size = stated_page_size <= 1 ? 65536 : stated_page_size;
  cut_off_ = input_.cut_off || bytes.size() % page_size != 0 ||
             BigEndian(bytes.substr(kPageCountOffset, 4)) > bytes.size() / page_size;
  bytes.remove_suffix(bytes.size() % page_size);
  if (bytes.empty()) return {};
  // A database in memory cannot be in write-ahead mode.
  if (bytes[kJournalModeOffset] != kRollbackJournal) {
    bytes = copy_.assign(bytes).replace(kJournalModeOffset, 2, 2, kRollbackJournal);
  }

  sqlite3* connection = nullptr;
  const int opened = sqlite3_open_v2(":memory:", &connection,
                                     SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  connection_.reset(connection);
  const auto size = static_cast<sqlite3_int64>(bytes.size());
  if (opened != SQLITE_OK ||
      sqlite3_deserialize(connection, "main",
                          reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data())), size,
                          size, SQLITE_DESERIALIZE_READONLY) != SQLITE_OK) {
    return input_.ErrorAtByte(0, sqlite3_errmsg(connection));
  }
  for (const int option : {SQLITE_DBCONFIG_TRUSTED_SCHEMA, SQLITE_DBCONFIG_ENABLE_VIEW,
                           SQLITE_DBCONFIG_ENABLE_TRIGGER}) {
    sqlite3_db_config(connection, option, 0, nullptr);
  }
  // The first makes SQLite open a file that is shorter than it claims; it stays read-only.
  sqlite3_db_config(connection,
                    cut_off_ ? SQLITE_DBCONFIG_WRITABLE_SCHEMA : SQLITE_DBCONFIG_DEFENSIVE, 1,
                    nullptr);
  sqlite3_drop_modules(connection, nullptr);
  sqlite3_limit(connection, SQLITE_LIMIT_LENGTH, kMaxString);
  sqlite3_limit(connection, SQLITE_LIMIT_EXPR_DEPTH, kMaxNesting);
  // This also bounds SQLite's own walk over the schema.
  constexpr int kStepsBetweenChecks = 1000;
  sqlite3_progress_handler(
      connection, kStepsBetweenChecks,
      [](void* allowance) {
        return static_cast<int>((*static_cast<int64_t*>(allowance) -= kStepsBetweenChecks / 10) <
                                0);
      },
      &allowance_);

  const auto ignore = [](const Row&) { return Status(); };
  RETURN_IF_ERROR(Query("PRAGMA cell_size_check = ON", "its schema", ignore));
  return Query("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0", "its schema",
               [&](const Row& row) {
                 tables_.emplace_back(row.Text(0));
                 return Status();
               });
}

bool Database::HasTable(std::string_view table) const {
  return std::ranges::find(tables_, table) != tables_.end();
}

Status Database::ForEachRow(std::string_view table, std::initializer_list<std::string_view> columns,
                            const std::function<Status(const Row&)>& visit) {
  if (!HasTable(table)) return {};
  const std::string place = fmt::format("table {}", table);
  std::vector<std::string> selected(columns.size(), "NULL");
  // table_info leaves out generated columns.
  RETURN_IF_ERROR(Query(fmt::format("PRAGMA table_info({})", table), place, [&](const Row& row) {
    const auto* wanted = std::ranges::find(columns, row.Text(1));
    if (wanted != columns.end()) selected[wanted - columns.begin()] = fmt::format("[{}]", *wanted);
    return Status();
  }));
  return Query(fmt::format("SELECT {} FROM {} NOT INDEXED", fmt::join(selected, ", "), table),
               place, visit);
}

Status Database::Query(const std::string& sql, std::string_view place,
                       const std::function<Status(const Row&)>& visit) {
  sqlite3_stmt* statement = nullptr;
  int result = sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &statement, nullptr);
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> cleanup(statement, sqlite3_finalize);
  const bool is_prepared = result == SQLITE_OK;
  for (int64_t row = 1; is_prepared && (result = sqlite3_step(statement)) == SQLITE_ROW; ++row) {
    allowance_ -= kCostOfRow;
    for (int i = 0; i < sqlite3_column_count(statement); ++i) {
      const int type = sqlite3_column_type(statement, i);
      if (type == SQLITE_TEXT || type == SQLITE_BLOB) {
        allowance_ -= sqlite3_column_bytes(statement, i);
      }
    }
    if (allowance_ < 0) break;
    if (const Status status = visit(Row(statement)); !status.ok()) {
      return input_.Error(fmt::format("{}, row {}", place, row), status.message());
    }
  }
  if (allowance_ < 0) {
    return input_.Error(place, "it yields far more data than a file of this size can hold");
  }
  if (result == SQLITE_DONE || (cut_off_ && (result == SQLITE_CORRUPT || !is_prepared))) return {};
  return input_.Error(place, Printable(sqlite3_errmsg(connection_.get())));
}

}  // namespace gpurewind::inline trace::formats
