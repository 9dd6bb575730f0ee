#include "faults/world.h"

#include <algorithm>
#include <stdexcept>

// How time passes in a world, and the rules that hold at every step.
namespace cotenant::testing {
namespace {

using namespace std::chrono_literals;

constexpr Duration kExpiryCheck = 20ms;

}  // namespace

void World::require(bool holds, const char* rule) const {
  if (!holds) throw std::logic_error(fmt::format("at {:.6f} s: {}", to_seconds(now_), rule));
}

void World::run_until(Time end) {
  while (true) {
    start_batches();
    answer_dropped();
    Time next = std::min({end, next_observation_, waiting_.empty() ? kNever : next_expiry_});
    for (int device = 0; device < std::ssize(devices_); ++device) {
      govern(device);
      next = std::min({next, devices_[device].wake, scheduler_->gathering_ends(device)});
    }
    if (now_ >= end) return;
    if (!running_.empty()) next = std::min(next, running_.begin()->first);
    for (const Client& client : clients_) {
      if (client.loaded) next = std::min(next, client.next_arrival);
    }
    now_ = std::max(now_, next);

    while (!running_.empty() && running_.begin()->first <= now_) {
      const Running ended = std::move(running_.extract(running_.begin()).mapped());
      scheduler_->finish(ended.batch, now_, ended.succeeds);
      for (const Request& request : ended.batch.requests) {
        clients_[request.model].on_time += now_ <= request.deadline ? 1 : 0;
      }
    }
    for (int model = 0; model < std::ssize(clients_); ++model) {
      if (!clients_[model].loaded || clients_[model].next_arrival > now_) continue;
      submit(model);
      set_rate(model, clients_[model].rate);
    }
    if (now_ >= next_expiry_) expire();
    if (now_ >= next_observation_) {
      next_observation_ = now_ + Replanner::kObserveEvery;
      replan();
    }
  }
}

void World::submit(int model) {
  Request request{.id = ++last_id_, .model = model, .arrived = now_};
  if (faulty_ && chance(0.3)) {
    request.rows = chance(0.5) ? 1 + below(12) : 1;
    request.shape = below(3);
    request.size = std::array{1.0, 0.1, 5.0}[request.shape];
    if (chance(0.3)) request.arrived -= scaled(kSlowestDecoding, random_.uniform());
    if (chance(0.3)) request.expires = request.arrived + from_ms(between(0.1, 500));
    if (chance(0.3)) request.rank = 1 + below(2);
  }
  request.deadline = scheduler_->deadline(model, request.arrived);
  Client& client = clients_[model];
  const bool has_room = client.waiting < all_.models[model].max_queue;
  require(scheduler_->submit(request, now_).has_value() == has_room,
          "a request is refused when its queue is full, and only then");
  ++client.arrivals;
  if (!has_room) {
    ++counts_["refused"];
    return;
  }
  ++client.waiting;
  waiting_.emplace(request.id, request);
}

void World::stop_waiting(const Request& request) {
  const auto found = waiting_.find(request.id);
  require(found != waiting_.end(), "a request leaves the queues once");
  require(found->second.model == request.model && found->second.deadline == request.deadline,
          "a request leaves as it came");
  waiting_.erase(found);
  --clients_[request.model].waiting;
}

void World::start_batches() {
  for (int slice = 0; slice < std::ssize(scheduler_->slices()) && !waiting_.empty(); ++slice) {
    const Scheduler::SliceState& state = scheduler_->slices()[slice];
    const auto busy_streams = [&] {
      return std::ranges::count_if(running_, [&](const auto& each) {
        const Batch& batch = each.second.batch;
        return batch.plan_number == scheduler_->plan_number() && batch.slice == slice;
      });
    };
    counts_["gatherings"] += scheduler_->end_gathering(slice, now_) ? 1 : 0;
    for (Batch batch; scheduler_->take(slice, now_, batch);) {
      require(busy_streams() < state.planned.size.streams, "a stream runs one batch at a time");
      check_batch(batch, slice);
      for (const Request& request : batch.requests) stop_waiting(request);
      counts_["run"] += batch.requests.size();
      running_.emplace(now_ + time_of(batch),
                       Running{batch, !faulty_ || chance(0.97), state.device});
    }
    const bool gathers = state.dispatcher.gathers_until() <= now_ + settings_.batch_wait;
    require(
        state.dispatcher.waiting() == 0 || gathers || busy_streams() == state.planned.size.streams,
        "no stream is idle while a request waits for it, beyond batch_wait");
  }
}

void World::check_batch(const Batch& batch, int slice) const {
  const ModelSpec& model = all_.models[batch.model];
  const std::vector<Placement>& placed = scheduler_->slices()[slice].planned.models;
  const auto place = std::ranges::find(placed, model.name, &Placement::model);
  require(place != placed.end() && !batch.requests.empty(),
          "a batch is of one of its slice's models");
  int rows = 0;
  for (const Request& request : batch.requests) {
    rows += request.rows;
    require(request.model == batch.model && request.shape == batch.requests[0].shape,
            "a batch has one model and one shape");
    require(now_ < request.expires, "a request does not run after its timeout");
    require(now_ - request.arrived < model.max_wait + kSlowestDecoding,
            "a request does not run after max_wait");
    require(model.late == Late::kServe || now_ <= request.deadline,
            "under `late: reject` a request does not start after its deadline");
  }
  require(rows == batch.rows && (rows <= place->batch || batch.requests.size() == 1),
          "requests are joined only up to the plan's cap");
}

void World::expire() {
  next_expiry_ = now_ + kExpiryCheck;
  scheduler_->expire(now_);
  answer_dropped();
  for (const auto& [id, request] : waiting_) {
    require(now_ < request.expires, "a request does not wait past its timeout");
    require(now_ - request.arrived < all_.models[request.model].max_wait + kSlowestDecoding,
            "a request does not wait past max_wait");
  }
}

void World::answer_dropped() {
  for (const auto& [request, cause] : std::exchange(scheduler_->dropped(), {})) {
    stop_waiting(request);
    const ModelSpec& model = all_.models[request.model];
    if (cause == Dropped::Cause::kLate) {
      require(model.late == Late::kReject && model.slo_ms, "only `late: reject` rejects");
      ++counts_["rejected as late"];
    } else if (cause == Dropped::Cause::kExpired) {
      require(now_ - request.arrived >= model.max_wait, "a request expires only at max_wait");
      ++counts_["expired"];
    } else {
      require(now_ >= request.expires, "a request times out only at its timeout");
      ++counts_["timed out"];
    }
  }
  for (int model = 0; model < std::ssize(clients_); ++model) {
    require(scheduler_->waiting(model) == clients_[model].waiting, "no request is lost");
  }
}

void World::govern(int index) {
  Device& device = devices_[index];
  Governor& governor = scheduler_->governor(index);
  governor.hold_for_profiling(device.profiling);
  governor.on_forwarded_work(device.forwarding);
  const Decision before = governor.decision();
  const Decision& decision = governor.decide(now_);
  device.wake = decision.wake;
  require(decision.wake > now_, "a governor's next wake-up is in the future");
  require(decision.share >= 1 && decision.share <= all_.devices[0].units,
          "the jobs' share is some of the device");
  require(device.jobs > 0 || !decision.paused, "a device without jobs is not paused");
  if (device.jobs == 0) return;

  if (!before.paused) device.last_awake = now_;
  require(now_ - device.last_awake <= settings_.max_pause, "no pause is longer than max_pause");
  if (decision.reason == Reason::kForcedTurn) {
    counts_["forced turns"] += before.reason == decision.reason ? 0 : 1;
    return;
  }
  require(decision.paused || !device.profiling, "jobs sleep while a model is profiled");
  if (settings_.policy != TrainingPolicy::kSlo || device.profiling || device.forwarding) return;
  bool is_busy = false;
  for (const Scheduler::SliceState& slice : scheduler_->slices()) {
    if (slice.device != index || !slice.dispatcher.busy()) continue;
    is_busy = true;
    require(decision.paused || slice.dispatcher.last_safe_moment() > now_ ||
                !governor.reaches(slice.first_unit, slice.planned.size.units),
            "jobs sleep when a deadline on their units is at risk");
  }
  const bool has_retired_work = std::ranges::any_of(running_, [&](const auto& each) {
    return each.second.device == index &&
           each.second.batch.plan_number != scheduler_->plan_number();
  });
  require(decision.paused || !has_retired_work, "jobs sleep while an earlier plan's batch runs");
  require(is_busy || has_retired_work || !decision.paused, "jobs run while inference is idle");
  counts_["pauses"] += decision.paused && !before.paused ? 1 : 0;
}

double World::run_calmly(Duration length) {
  const std::vector<Client> before = clients_;
  run_until(now_ + length);
  double least = 1;
  for (size_t i = 0; i < clients_.size(); ++i) {
    const auto sent = static_cast<double>(clients_[i].arrivals - before[i].arrivals);
    const auto on_time = static_cast<double>(clients_[i].on_time - before[i].on_time);
    // One may still be under way.
    if (sent > 0) least = std::min(least, (on_time + 1) / sent);
  }
  return least;
}

void World::drain() {
  for (int model = 0; model < std::ssize(clients_); ++model) set_rate(model, 0);
  run_until(now_ + 5s);
  require(waiting_.empty() && running_.empty(), "all work ends");
  for (const Scheduler::SliceState& slice : scheduler_->slices()) {
    require(!slice.dispatcher.busy(), "a slice with no work is idle");
  }
}

}  // namespace cotenant::testing
