#pragma once

#include <deque>
#include <vector>

#include "policy/request.h"
#include "policy/scheduling/estimator.h"
#include "policy/workload.h"

namespace cotenant {

// The mean Request::size of a batch's rows.
double mean_size(const Batch& batch);

// One model's waiting requests on one slice, and the choice of which of them form its next batch.
// Requests queue by rank, shape and deadline. Those that can no longer make it go behind those that
// can, and so do bulk ones, which are too large for the SLO.
class Lane {
 public:
  // What the slice allows the next batch.
  struct Room {
    Time end_by = kNever;             // For work outside the plan.
    Duration longest_block = kNever;  // What the other models can wait for.
    int idle_cores = 0;               // Streams of one core that have nothing else to run.
    bool is_sole_user = false;        // The slice has one stream, and no other model.
  };

  Lane(const ModelSpec& spec, int cap, int usual_rows, int streams, const Estimator& estimator);

  bool empty() const { return waiting_ == 0; }
  void add(Request request);
  void move_all_to(std::vector<Request>& out);

  // The waiting requests that other models made. remove() needs one that waits here.
  std::vector<Request> calls() const;
  void remove(uint64_t id);

  // Sets aside the requests that would be late even if they started now, and drops those that have
  // waited too long or that `late: reject` refuses. `idle` says that the slice has nothing to do.
  void sweep(Time now, bool idle, std::vector<Dropped>& dropped);

  // The earliest deadline that can still be met, or kNever.
  Time urgent_deadline() const;
  int cap() const { return cap_; }
  int waiting() const { return waiting_; }
  int rows() const;
  bool has_late() const { return late_ > 0; }
  bool is_bulk_next() const;
  bool is_one_line() const { return lines_.size() == 1; }

  // From the request's arrival until it is late or expires.
  Duration time_allowed(const Request& request) const;

  // How long all that waits would take to run.
  Duration backlog() const;

  // The rows of the last waiting batch, if the request would join it. Otherwise 0.
  int rows_to_join(const Request& request) const;
  Duration predict(int rows, double size) const { return estimator_->predict(rows, size); }

  // Takes the next batch: some requests, or a piece of one that would take too long.
  void take(Time now, const Room& room, Batch& batch);

  // Of a batch's time, higher levels had the core for `preempted`.
  void note_preemption(Duration preempted, Duration took);

 private:
  // The requests of one rank and shape. Their sizes may differ, as those of texts do.
  struct Line {
    uint32_t rank = 0;
    uint64_t shape = 0;
    double size = 1;  // The mean of its rows.
    std::deque<Request> timely;
    std::deque<Request> late;
    int rows = 0;
  };

  // Requests that follow each other in a line, as one batch.
  struct Span {
    size_t requests = 0;
    int rows = 0;
    double size = 1;
  };

  size_t next_line() const;
  bool is_too_large(const Request& request) const;
  Duration cautious_time(int rows, double size) const;
  int rows_within(Duration time, double size, int most) const;
  int piece_rows(const Request& request, bool is_late, Time now, const Room& room) const;
  void cut_piece(Line& line, Request& request, int rows, Time now, Batch& batch);
  void join_requests(Line& line, Time now, Time end_by, Batch& batch);
  void drop_expired(Line& line, std::deque<Request>& queue, Time now,
                    std::vector<Dropped>& dropped);
  Duration time_for(int rows, double size) const;
  bool is_overbooked(const Line& line, Time now) const;
  Span span_that_fits(const Line& line, size_t first, Time now, Time end_by) const;
  size_t hopeless_heads(const Line& line, Time now, Time end_by) const;
  void apply_timeouts(Time now, std::vector<Dropped>& dropped);
  void give_up(Line& line);
  Request pop(Line& line, std::deque<Request>& queue);
  void prune();

  int cap_;
  int usual_rows_;
  int streams_;
  Duration slo_;
  Late late_policy_;
  Duration max_wait_;
  const Estimator* estimator_;
  std::vector<Line> lines_;
  int waiting_ = 0;
  int late_ = 0;
  double preempted_part_ = 0;  // Of recent batches' time.
  Time next_trial_{0};
  Time next_timeout_ = kNever;  // None that waits times out or is delayed before this.
};

}  // namespace cotenant
