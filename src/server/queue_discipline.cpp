#include "server/queue_discipline.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace cotenant {

QueueDiscipline::QueueDiscipline(std::string model, std::optional<QueuePolicy> policy)
    : model_(std::move(model)), policy_(std::move(policy)) {}

bool QueueDiscipline::admit(Task& task, Time now) {
  if (policy_ && policy_->passes_on) return true;
  RequestOptions& options = task.options;
  const Duration asked = options.timeout;
  if (!policy_) {
    if (asked > Duration::zero()) options.expires = std::min(options.expires, task.arrived + asked);
    return true;
  }

  options.priority = policy_->level_of(options.priority);
  const QueuePolicy::Limits& limits = policy_->limits_of(options.priority);
  if (limits.max_size > 0) {
    task.queue_place = take_place(options.priority, limits.max_size);
    if (!task.queue_place) {
      task.done({RequestStatus::kQueueFull,
                 fmt::format("Exceeds maximum queue size: {} requests wait for model '{}'",
                             limits.max_size, model_)});
      return false;
    }
  }
  if (limits.timeout > Duration::zero()) {
    const bool overrides = limits.allows_override && asked > Duration::zero();
    Time& limit = limits.delays ? options.delayed_at : options.expires;
    limit = std::min(limit, now + (overrides ? std::min(asked, limits.timeout) : limits.timeout));
  }
  // A request that came before a call may be waiting for it.
  if (policy_->preserves_order && !options.called_by) keep_order(task);
  return true;
}

// Null if the level is full.
std::shared_ptr<void> QueueDiscipline::take_place(uint64_t level, int most) {
  {
    const MutexLock lock(mutex_);
    if (waiting_[level] == most) return nullptr;
    ++waiting_[level];
  }
  return {this, [self = shared_from_this(), level](void* /*place*/) {
            const MutexLock lock(self->mutex_);
            if (--self->waiting_[level] == 0) self->waiting_.erase(level);
          }};
}

void QueueDiscipline::keep_order(Task& task) {
  const MutexLock lock(mutex_);
  Turn& turn = turns_.emplace_back(Turn{std::move(task.done)});
  task.done = [self = shared_from_this(), &turn](Outcome outcome) {
    self->answer_in_order(turn, std::move(outcome));
  };
}

void QueueDiscipline::answer_in_order(Turn& turn, Outcome outcome) {
  MutexLock lock(mutex_);
  turn.outcome = std::move(outcome);
  if (std::exchange(is_answering_, true)) return;
  while (!turns_.empty() && turns_.front().outcome) {
    Turn due = std::move(turns_.front());
    turns_.pop_front();
    lock.unlock();
    std::exchange(due.done, nullptr)(*std::move(due.outcome));
    lock.lock();
  }
  is_answering_ = false;
}

}  // namespace cotenant
