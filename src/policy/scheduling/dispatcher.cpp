#include "policy/scheduling/dispatcher.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "policy/priority_levels.h"
#include "util/error.h"

namespace cotenant {

void Dispatcher::set_tenants(const std::vector<Tenant>& tenants) {
  check(waiting_ == 0, "requests leave a slice before its models change");
  const std::vector<Account> before = std::exchange(accounts_, {});
  held_ = 0;
  std::map<int, const Account*> earlier;
  for (const Account& account : before) earlier[account.model] = &account;
  for (Running& running : streams_.running()) {
    if (running.lane < 0) continue;
    const auto tenant = std::ranges::find(tenants, before[running.lane].model, &Tenant::model);
    running.lane = tenant == tenants.end() ? -1 : static_cast<int>(tenant - tenants.begin());
  }
  const std::vector<TenantTerms> terms = terms_of(tenants, streams_.size(), preempts_);
  for (size_t i = 0; i < tenants.size(); ++i) {
    const Tenant& tenant = tenants[i];
    // A burst is all that the slice could serve of this model within its SLO.
    const double burst_ms =
        tenant.spec->slo_ms.value_or(0) + to_ms(tenant.estimator->predict(tenant.cap, 1));
    accounts_.push_back({.model = tenant.model,
                         .lane = Lane(*tenant.spec, tenant.cap, terms[i].usual_rows,
                                      streams_.size(), *tenant.estimator),
                         .slo = slo_of(*tenant.spec),
                         .burst = from_ms(burst_ms / terms[i].share),
                         .share = terms[i].share * streams_.size(),
                         .terms = terms[i],
                         .has_max_run = tenant.spec->max_run.has_value()});
    if (const Account* kept = earlier[tenant.model]) {
      accounts_.back().paid_until = kept->paid_until;
      accounts_.back().timer = kept->timer;
    }
  }
}

// A wait is worth it only if something else can use the time: jobs, or a batch that the request
// would pre-empt.
void Dispatcher::add(int lane, const Request& request, const Patience& patience, Time now) {
  Account& account = accounts_[lane];
  const bool is_first = account.lane.empty();
  account.lane.add(request);
  ++waiting_;
  account.timer.note_arrival(request);
  note_for_staging(account, request, now);
  if (account.timer.is_waiting()) {
    account.timer.include(account.lane, request, now);
    if (!patience.may_wait) account.timer.cancel();
    return review_timers();
  }
  if (!is_first || !patience.may_wait) return;
  const auto is_below = [&](const Running& running) {
    return running.level > account.terms.ordinary.level;
  };
  const bool for_jobs = patience.for_jobs && (patience.longest || account.terms.may_gather);
  if (for_jobs) {
    account.timer.begin(account.lane, request, patience.longest, now);
  } else if (preempts_ && streams_.idle_count() == 0 &&
             std::ranges::any_of(streams_.running(), is_below)) {
    account.timer.begin(account.lane, request, std::nullopt, now);
  }
  account.waits_for_jobs = for_jobs;
  if (account.timer.is_waiting()) review_timers();
}

void Dispatcher::review_timers() {
  gathers_until_ = kNever;
  waiting_for_jobs_ = 0;
  for (Account& account : accounts_) {
    if (!account.timer.is_waiting()) continue;
    if (account.lane.empty()) account.timer.cancel();
    gathers_until_ = std::min(gathers_until_, account.timer.until());
    if (account.waits_for_jobs) waiting_for_jobs_ += account.lane.waiting();
  }
}

void Dispatcher::end_gathering(Time now) {
  for (Account& account : accounts_) {
    if (now >= account.timer.until()) account.timer.time_out(now);
  }
  review_timers();
}

void Dispatcher::move_all_to(int lane, std::vector<Request>& out) {
  waiting_ -= accounts_[lane].lane.waiting();
  accounts_[lane].lane.move_all_to(out);
  if (gathers_until_ != kNever) review_timers();
}

void Dispatcher::remove(int lane, uint64_t request) {
  accounts_[lane].lane.remove(request);
  --waiting_;
  review_timers();
}

void Dispatcher::set_held(int lane, int stream, bool is_held) {
  std::vector<int>& held = accounts_[lane].held;
  held_ -= static_cast<int>(std::erase(held, stream));
  if (!is_held) return;
  held.push_back(stream);
  ++held_;
}

void Dispatcher::release_all() {
  for (Account& account : accounts_) account.held.clear();
  held_ = 0;
}

bool Dispatcher::has_work_for(int idle_stream) const {
  if (held_ == 0) return has_work_for_idle_stream();
  return std::ranges::any_of(accounts_, [&](const Account& account) {
    return !account.lane.empty() && !account.is_held_on(idle_stream) &&
           !(account.timer.is_waiting() && account.waits_for_jobs);
  });
}

void Dispatcher::sweep(Time now, bool idle, std::vector<Dropped>& dropped) {
  const size_t before = dropped.size();
  for (Account& account : accounts_) {
    if (!account.lane.empty()) account.lane.sweep(now, idle, dropped);
  }
  waiting_ -= static_cast<int>(dropped.size() - before);
  if (dropped.size() > before) review_timers();
}

void Dispatcher::expire(Time now, std::vector<Dropped>& dropped) {
  if (waiting_ > 0) sweep(now, false, dropped);
}

// What waits counts as drawn already. Otherwise a flood with a loose SLO would age until its
// deadlines were always the earliest, long before it had used its burst.
bool Dispatcher::overdrawn(const Account& account, Time now) const {
  const Duration used = std::max(account.paid_until - now, Duration::zero());
  return used + scaled(account.lane.backlog(), 1 / account.share) > account.burst;
}

// A model beyond its share pre-empts only where no deadline is at stake. One with a backlog still
// gets that share, or lower levels that are never idle would keep it from ever catching up.
bool Dispatcher::may_preempt(const Account& account, const Running& victim, Time now) const {
  if (account.timer.is_waiting() || account.next_turn().level >= victim.level) return false;
  if (victim.deadline == kNever || victim.is_bulk) return true;
  if (account.paid_until <= now || !overdrawn(account, now)) return true;
  const auto has_timely = [&](const Account& other) {
    return &other != &account && other.lane.urgent_deadline() != kNever;
  };
  return victim.lane >= 0 && std::ranges::none_of(accounts_, has_timely) &&
         victim.deadline - victim.expected_end() > accounts_[victim.lane].slo / 2;
}

// The lane that goes next on a stream that is idle, or else in the place of `victim`. A model
// without an SLO has deadlines only from its callers.
std::optional<int> Dispatcher::choose(int stream, const Running* victim, Time now) const {
  enum Rank { kTimely, kLate, kOverdrawn, kNoSlo, kGathering, kNotNow };
  const auto order = [&](const Account& account) -> std::pair<Rank, Time> {
    if (victim != nullptr && !may_preempt(account, *victim, now)) return {kNotNow, kNever};
    if (account.timer.is_waiting()) {
      return {account.waits_for_jobs ? kNotNow : kGathering, account.timer.until()};
    }
    if (accounts_.size() == 1) return {kNoSlo, account.paid_until};
    const Time deadline = account.lane.urgent_deadline();
    if (account.slo == kNever && deadline == kNever) return {kNoSlo, account.paid_until};
    if (overdrawn(account, now)) return {kOverdrawn, account.paid_until - account.burst};
    return deadline == kNever ? std::pair(kLate, account.paid_until) : std::pair(kTimely, deadline);
  };
  std::optional<int> chosen;
  std::pair<Rank, Time> first{kNotNow, Time::min()};
  for (int lane = 0; lane < std::ssize(accounts_); ++lane) {
    const Account& account = accounts_[lane];
    if (account.lane.empty() || account.is_held_on(stream)) continue;
    // With many models, most are ruled out by this, before their backlog is added up.
    if (first.first == kTimely && account.lane.urgent_deadline() >= first.second) continue;
    const std::pair<Rank, Time> own = order(account);
    if (own < first) first = own, chosen = lane;
  }
  return chosen;
}

std::optional<int> Dispatcher::stream_to_preempt(Time now) const {
  if (!preempts_ || waiting_ == 0) return std::nullopt;
  const Running* victim = streams_.easiest_to_preempt();
  if (victim == nullptr || !choose(victim->stream, victim, now)) return std::nullopt;
  return victim->stream;
}

bool Dispatcher::can_spare_a_stream(bool is_called, Time now) const {
  constexpr Duration kBrief = std::chrono::microseconds(150);
  const auto is_ending = [&](const Running& batch) {
    return batch.expected <= kBrief && now <= batch.expected_end() + kBrief;
  };
  if (!is_called && std::ranges::none_of(streams_.running(), is_ending)) return false;
  Duration backlog{0};
  for (const Account& account : accounts_) {
    if (!account.lane.empty()) backlog += account.lane.backlog();
  }
  return backlog <= kBrief;
}

Lane::Room Dispatcher::room_for(const Account& chosen, Time now) const {
  Lane::Room room{.longest_block = chosen.next_turn().longest_block,
                  .idle_cores = preempts_ && waiting_ == 1 ? streams_.idle_count() : 0,
                  .is_sole_user = accounts_.size() == 1 && streams_.size() == 1};
  if (room.longest_block == kNever) return room;
  // Work within the plan runs at the plan's batch sizes, which allow for the neighbours.
  const bool is_bulk = chosen.slo == kNever || chosen.lane.is_bulk_next();
  if (!is_bulk && !overdrawn(chosen, now) && chosen.lane.urgent_deadline() != kNever) return room;
  // Under a flood every request of the others waits for such a batch, not just one now and then.
  const bool flooded = is_bulk || chosen.lane.backlog() > 2 * chosen.slo;
  room.end_by = now + room.longest_block / (flooded ? 2 : 1);
  return room;
}

// Time that nobody else wanted is not held against a model: once the least indebted of those that
// wait is far behind, all debts shrink alike.
void Dispatcher::forgive_common_debt(const Account& chosen, Time now) {
  const Duration excess = chosen.paid_until - now - 2 * chosen.burst;
  if (excess <= Duration::zero()) return;
  for (Account& account : accounts_) {
    const Time floor = now + 2 * account.burst;
    if (account.paid_until > floor)
      account.paid_until = std::max(floor, account.paid_until - excess);
  }
}

// A slice with time to spare runs small batches, which cost more a row. That is no fault of the
// model's, so it pays what the rows would have cost in its planned batches.
double Dispatcher::discount(const Account& account, int rows) {
  if (rows >= account.terms.planned_rows) return 1;
  const auto per_row = [&](int count) { return to_ms(account.lane.predict(count, 1)) / count; };
  return per_row(rows) > 0 ? per_row(account.terms.planned_rows) / per_row(rows) : 1;
}

bool Dispatcher::take(int stream, Time now, Batch& batch, std::vector<Dropped>& dropped) {
  if (!has_work_for_idle_stream()) return false;
  const Running* victim = nullptr;
  Duration lead{0};
  if (streams_.idle_count() > 0) {
    for (int each = 0; stream == kAnyStream && each < streams_.size(); ++each) {
      if (streams_.is_idle(each) && has_work_for(each)) stream = each;
    }
    if (stream == kAnyStream || !streams_.is_idle(stream)) return false;
  } else if (const std::optional<Staging> staging = next_staging(now)) {
    if (now < staging->begins || (stream != kAnyStream && stream != staging->stream)) return false;
    stream = staging->stream;
    lead = staging->lead;
  } else {
    if (!preempts_) return false;
    victim = stream == kAnyStream ? streams_.easiest_to_preempt() : &streams_.on_top(stream);
    if (victim == nullptr || victim->level == 0) return false;
    stream = victim->stream;
  }
  sweep(now, waiting_ == 1 && streams_.running().empty(), dropped);
  const std::optional<int> lane = choose(stream, victim, now);
  if (!lane) return false;

  Account& account = accounts_[*lane];
  forgive_common_debt(account, now);
  batch.model = account.model;
  batch.stream = stream;
  batch.level = account.next_turn().level;
  account.lane.take(now, room_for(account, now), batch);
  if (!batch.cut_from) waiting_ -= static_cast<int>(batch.requests.size());
  if (account.timer.is_waiting()) {
    account.timer.cancel();
    review_timers();
  }
  account.paid_until = std::max(account.paid_until, now) +
                       scaled(batch.expected, discount(account, batch.rows) / account.share);
  const Time deadline = std::ranges::min(batch.requests, {}, &Request::deadline).deadline;
  streams_.start({batch.id, *lane, stream, batch.level, batch.expected, now, deadline,
                  batch.requests.front().is_bulk, Duration::zero(), lead});
  return true;
}

Duration Dispatcher::finish(uint64_t batch, Time now) {
  const Running ended = streams_.finish(batch, now);
  if (ended.lane >= 0) {
    Account& account = accounts_[ended.lane];
    account.paid_until += scaled(now - ended.expected_end(), 1 / account.share);
    if (ended.level > 0 && !ended.is_bulk)
      account.lane.note_preemption(ended.preempted, now - ended.started);
  }
  return ended.preempted;
}

void Dispatcher::resume(const Running& batch) {
  if (batch.lane >= 0) {
    Account& account = accounts_[batch.lane];
    account.paid_until =
        std::max(account.paid_until, batch.started) + scaled(batch.expected, 1 / account.share);
  }
  streams_.start(batch);
}

bool Dispatcher::keeps_up(const Batch& taken, Time now) const {
  Duration tightest_slo = kNever;
  Duration longest_batch = taken.expected;
  for (const Account& account : accounts_) {
    const Lane& lane = account.lane;
    const int rows = lane.waiting() + (account.model == taken.model ? taken.rows : 0);
    if (rows >= lane.cap()) return false;
    tightest_slo = std::min(tightest_slo, account.slo);
    longest_batch = std::max(longest_batch, lane.predict(1, 1));
  }
  return longest_batch < tightest_slo / 4 && last_safe_moment() > now + tightest_slo / 2;
}

Time Dispatcher::finish_estimate(int lane, const Request& request, Time now) const {
  const int level = accounts_[lane].terms.ordinary.level;
  Duration ahead{0};
  for (const Running& running : streams_.running()) {
    if (running.level <= level) ahead += std::max(running.expected_end() - now, Duration(0));
  }
  const Lane& own = accounts_[lane].lane;
  int joined = 0;
  for (const Account& account : accounts_) {
    if (account.lane.empty() || account.next_turn().level > level) continue;
    ahead += account.lane.backlog();
    if (&account.lane == &own) joined = own.rows_to_join(request);
  }
  // The batch that the request joins is its own, and not ahead of it.
  if (joined > 0) ahead -= own.predict(joined, request.size);
  return now + ahead / streams_.size() + own.predict(joined + request.rows, request.size);
}

// A level waits for its own work and for that of higher levels. By Graham's bound, streams finish
// that within the longest batch and their even part of the rest.
Time Dispatcher::last_safe_moment() const {
  struct Level {
    Time deadline = kNever;
    Duration work{0};
    Duration longest{0};
  };
  std::array<Level, kPriorityLevels> levels;
  const auto add = [&](int level, Time deadline, Duration work, Duration batch) {
    Level& sum = levels[level];
    sum = {std::min(sum.deadline, deadline), sum.work + work, std::max(sum.longest, batch)};
  };
  for (const Running& running : streams_.running()) {
    if (running.deadline == kNever) return Time::min() / 2;
    add(running.level, running.deadline, running.expected, running.expected);
  }
  for (const Account& account : accounts_) {
    const Lane& lane = account.lane;
    if (lane.empty()) continue;
    if (account.slo == kNever || lane.has_late()) return Time::min() / 2;
    const Duration backlog = lane.backlog();
    add(account.next_turn().level, lane.urgent_deadline(), backlog,
        std::min(backlog, lane.predict(lane.cap(), 1)));
  }
  Time safe_until = kNever;
  Duration work{0};
  for (const Level& level : levels) {
    work += level.work;
    if (level.deadline == kNever) continue;
    const Duration needed = level.longest + (work - level.longest) / streams_.size();
    safe_until = std::min(safe_until, level.deadline - needed);
  }
  return safe_until;
}

}  // namespace cotenant
