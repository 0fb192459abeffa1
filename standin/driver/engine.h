#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <queue>
#include <vector>

#include "standin/common/channel.h"

namespace gpurewind::standin {

// Something that a stream does. A graph runs the same Work many times.
struct Work {
  Activity activity;
  Nanoseconds duration = 0;
  // Runs when the work ends. An error becomes the context's sticky fault.
  std::function<CUresult()> effect;
  // For work of unknown length: polled from the start until it answers other than kNever.
  std::function<Nanoseconds(Nanoseconds start)> find_end;
  // Runs unlocked on a thread of its own, and is told the context's fault.
  std::function<void(CUresult)> host_function;
  // Receives the start and the end, unless the context has a fault by then.
  uint64_t* stamps = nullptr;
  // The host can see the effect without calling CUDA, so it must happen on time.
  bool host_visible = false;
};

struct Operation;
using OperationPtr = std::shared_ptr<Operation>;

struct Operation {
  Work work;
  uint64_t id = 0;  // rises in the order of issue
  CUresult* fault = nullptr;
  uint64_t observer_ticket = 0;
  Nanoseconds start = 0;
  Nanoseconds end = kNever;  // until it is known
  Nanoseconds last_poll = 0;
  bool finished = false;
  int unknown_predecessors = 0;
  std::vector<OperationPtr> successors;
};

// Runs operations on the wall clock. An operation's times are worked out as soon as those of its
// predecessors are known, and every driver call first finishes what is due. So answers are exact
// however late a thread wakes, and the engine's thread wakes only for effects that the host can
// see.
class Engine {
 public:
  // Guards the whole driver. All methods need it held; Wait releases it while it sleeps.
  std::mutex mutex;
  std::atomic<Observer*> observer = nullptr;

  // Null predecessors are skipped. `fault` is the context's, and outlives the operation.
  OperationPtr Issue(Work work, const std::vector<OperationPtr>& predecessors, CUresult* fault);
  void CatchUp();
  // Returns when the operation has finished or its context has a fault.
  void Wait(OperationPtr operation);

  static bool InHostFunction();

 private:
  void Schedule(OperationPtr operation);
  void SetEnd(const OperationPtr& operation, Nanoseconds end, std::vector<OperationPtr>& ready);
  void Release(const OperationPtr& operation, Nanoseconds end);
  void Finish(Operation& operation);
  bool PollHeld(Nanoseconds now);
  void WakeAt(Nanoseconds time);
  void Sleep(std::condition_variable& condition, Nanoseconds until);
  void KeepTime();
  void RunHostFunctions();

  uint64_t next_id_ = 1;
  // By time and id: when an operation ends, or, if its length is unknown, starts.
  std::map<std::pair<Nanoseconds, uint64_t>, OperationPtr> agenda_;
  std::vector<OperationPtr> held_;
  std::deque<OperationPtr> host_functions_;
  std::priority_queue<Nanoseconds, std::vector<Nanoseconds>, std::greater<>> alarms_;
  std::condition_variable alarm_set_;
  std::condition_variable end_found_;
  std::condition_variable host_function_due_;
  bool has_timekeeper_ = false;
  std::once_flag host_thread_started_;
};

}  // namespace gpurewind::standin
