#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "policy/scheduling/batch_timer.h"
#include "policy/scheduling/lane.h"
#include "policy/scheduling/stream_table.h"
#include "policy/scheduling/tenants.h"

namespace cotenant {

// Decides which model runs next on one slice, and on which stream.
//
// Models take turns in deadline order while each keeps within its planned share of the slice's
// time, give or take a burst. One that has drawn more goes behind the others, with batches short
// enough not to block them, so its overload stays its own. Models without an SLO come last.
//
// Where the slice `preempts`, a batch may also start on a stream that runs one of a lower level.
// Where it `can_stage`, a batch with large inputs may start shortly before its stream is free.
class Dispatcher {
 public:
  static constexpr int kAnyStream = -1;

  // Whether a request may wait for others to share its batch.
  struct Patience {
    bool may_wait = false;
    bool for_jobs = false;            // They can use the time, so it waits even at an idle stream.
    std::optional<Duration> longest;  // As GovernorSettings::batch_wait.
  };

  struct Staging {
    int stream;
    Time begins;
    Duration lead;
  };

  Dispatcher(int streams, bool preempts, bool can_stage = false)
      : streams_(streams), preempts_(preempts), can_stage_(can_stage) {}

  // Nothing may be waiting. Batches run on, and a model that stays keeps its account. Lanes are
  // numbered as the tenants are, whose estimators must last until the next call.
  void set_tenants(const std::vector<Tenant>& tenants);

  void add(int lane, const Request& request, const Patience& patience, Time now);
  void move_all_to(int lane, std::vector<Request>& out);
  std::vector<Request> calls(int lane) const { return accounts_[lane].lane.calls(); }
  void remove(int lane, uint64_t request);

  // While the lane's instance for a stream is held, that stream takes none of its batches. New
  // tenants have none held.
  void set_held(int lane, int stream, bool is_held);
  void release_all();

  // Starts a batch, whose `id` is set, if one is due on that stream. Either way it may drop
  // requests. A stream is pre-empted only if none is idle.
  bool take(int stream, Time now, Batch& batch, std::vector<Dropped>& dropped);

  // Returns for how long the batch was pre-empted.
  Duration finish(uint64_t batch, Time now);

  // Puts a batch that finish() took off its stream back there, for what is left of it.
  void resume(const StreamTable::Running& batch);

  void expire(Time now, std::vector<Dropped>& dropped);

  const StreamTable& streams() const { return streams_; }

  // Whether an idle stream would take a batch; and, with none idle, the stream that would.
  bool has_work_for_idle_stream() const { return waiting_ > waiting_for_jobs_; }
  bool has_work_for(int idle_stream) const;
  std::optional<int> stream_to_preempt(Time now) const;

  // Whether batches here may be staged; and, with no stream idle, where and when the next one is.
  bool stages() const { return stages_; }
  std::optional<Staging> next_staging(Time now) const;

  // Whether waking one more stream would cost more than it saves: what waits is brief, and a stream
  // is about to come for it, because it `is_called` or because its batch is ending.
  bool can_spare_a_stream(bool is_called, Time now) const;

  // When the first wait for a fuller batch ends, or kNever. end_gathering() ends those that are up.
  Time gathers_until() const { return gathers_until_; }
  void end_gathering(Time now);

  bool busy() const { return has_work_for_idle_stream() || !streams_.running().empty(); }
  int waiting() const { return waiting_; }
  int ready() const { return waiting_ - waiting_for_jobs_; }  // For an idle stream.
  int level_of(int lane) const { return accounts_[lane].terms.ordinary.level; }

  // Whether the batch just taken, and each model's next one, has room to spare, is short against
  // the tightest SLO, and could wait half of that longer. Lost time then only makes batches larger,
  // and leaves no backlog. It never holds for unbatched service.
  bool keeps_up(const Batch& taken, Time now) const;

  // When a request added now would be done, if all here that it cannot pre-empt went first.
  Time finish_estimate(int lane, const Request& request, Time now) const;

  // The last moment at which all the work here could start afresh and meet every deadline. It is
  // the beginning of time if some is late already, or has no SLO to measure harm by.
  Time last_safe_moment() const;

 private:
  using Running = StreamTable::Running;

  struct Account {
    int model;
    Lane lane;
    Duration slo;  // kNever without one.
    Duration burst;
    double share;
    TenantTerms terms;
    Time paid_until{0};  // When its share will have paid for the time that it has used.
    BatchTimer timer;
    bool waits_for_jobs = false;
    bool has_max_run = false;
    size_t row_bytes = 0;   // Of its latest request, if its batches may be staged.
    std::vector<int> held;  // The streams whose instances are.

    bool is_held_on(int stream) const { return std::ranges::count(held, stream) > 0; }
    const TenantTerms::Turn& next_turn() const {
      return lane.is_bulk_next() ? terms.bulk : terms.ordinary;
    }
  };

  void sweep(Time now, bool idle, std::vector<Dropped>& dropped);
  void review_timers();
  bool overdrawn(const Account& account, Time now) const;
  bool may_preempt(const Account& account, const Running& victim, Time now) const;
  static double discount(const Account& account, int rows);
  std::optional<int> choose(int stream, const Running* victim, Time now) const;
  Lane::Room room_for(const Account& chosen, Time now) const;
  void forgive_common_debt(const Account& chosen, Time now);

  // staging.cpp
  void note_for_staging(Account& account, const Request& request, Time now);
  static Duration lead_of(const Account& account);

  StreamTable streams_;
  bool preempts_;
  bool can_stage_;
  bool stages_ = false;
  Time stages_from_ = Time::min();
  std::vector<Account> accounts_;
  int waiting_ = 0;
  int waiting_for_jobs_ = 0;
  int held_ = 0;
  Time gathers_until_ = kNever;
};

}  // namespace cotenant
