#include "server/split_request.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "util/clock.h"
#include "util/text.h"

namespace cotenant {
namespace {

bool continues(const Tensor& first, const Tensor& next, int rows) {
  return !first.shape.empty() && !next.shape.empty() && next.shape[0] == rows &&
         first.type == next.type &&
         std::ranges::equal(first.shape | std::views::drop(1), next.shape | std::views::drop(1));
}

}  // namespace

SplitRequest::SplitRequest(Task whole, std::string model, RunWhole run_whole)
    : whole_(std::move(whole)),
      model_(std::move(model)),
      run_whole_(std::move(run_whole)),
      rows_(static_cast<int>(whole_.inputs.front().shape[0])),
      rows_left_(rows_) {}

Task SplitRequest::cut_piece(Task& waiting, int rows, const std::string& model,
                             RunWhole run_whole) {
  std::shared_ptr<void> queue_place = std::move(waiting.queue_place);
  Task::Part all = waiting.part;
  if (!all.of) {
    all.of = std::make_shared<SplitRequest>(std::move(waiting), model, std::move(run_whole));
    all.rows = all.of->rows_;
  }
  waiting = all.of->part(all.first_row + rows, all.rows - rows);
  waiting.queue_place = std::move(queue_place);
  return all.of->part(all.first_row, rows);
}

Task SplitRequest::part(int first_row, int rows) {
  return {.outputs = whole_.outputs,
          .arrived = whole_.arrived,
          .deadline = whole_.deadline,
          .options = whole_.options,
          .jobs_awake_before = whole_.jobs_awake_before,
          .is_abandoned = [this] { return is_abandoned(); },
          .done = [this, first_row,
                   rows](Outcome outcome) { deliver(first_row, rows, std::move(outcome)); },
          .part = {shared_from_this(), first_row, rows}};
}

void SplitRequest::fill_inputs(Task& task) {
  if (!task.part.of || !task.inputs.empty()) return;
  for (const Tensor& input : task.part.of->whole_.inputs) {
    task.inputs.push_back(slice_rows(input, task.part.first_row, task.part.rows));
  }
}

// Once one part has failed, the others need not run.
bool SplitRequest::is_abandoned() {
  const MutexLock lock(mutex_);
  return failure_ || whole_.is_abandoned();
}

void SplitRequest::deliver(int first_row, int rows, Outcome outcome) {
  MutexLock lock(mutex_);
  for (const Tensor& output : outcome.outputs) reply_bytes_ += output.data.size();
  if (const uint64_t most = whole_.options.max_reply_bytes; reply_bytes_ > most) {
    outcome = reply_too_large(model_, "its reply is larger than " + format_bytes(most));
  }
  if (!failure_ && outcome.status != RequestStatus::kServed) {
    failure_ = std::move(outcome);
    parts_.clear();
  } else if (!failure_) {
    parts_.emplace(first_row, std::move(outcome));
  }
  rows_left_ -= rows;
  if (rows_left_ > 0) return;
  std::optional<Outcome> failure = std::move(failure_);
  std::map<int, Outcome> parts = std::move(parts_);
  lock.unlock();
  if (failure) return std::exchange(whole_, {}).done(*std::move(failure));
  answer(std::move(parts));
}

void SplitRequest::answer(std::map<int, Outcome> parts) {
  Task whole = std::exchange(whole_, {});
  const Outcome& first = parts.begin()->second;
  // Pieces may run at once, and may wait between each other.
  const Duration elapsed = clock_now() - whole.arrived;
  Duration computing{0};
  for (const Outcome& part : parts | std::views::values) computing += part.timings.computing;
  computing = std::min(computing, elapsed - first.timings.queued);
  Outcome joined{.timings = {.queued = elapsed - computing, .computing = computing, .rows = rows_}};
  try {
    for (size_t i = 0; i < first.outputs.size(); ++i) {
      std::vector<const Tensor*> pieces;
      for (const Outcome& part : parts | std::views::values) {
        if (!continues(first.outputs[i], part.outputs[i], part.timings.rows))
          return run_whole_(std::move(whole));
        pieces.push_back(&part.outputs[i]);
        joined.timings.beside_jobs = std::max(joined.timings.beside_jobs, part.timings.beside_jobs);
      }
      joined.outputs.push_back(concatenate(pieces));
    }
  } catch (const std::bad_alloc&) {
    joined = {RequestStatus::kFailed, "the server has no memory for the answer"};
  }
  parts.clear();
  whole.done(std::move(joined));
}

}  // namespace cotenant
