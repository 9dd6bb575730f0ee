#include "worker/engines/python/pool.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "util/clock.h"
#include "worker/engines/settings.h"

namespace cotenant::python {
namespace {

constexpr Duration kLookForStopEvery = std::chrono::milliseconds(20);
constexpr Duration kLongestShortage = std::chrono::seconds(5);

}  // namespace

std::shared_ptr<InterpreterPool> InterpreterPool::of(const cotenant_opening& opening) {
  using Key = std::tuple<uint64_t, size_t, int32_t, std::string>;
  // Never destroyed: sessions may outlive static objects.
  static auto& pools = *new std::map<Key, std::weak_ptr<InterpreterPool>>;
  static Mutex mutex;
  const MutexLock lock(mutex);
  std::erase_if(pools, [](const auto& entry) { return entry.second.expired(); });
  auto& known = pools[{opening.model_id, opening.helpers, opening.gpu,
                       find_setting(opening.context, "gpu_percent")}];
  std::shared_ptr<InterpreterPool> pool = known.lock();
  if (!pool) known = pool = std::make_shared<InterpreterPool>(opening);
  return pool;
}

std::shared_ptr<const ModelDescription> InterpreterPool::add(const Slot& slot,
                                                             size_t planned_streams) {
  const MutexLock one_at_a_time(adding_);
  MutexLock lock(mutex_);
  if (members_.size() <= slots_ && (planned_streams == 0 || members_.size() < planned_streams)) {
    lock.unlock();
    auto interpreter = std::make_unique<Interpreter>(launch_, slot.cores);
    lock.lock();
    description_ = interpreter->description();
    members_.push_back({std::move(interpreter), &slot});
  }
  ++slots_;
  short_since_.reset();
  changed_.notify_all();
  return description_;
}

void InterpreterPool::remove(const Slot& slot) {
  Members ended;  // Finalised after the lock.
  const MutexLock lock(mutex_);
  --slots_;
  short_since_.reset();
  for (Member& member : members_) {
    if (member.slot == &slot) member.slot = nullptr;
  }
  while (members_.size() > slots_) {
    if (const auto surplus = choose_free(nullptr); surplus != members_.end()) {
      if (replaced_ == &*surplus) replaced_ = nullptr;
      ended.splice(ended.end(), members_, surplus);
      changed_.notify_all();
      return;
    }
    changed_.wait(mutex_);
  }
}

// The slot's own, or else one that no slot has, or else the one that has been idle longest.
InterpreterPool::Members::iterator InterpreterPool::choose_free(const Slot* slot) {
  const auto best = std::ranges::min_element(members_, {}, [&](const Member& member) {
    return std::tuple(member.is_busy, member.slot != slot, member.slot != nullptr, member.last_use);
  });
  return best != members_.end() && !best->is_busy ? best : members_.end();
}

Responses InterpreterPool::execute(const Slot& slot, std::span<const cotenant_request> requests,
                                   const cotenant_caller* caller, const std::stop_token& stop) {
  MutexLock lock(mutex_);
  auto member = choose_free(&slot);
  for (; member == members_.end(); member = choose_free(&slot)) {
    if (stop.stop_requested()) throw Cancelled();
    note_wait(slot);
    changed_.wait_until(mutex_, to_time_point(clock_now() + kLookForStopEvery));
  }
  const bool is_own = std::exchange(member->slot, &slot) == &slot;
  member->is_busy = true;
  member->last_use = ++uses_;
  lock.unlock();
  const auto give_back = [this](Member* taken) {
    const MutexLock own(mutex_);
    taken->is_busy = false;
    changed_.notify_all();
  };
  const std::unique_ptr<Member, decltype(give_back)> lease(&*member, give_back);

  // A worker that other models share outlives an interpreter.
  if (member->interpreter->has_ended()) {
    member->interpreter = std::make_unique<Interpreter>(launch_, slot.cores, stop);
  }
  member->interpreter->move_to(slot.cores);
  // A level is hard to leave, so one that is only borrowed keeps its own.
  const int level = launch_.host.level();
  if (is_own && level >= 0 && !member->keeps_level && !member->interpreter->set_level(level)) {
    // Only a new process can have a higher priority. This one serves until that is ready.
    const MutexLock own(mutex_);
    start_another(slot, &*member);
  }
  return member->interpreter->execute(requests, caller, stop);
}

// Once the slots of an old plan have gone, none need wait. But a plan may also keep the slots of
// two earlier ones, and then it opens nothing.
void InterpreterPool::note_wait(const Slot& slot) {
  if (members_.size() >= slots_) return;
  const Time now = clock_now();
  if (!short_since_) short_since_ = now;
  if (now - *short_since_ > kLongestShortage) start_another(slot, nullptr);
}

void InterpreterPool::start_another(const Slot& slot, Member* replaced) {
  if (is_starting_) return;
  starter_ = std::jthread(
      [this, cores = slot.cores](const std::stop_token& stop) { start_and_add(cores, stop); });
  is_starting_ = true;
  replaced_ = replaced;
  if (replaced != nullptr) replaced->keeps_level = true;
}

void InterpreterPool::start_and_add(const std::vector<int>& cores, const std::stop_token& stop) {
  try {
    auto interpreter = std::make_unique<Interpreter>(launch_, cores, stop);
    const MutexLock lock(mutex_);
    while (replaced_ != nullptr && replaced_->is_busy) changed_.wait(mutex_);
    if (replaced_ != nullptr) {
      replaced_->interpreter.swap(interpreter);
      replaced_->keeps_level = false;
    } else if (members_.size() < slots_) {
      members_.push_back({std::move(interpreter)});
      changed_.notify_all();
    }
  } catch (const std::exception& error) {
    if (stop.stop_requested()) return;
    const std::string line =
        fmt::format("{}: cannot start another interpreter: {}", launch_.name, error.what());
    launch_.host.log(COTENANT_WARNING, line.c_str());
  }
  const MutexLock lock(mutex_);
  is_starting_ = false;
  short_since_.reset();
}

}  // namespace cotenant::python
