#include "policy/planner/dispatch_replay.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <optional>
#include <utility>

#include "policy/scheduling/dispatcher.h"

namespace cotenant::planner {
namespace {

// A flooding request has this many times its cap, so that the dispatcher chooses the pieces.
constexpr int kFloodRowsOverCap = 4;

// A flood has settled on the streams after this many of its batches.
constexpr double kFloodLead = 2;

// A step of the dispatcher costs this, and one more for each model that has requests waiting.
constexpr double kStepWork = 8;
constexpr double kWorkByRequest = 200;

// The curve that the server would have learned on this slice.
Curve learned_curve(const BatchTimes& times) {
  Curve curve;
  const double largest = shape_elements(times.curve().rows().front().shape);
  for (ProfileRow& row : times.curve().rows_of_all_shapes()) {
    row.latency_ms =
        times.mean_ms(row.batch, largest > 0 ? shape_elements(row.shape) / largest : 1);
    curve.add(std::move(row));
  }
  return curve;
}

class DispatchReplay {
 public:
  // With a `flooder`, that lane floods, and no other that may flood has requests. Arrivals end
  // early if they take more work than that many `requests` may.
  DispatchReplay(const std::vector<ReplayLane>& lanes, const SliceType& shape,
                 const ReplayLane* flooder, double requests, Sampler& random)
      : dispatcher_(shape.size.streams, shape.preempts),
        streams_(shape.size.streams),
        random_(random),
        work_left_(kWorkByRequest * requests) {
    std::vector<Tenant> tenants;
    for (const ReplayLane& lane : lanes) {
      const Demand& demand = *lane.demand;
      Source& source = sources_.emplace_back(lane);
      if (flooder != nullptr && demand.may_flood()) source.next = &kNoArrival;
      if (&lane == flooder) flooder_ = static_cast<int>(tenants.size());
      tenants.push_back({.model = static_cast<int>(tenants.size()),
                         .spec = &source.spec,
                         .cap = lane.cap,
                         .rate = demand.rate * lane.share,
                         .estimator = &source.estimator,
                         .mix = *demand.mix});
    }
    dispatcher_.set_tenants(tenants);
  }

  void run() {
    find_next_arrival();
    while (true) {
      const auto ending = std::ranges::min_element(streams_, {}, end_of);
      const Time first_end = end_of(*ending);
      const Time flood_at = flood_from_ > now_ ? flood_from_ : kNever;
      now_ = std::min({first_end, next_arrival_, dispatcher_.gathers_until(), flood_at});
      if (now_ == kNever) return;
      if (now_ == first_end) {
        finish(*ending);
      } else if (now_ == next_arrival_) {
        arrive();
      } else {
        dispatcher_.end_gathering(now_);
      }
      if (flooder_ && (now_ >= flood_from_ || unanswered_ > 0)) flood();
      while (start_batch()) continue;
      work_left_ -= kStepWork + std::min<double>(std::ssize(sources_), dispatcher_.waiting());
      if (work_left_ < 0) next_arrival_ = flood_from_ = kNever, flooder_.reset();
    }
  }

  // A lane that the run did not reach still takes the time of its request.
  void record(bool has_slo) const {
    for (const Source& source : sources_) {
      const ReplayLane& lane = source.lane;
      if (lane.demand->has_slo != has_slo) continue;
      if (source.latencies_ms.empty()) lane.record(lane.costs->request_ms(), 1);
      for (const double ms : source.latencies_ms) lane.record(ms, source.latencies_ms.size());
    }
  }

 private:
  struct Source {
    explicit Source(const ReplayLane& of)
        : lane(of),
          spec{.slo_ms = of.demand->has_slo ? std::optional(of.demand->slo_ms) : std::nullopt},
          estimator(learned_curve(of.costs->times())),
          sigma(of.costs->times().log_sigma()),
          next(of.arrivals.data()) {
      for (const RequestKind& kind : *of.demand->mix) {
        shares_so_far.push_back(kind.share + (shares_so_far.empty() ? 0 : shares_so_far.back()));
      }
    }

    const ReplayLane& lane;
    ModelSpec spec;
    Estimator estimator;
    double sigma;
    const double* next;  // Its next arrival.
    std::vector<double> shares_so_far;
    std::vector<double> latencies_ms;
  };

  struct Run {
    Batch batch;
    Time end;
  };
  using Stream = std::vector<Run>;  // Each pre-empts the one before it.

  static Time end_of(const Stream& stream) { return stream.empty() ? kNever : stream.back().end; }

  // A flood matters only around the requests that it can delay, and so it rests between them.
  void find_next_arrival() {
    arriving_ = static_cast<int>(
        std::ranges::min_element(sources_, {}, [](const Source& s) { return *s.next; }) -
        sources_.begin());
    next_arrival_ = from_ms(*sources_[arriving_].next);
    if (!flooder_ || next_arrival_ == kNever) {
      flood_from_ = kNever;
      return;
    }
    const double batch_ms = flood_ms_ > 0 ? flood_ms_ : sources_[*flooder_].lane.flood_ms;
    flood_from_ = next_arrival_ - from_ms(batch_ms * (kFloodLead + random_.uniform()));
  }

