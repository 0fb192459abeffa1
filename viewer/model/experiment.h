// Replays a trace under settings that the user typed.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/status.h"
#include "viewer/model/document.h"

namespace gpurewind::viewer {

// As the flags of `replay` take them. What is empty stays as recorded.
struct Question {
  std::string max_inflight;
  std::string allocator;
  std::string capacity;

  bool empty() const { return *this == Question(); }
  bool operator==(const Question&) const = default;
};

struct Answer {
  Question question;
  Trace trace;
  TraceClock clock;
  // Until all queued work is done: as recorded, and under the new settings.
  std::optional<Time> time_before;
  std::optional<Time> time_after;
  std::string apply;    // gives the job these settings; empty if nothing can, or they are no cure
  std::string command;  // repeats the replay
  std::vector<std::string> warnings;
  std::vector<std::string> notes;
};

// Works out once what all replays of a document share. Any thread may ask.
class Laboratory {
 public:
  explicit Laboratory(std::shared_ptr<const Document> document);
  ~Laboratory();

  Result<Answer> Ask(const Question& question);

  // Replays what `tune` finds best, at the question's capacity.
  Result<Answer> Tune(const Question& question);

 private:
  struct Bench;

  const Bench& Prepared();

  std::shared_ptr<const Document> document_;
  std::once_flag once_;
  std::unique_ptr<Bench> bench_;
};

struct Difference {
  std::string name;
  std::string before;
  std::string after;
  std::string change;  // "-96%"

  bool operator==(const Difference&) const = default;
};

// For one device, whose timelines these are.
std::vector<Difference> Differences(const Answer& answer, const Timeline& recorded,
                                    const Timeline& replayed);

}  // namespace gpurewind::viewer
