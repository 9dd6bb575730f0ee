#pragma once

#include <cstdint>
#include <vector>

#include "util/time.h"

namespace cotenant {

// The batches that run on one slice's streams. A stream runs at most one batch of each priority
// level, and the one of the highest has its core. On a GPU one more may be staged behind it. A
// batch that is resumed goes back to its stream whatever runs there, and shares the core.
class StreamTable {
 public:
  struct Running {
    uint64_t batch;
    int lane;  // -1 if its model has left the slice.
    int stream;
    int level;
    Duration expected;
    Time started;
    Time deadline;
    bool is_bulk;
    Duration preempted{0};  // By batches that have ended.
    Duration lead{0};       // If it was staged: how much of its time can pass beside the other.
    bool is_resumed = false;

    Time expected_end() const { return started + expected + preempted; }
  };

  explicit StreamTable(int streams) : top_level_(streams, kIdle), idle_(streams) {}

  int size() const { return static_cast<int>(top_level_.size()); }
  int idle_count() const { return idle_; }
  bool is_idle(int stream) const { return top_level_[stream] == kIdle; }

  // The batch that has a busy stream's core.
  const Running& on_top(int stream) const;

  // With no stream idle: the batch that loses least by being pre-empted, or null if none can be.
  const Running* easiest_to_preempt() const;

  void start(const Running& batch);
  Running finish(uint64_t batch, Time now);

  const Running* find(uint64_t batch) const;
  const std::vector<Running>& running() const { return running_; }
  std::vector<Running>& running() { return running_; }

 private:
  static constexpr int kIdle = INT32_MAX;

  std::vector<Running> running_;
  std::vector<int> top_level_;  // By stream.
  int idle_;
};

}  // namespace cotenant
