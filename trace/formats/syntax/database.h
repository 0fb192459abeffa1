// An SQLite file that nobody vouches for. Only stored columns of plain tables are read: no view,
// trigger, virtual table or expression in the file is ever evaluated.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "trace/formats/syntax/input.h"

struct sqlite3;
struct sqlite3_stmt;

namespace gpurewind::inline trace::formats {

inline constexpr std::string_view kSqliteMagic{"SQLite format 3\0", 16};

class Database {
 public:
  // Columns are numbered as they were asked for. One that the table lacks is empty.
  class Row {
   public:
    std::optional<int64_t> Integer(int column) const;
    std::string_view Text(int column) const;

   private:
    friend class Database;
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

    sqlite3_stmt* statement_;
  };

  explicit Database(const Input& input);

  Status Open();
  bool HasTable(std::string_view table) const;
  // An absent table has no rows. In a file that is cut off, a table ends at its first missing page.
  Status ForEachRow(std::string_view table, std::initializer_list<std::string_view> columns,
                    const std::function<Status(const Row&)>& visit);

  bool cut_off() const { return cut_off_; }

 private:
  Status Query(const std::string& sql, std::string_view place,
               const std::function<Status(const Row&)>& visit);

  const Input& input_;
  std::string copy_;  // only if the header had to be changed
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
  std::vector<std::string> tables_;
  int64_t allowance_;  // for what may still be read, since a damaged file can repeat its pages
  bool cut_off_ = false;
};

}  // namespace gpurewind::inline trace::formats
