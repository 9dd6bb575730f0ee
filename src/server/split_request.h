#pragma once

#include <map>

#include "server/task.h"
#include "util/mutex.h"

namespace cotenant {

// A request that runs in pieces. Each part is a task of its own, and the request is answered when
// all of them have been. Thread-safe.
class SplitRequest : public std::enable_shared_from_this<SplitRequest> {
 public:
  // For a request whose pieces' answers do not fit together, as a model may trim them to the batch.
  using RunWhole = std::function<void(Task)>;

  // Takes the first `rows` rows of a waiting task, which keeps the rest. It copies no data.
  static Task cut_piece(Task& waiting, int rows, const std::string& model, RunWhole run_whole);

  // Gives a part its inputs, just before it runs.
  static void fill_inputs(Task& task);

  SplitRequest(Task whole, std::string model, RunWhole run_whole);

  // The whole request's, for as long as a part has no answer.
  const std::vector<Tensor>& inputs() const { return whole_.inputs; }

 private:
  Task part(int first_row, int rows);
  bool is_abandoned();
  void deliver(int first_row, int rows, Outcome outcome);
  void answer(std::map<int, Outcome> parts);

  Task whole_;
  const std::string model_;
  const RunWhole run_whole_;
  const int rows_;

  Mutex mutex_;
  int rows_left_ GUARDED_BY(mutex_);
  uint64_t reply_bytes_ GUARDED_BY(mutex_) = 0;
  std::map<int, Outcome> parts_ GUARDED_BY(mutex_);  // By first row.
  std::optional<Outcome> failure_ GUARDED_BY(mutex_);
};

}  // namespace cotenant