  void submit(int index, int rows_at_least) {
    Source& source = sources_[index];
    const RequestMix& mix = *source.lane.demand->mix;
    const size_t drawn = std::ranges::lower_bound(source.shares_so_far, random_.uniform()) -
                         source.shares_so_far.begin();
    const RequestKind& kind = mix[std::min(drawn, mix.size() - 1)];
    const Request request{.id = rows_left_.size(),
                          .model = index,
                          .rows = std::max(kind.rows, rows_at_least),
                          .arrived = now_,
                          .deadline = source.spec.slo_ms ? now_ + slo_of(source.spec) : kNever,
                          .shape = kind.shape,
                          .size = kind.size,
                          .can_split = source.lane.costs->can_batch()};
    rows_left_.push_back(request.rows);
    dispatcher_.add(index, request, {.may_wait = true}, now_);
  }

  void arrive() {
    submit(arriving_, 1);
    if (sources_[arriving_].spec.slo_ms) ++unanswered_;
    ++sources_[arriving_].next;
    find_next_arrival();
  }

  void flood() {
    const ReplayLane& lane = sources_[*flooder_].lane;
    const int rows = lane.costs->can_batch() ? kFloodRowsOverCap * lane.cap : 1;
    for (; flooding_ <= std::ssize(streams_); ++flooding_) submit(*flooder_, rows);
  }

  bool start_batch() {
    Batch batch = std::move(spare_);
    batch.id = ++batches_;
    if (!dispatcher_.take(Dispatcher::kAnyStream, now_, batch, dropped_)) {
      spare_ = std::move(batch);
      return false;
    }
    spare_ = {};
    const Source& source = sources_[batch.model];
    double ms = source.lane.costs->times().mean_ms(batch.rows, mean_size(batch));
    if (batch.model == flooder_) flood_ms_ = std::max(flood_ms_, ms);
    if (source.sigma > 0) ms *= std::exp(source.sigma * (random_.normal() - source.sigma / 2));
    Stream& stream = streams_[batch.stream];
    for (Run& preempted : stream) preempted.end += from_ms(ms);
    stream.push_back({std::move(batch), now_ + from_ms(ms)});
    return true;
  }

  void finish(Stream& stream) {
    Batch& batch = stream.back().batch;
    dispatcher_.finish(batch.id, now_);
    Source& source = sources_[batch.model];
    for (const Request& request : batch.requests) {
      auto& rows_left = rows_left_[batch.cut_from.value_or(request.id)];
      rows_left -= request.rows;
      if (rows_left > 0) continue;
      source.latencies_ms.push_back(to_ms(now_ - request.arrived));
      if (source.spec.slo_ms) --unanswered_;
      if (batch.model == flooder_) --flooding_;
    }
    spare_ = std::move(batch);
    stream.pop_back();
  }

  std::deque<Source> sources_;  // The dispatcher points into them.
  Dispatcher dispatcher_;
  std::vector<Stream> streams_;
  Sampler& random_;
  double work_left_;

  std::optional<int> flooder_;
  double flood_ms_ = 0;  // The longest of its batches so far.
  int flooding_ = 0;     // Its requests that are not yet answered.

  Time now_{-1};
  Time next_arrival_ = kNever;
  int arriving_ = 0;  // Whose that is.
  Time flood_from_ = kNever;
  int unanswered_ = 0;          // Requests with an SLO.
  std::vector<int> rows_left_;  // By request.
  uint64_t batches_ = 0;
  Batch spare_;                   // Keeps its memory for the next batch.
  std::vector<Dropped> dropped_;  // Stays empty, since late requests are served.
};

}  // namespace

void serve_as_the_server(const std::vector<ReplayLane>& lanes, const SliceType& shape, int requests,
                         Sampler& random) {
  // A trace's bursts may come at its very end.
  const bool has_trace = std::ranges::any_of(
      lanes, [](const ReplayLane& lane) { return lane.demand->trace != nullptr; });
  double arrivals = 0;
  for (const ReplayLane& lane : lanes) arrivals += static_cast<double>(lane.arrivals.size());
  const double allowed = requests + (has_trace ? arrivals : 0);
  DispatchReplay stated(lanes, shape, nullptr, allowed, random);
  stated.run();
  stated.record(false);
  const ReplayLane& worst = *std::ranges::max_element(lanes, {}, [](const ReplayLane& lane) {
    return std::pair(lane.flood_ms, lane.costs->latency_ms(1));
  });
  if (worst.flood_ms == 0) return stated.record(true);
  DispatchReplay flooded(lanes, shape, &worst, allowed, random);
  flooded.run();
  flooded.record(true);
}

}  // namespace cotenant::planner
