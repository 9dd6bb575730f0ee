#include "faults/world.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "policy/priority_levels.h"

// How time passes in a world, and the rules about requests.
namespace cotenant::testing {
namespace {

using namespace std::chrono_literals;

constexpr Duration kExpiryCheck = 20ms;
constexpr Duration kLongestSlo = 1s;

JobSettings job_settings_of(const World::Setup& setup) {
  JobSettings settings{.governor = setup.governor, .grace = 1s, .tick = 400ms};
  for (int device = 0; device < device_count(setup.devices); ++device) {
    const DeviceSpec& spec = spec_of(setup.devices, device);
    settings.devices.push_back(
        {spec.units, spec.kind == DeviceKind::kCuda ? fmt::format("GPU-{}", device) : ""});
  }
  return settings;
}

}  // namespace

World::World(const Setup& setup, Counts& counts)
    : devices(device_count(setup.devices)),
      setup_(setup),
      counts_(counts),
      random_(setup.seed),
      scheduler_(setup.devices, setup.governor, now_),
      node_({setup.devices, setup.replan_period}, job_settings_of(setup),
            std::bind_front(&World::tell_governor, this)),
      host_(setup.devices, node_, scheduler_, now_, random_, counts) {
  if (setup.has_jobs) crowd_.emplace(setup.seed, job_settings_of(setup), 400ms);
}

void World::require(bool holds, const char* rule) const {
  if (!holds) throw std::logic_error(fmt::format("at {:.6f} s: {}", to_seconds(now_), rule));
}

double World::between(double least, double most) {
  return least * std::pow(most / least, random_.uniform());
}

FakeHost::Source& World::add_source(ModelSpec spec, double fixed_ms, double row_ms, double mib) {
  spec.profile = spec.name;
  FakeHost::Source& source = host_.sources[spec.name] = {spec};
  for (int units = 1; units <= setup_.devices[0].units; units *= 2) {
    for (const int streams : std::set{1, units}) {
      for (const int batch : {1, 2, 8}) {
        source.profile.push_back({.model = spec.name,
                                  .size = {units, streams},
                                  .batch = batch,
                                  .latency_ms = fixed_ms + batch * row_ms * streams / units,
                                  .memory_mib = mib});
      }
    }
  }
  return source;
}

Ticket World::change(model_event::Requested::Kind kind, const std::string& name) {
  model_event::Requested event{.kind = kind};
  if (!name.empty()) event.names = {{name}};
  return host_.request(event);
}

void World::set_rate(const std::string& name, double rate) {
  clients[name].rate = rate;
  clients[name].next_arrival =
      rate > 0 ? now_ + from_seconds(random_.exponential() / rate) : kNever;
}

void World::run_for(Duration length) {
  for (const Time end = now_ + length;;) {
    host_.advance();
    if (now_ >= node_.jobs().next_wake()) step_jobs(job_event::Timer{});
    if (crowd_ && now_ >= crowd_->next_wake()) {
      for (const JobEvent& event : crowd_->advance(now_)) step_jobs(event);
    }
    take_news();
    start_batches();
    take_news();
    Time next =
        std::min({end, host_.next_wake(), node_.jobs().next_wake(),
                  crowd_ ? crowd_->next_wake() : kNever, pending_.empty() ? kNever : next_expiry_});
    for (int device = 0; device < std::ssize(devices); ++device) {
      govern(device);
      next = std::min({next, devices[device].wake, scheduler_.gathering_ends(device)});
    }
    check_jobs();
    if (now_ >= end) return;
    if (!running_.empty()) next = std::min(next, running_.begin()->first);
    for (const auto& [name, client] : clients) next = std::min(next, client.next_arrival);
    now_ = std::max(now_, next);

    while (!running_.empty() && running_.begin()->first <= now_) {
      end_batch(running_.extract(running_.begin()).mapped());
    }
    for (const auto& [name, client] : clients) {
      if (client.next_arrival > now_) continue;
      send(name);
      set_rate(name, client.rate);
    }
    if (now_ >= next_expiry_) expire();
  }
}

void World::stall(Duration length) {
  now_ += length;
  for (Device& device : devices) device.last_awake = now_;
  for (const auto& [name, client] : clients) set_rate(name, client.rate);
}

uint64_t World::send(const std::string& name, Nature nature, Request request) {
  const auto status = host_.statuses.find(name);
  if (status == host_.statuses.end() || status->second.servable == 0) return 0;
  const ServableId servable = status->second.servable;
  const std::map<std::string, int>& queues = host_.servables.at(servable).queues;
  request.model = std::next(queues.begin(), random_.next() % queues.size())->second;
  request.id = ++last_id_;
  request.arrived = now_;
  if (is_erratic && random_.uniform() < 0.3) {
    request.rows = 1 + static_cast<int>(random_.next() % 2 * (random_.next() % 12));
    request.can_split = random_.uniform() < 0.7;
    request.shape = random_.next() % 3;
    request.size = std::array{1.0, 0.1, 5.0}[request.shape];
    if (random_.uniform() < 0.3) request.arrived -= scaled(kSlowestDecoding, random_.uniform());
    if (random_.uniform() < 0.3) request.expires = request.arrived + from_ms(between(0.1, 500));
    if (random_.uniform() < 0.3) request.rank = 1 + random_.next() % 2;
  }
  request.deadline = scheduler_.deadline(request.model, request.arrived);
  const int limit = scheduler_.spec(request.model).max_queue;
  const bool has_room = limit == 0 || waiting_[request.model] < limit;
  require(scheduler_.submit(request, now_).has_value() == has_room,
          "a request is refused when its queue is full, and only then");
  Client& client = clients[name];
  ++client.sent;
  ++host_.arrivals[name];
  host_.use_servable(servable, true);
  pending_.emplace(request.id,
                   Pending{request, &client, servable, host_.version_of(request.model), nature});
  if (has_room) {
    ++waiting_[request.model];
  } else {
    ++counts_["refused"];
    conclude(request.id, Fate::kRefused);
  }
  return request.id;
}

void World::conclude(uint64_t request, Fate fate) {
  const auto ended = pending_.extract(request);
  require(!ended.empty(), "a request has one outcome");
  const Pending& pending = ended.mapped();
  if (fate == Fate::kServed && !pending.request.is_piece && now_ <= pending.request.deadline)
    ++pending.client->on_time;
  if (!is_erratic) outcomes_.emplace(request, Outcome{fate, pending.version, now_});
  host_.use_servable(pending.servable, false);
}

void World::start_batches() {
  for (int device = 0; device < std::ssize(devices) && !pending_.empty(); ++device) {
    for (const int number : scheduler_.slices_of(device)) {
      const Scheduler::SliceState& state = scheduler_.slice(number);
      std::vector<int> top_levels(state.layout.size.streams, kPriorityLevels);
      for (const auto& [end, run] : running_) {
        if (run.serial != state.serial || run.is_set_aside) continue;
        top_levels[run.batch.stream] = std::min(top_levels[run.batch.stream], run.batch.level);
      }
      const auto has_idle_stream = [&] { return std::ranges::max(top_levels) == kPriorityLevels; };
      if (scheduler_.end_gathering(number, now_)) ++counts_["gatherings"];
      for (Batch batch; scheduler_.take(number, now_, batch);) {
        if (top_levels[batch.stream] != kPriorityLevels) {
          require(batch.level < top_levels[batch.stream] && !has_idle_stream() &&
                      can_preempt(spec_of(setup_.devices, device), state.layout.size),
                  "a batch pre-empts only a lower level, on a core, when no stream is idle");
          ++counts_["pre-emptions"];
        }
        top_levels[batch.stream] = batch.level;
        if (batch.cut_from) note_piece(batch);
        check_batch(batch, device, state.layout);
        Nature nature = Nature::kSound;
        for (const Request& request : batch.requests) {
          Pending& pending = pending_.at(request.id);
          require(!std::exchange(pending.is_running, true), "a request runs once at a time");
          require(request.rows == pending.request.rows, "each row of a request runs once");
          nature = std::max(nature, pending.nature);
        }
        waiting_[batch.model] -= static_cast<int>(batch.requests.size());
        host_.use_session(batch.session, true);
        running_.emplace(now_ + time_of(batch, nature),
                         Running{batch, device, state.serial, nature});
      }
      const bool gathers = setup_.has_jobs;
      require(state.dispatcher.waiting() == 0 || state.is_blocked || !has_idle_stream() ||
                  !scheduler_.woken().empty() ||
                  (gathers && state.dispatcher.gathers_until() <=
                                  now_ + setup_.governor.batch_wait.value_or(kLongestSlo / 2)),
              "no stream is idle while a request waits for it, but to fill a batch beside jobs");
    }
  }
}

// From here on the piece is a request of its own.
void World::note_piece(const Batch& batch) {
  Pending& rest = pending_.at(*batch.cut_from);
  const Request& piece = batch.requests.front();
  require(rest.request.can_split && !rest.is_running && batch.requests.size() == 1 &&
              piece.rows >= 1 && piece.rows < rest.request.rows,
          "a piece is a part of a waiting request whose rows are independent");
  rest.request.rows -= piece.rows;
  rest.request.expires = kNever;
  pending_.emplace(piece.id, Pending{piece, rest.client, rest.servable, rest.version, rest.nature});
  host_.use_servable(rest.servable, true);
  ++waiting_[batch.model];
  ++counts_["pieces"];
}

void World::check_batch(const Batch& batch, int device, const SliceLayout& slice) {
  const ModelSpec& model = scheduler_.spec(batch.model);
  const auto lane = std::ranges::find(slice.lanes, batch.model, &LaneLayout::model);
  require(lane != slice.lanes.end() && !batch.requests.empty(),
          "a batch is of one of its slice's models");
  const VersionId version = host_.sessions.at(batch.session).place.version;
  int rows = 0;
  for (const Request& request : batch.requests) {
    rows += request.rows;
    require(pending_.at(request.id).version == version,
            "a request is run by the version that accepted it, and joined with no other's");
    require(request.model == batch.model && request.shape == batch.requests[0].shape,
            "a batch has one model and one shape");
    require(!request.is_retry() || batch.requests.size() == 1, "a request is retried singly");
    require(now_ < request.expires, "a request does not run after its timeout");
    require(now_ - std::max(request.arrived, request.last_cut) < model.max_wait + kSlowestDecoding,
            "a request does not run after max_wait");
    require(model.late == Late::kServe || now_ <= request.deadline,
            "under `late: reject` a request does not start after its deadline");
  }
  require(rows == batch.rows && (rows <= lane->batch || batch.requests.size() == 1),
          "requests are joined only up to the plan's cap");
  for (const auto& [end, run] : running_) {
    if (run.device != device || run.batch.model != batch.model || run.is_set_aside) continue;
    require(!run.batch.requests[0].is_retry() && !batch.requests[0].is_retry(),
            "a retry has its model's worker to itself");
  }
  if (batch.requests[0].is_retry()) ++counts_["retries"];
}

Duration World::time_of(const Batch& batch, Nature nature) {
  if (!host_.workers.contains(batch.worker) || host_.workers.at(batch.worker).is_dead) return 0s;
  if (nature == Nature::kHangs) return kMaxRun;
  if (is_erratic && random_.uniform() < 0.01) {
    return random_.uniform() < 0.5 ? 0s : from_seconds(between(0.1, 5));
  }
  const std::vector<LaneLayout>& lanes = scheduler_.slice(batch.slice).layout.lanes;
  const Curve& curve = *std::ranges::find(lanes, batch.model, &LaneLayout::model)->curve;
  const int profiled = std::min(batch.rows, curve.max_batch());
  const double ms = curve.latency_ms(profiled) * batch.rows / profiled * batch.requests[0].size;
  return from_ms(ms * pending_.at(batch.requests[0].id).client->slowness * between(0.9, 1.1));
}

// As a stream does. Every other hung run is one that its engine cannot stop.
void World::end_batch(const Running& run) {
  const Batch& batch = run.batch;
  if (!host_.workers.contains(batch.worker) || host_.workers.at(batch.worker).is_dead) {
    scheduler_.lose_worker(batch.worker, now_);
    return cut_short(run, false);
  }
  if (run.nature == Nature::kCrashes || (run.nature == Nature::kHangs && random_.next() % 2 == 0)) {
    lose_worker(batch.worker, &run);
  }
  if (run.nature == Nature::kCrashes ||
      (run.nature == Nature::kHangs && batch.requests.size() > 1)) {
    return cut_short(run, true);
  }
  scheduler_.finish(batch, now_, run.nature == Nature::kSound);
  host_.use_session(batch.session, false);
  for (const Request& request : batch.requests) {
    conclude(request.id, run.nature == Nature::kSound ? Fate::kServed : Fate::kFailed);
  }
}

void World::cut_short(const Running& run, bool suspected) {
  const Batch& batch = run.batch;
  for (const Request& request : batch.requests) {
    Pending& pending = pending_.at(request.id);
    pending.is_running = false;
    pending.crashes += suspected ? 1 : 0;
    pending.may_be_blamed |= run.nature == Nature::kHangs;
    require(pending.crashes <= 2, "a request is tried twice at most");
  }
  waiting_[batch.model] += static_cast<int>(batch.requests.size());
  scheduler_.requeue(batch, batch.requests, suspected ? batch.requests.size() : 0, now_);
  host_.use_session(batch.session, false);
  take_news();
}

void World::kill_worker(WorkerId worker) { lose_worker(worker, nullptr); }

void World::lose_worker(WorkerId worker, const Running* culprit) {
  model_event::WorkerLost loss{worker, "died"};
  loss.is_certain = culprit != nullptr && culprit->nature == Nature::kHangs;
  const auto suspect = [&](const Running& run) {
    loss.suspects.push_back(host_.sessions.at(run.batch.session).place.version);
  };
  if (culprit != nullptr) suspect(*culprit);
  std::vector<Running> bystanders;
  std::erase_if(running_, [&](const auto& each) {
    if (each.second.batch.worker == worker) bystanders.push_back(each.second);
    return each.second.batch.worker == worker;
  });
  scheduler_.lose_worker(worker, now_);
  for (const Running& run : bystanders) {
    if (!loss.is_certain) suspect(run);
    // Only another queue's batch, an overdue one or a signal can be beside a retry.
    const Request& first = run.batch.requests[0];
    if (first.is_retry()) {
      pending_.at(first.id).may_be_blamed |=
          culprit == nullptr || run.is_set_aside || devices.size() > 1 ||
          host_.version_of(culprit->batch.model) == host_.version_of(run.batch.model);
    }
    cut_short(run, !loss.is_certain);
  }
  host_.lose_worker(std::move(loss));
}

void World::expire() {
  next_expiry_ = now_ + kExpiryCheck;
  scheduler_.expire(now_);
  take_news();
  if (random_.next() % 8 > 0) return;
  for (const auto& [id, pending] : pending_) {
    if (pending.is_running || pending.crashes > 0) continue;
    require(now_ < pending.request.expires, "a request does not wait past its timeout");
  }
}

void World::take_news() {
  for (const Scheduler::SetAside& aside : scheduler_.set_aside()) {
    for (auto& [end, run] : running_) run.is_set_aside |= run.batch.id == aside.batch;
    ++counts_["batches set aside"];
  }
  scheduler_.set_aside().clear();
  scheduler_.woken().clear();
  if (scheduler_.dropped().empty()) return;
  for (const auto& [request, cause] : std::exchange(scheduler_.dropped(), {})) {
    const ModelSpec& model = scheduler_.spec(request.model);
    const Pending& pending = pending_.at(request.id);
    require(!pending.is_running, "a request that runs is not dropped");
    if (cause == Dropped::Cause::kLate) {
      require(model.late == Late::kReject && model.slo_ms, "only `late: reject` rejects");
      ++counts_["rejected as late"];
    } else if (cause == Dropped::Cause::kExpired) {
      require(now_ - request.arrived >= model.max_wait, "a request expires only at max_wait");
      ++counts_["expired"];
    } else if (cause == Dropped::Cause::kTimedOut) {
      require(now_ >= request.expires, "a request times out only at its timeout");
      ++counts_["timed out"];
    } else {
      require(pending.crashes == 2, "a request fails at its second crash");
      require(pending.nature != Nature::kSound || pending.may_be_blamed,
              "a sound request is not blamed for another's crash");
      ++counts_["failed twice"];
    }
    --waiting_[request.model];
    conclude(request.id, cause == Dropped::Cause::kCrashedTwice ? Fate::kFailed : Fate::kDropped);
  }
  for (const int model : scheduler_.models()) {
    require(scheduler_.waiting(model) == waiting_[model], "no request is lost");
  }
}

double World::attainment_over(Duration length) {
  const std::map<std::string, Client> before = clients;
  run_for(length);
  double least = 1;
  for (const auto& [name, client] : clients) {
    const auto sent = static_cast<double>(client.sent - before.at(name).sent);
    const auto on_time = static_cast<double>(client.on_time - before.at(name).on_time);
    // One may still be under way.
    if (sent > 0) least = std::min(least, (on_time + 1) / sent);
  }
  return least;
}

void World::drain() {
  for (const auto& [name, client] : clients) set_rate(name, 0);
  if (crowd_) crowd_->calm_down();
  for (const Time limit = now_ + 150s;;) {
    run_for(700ms);
    try {
      require(pending_.empty() && running_.empty(), "all work ends");
      require(scheduler_.unhealthy_models() == 0, "every model can serve");
      host_.check_settled();
      break;
    } catch (const std::logic_error&) {
      if (now_ > limit) throw;
    }
  }
  for (int device = 0; device < std::ssize(devices); ++device) {
    for (const int number : scheduler_.slices_of(device)) {
      require(!scheduler_.slice(number).dispatcher.busy(), "a slice with no work is idle");
    }
  }
}

}  // namespace cotenant::testing
