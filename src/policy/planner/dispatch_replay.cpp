#include "policy/planner/dispatch_replay.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "policy/scheduling/dispatcher.h"

namespace cotenant::planner {
namespace {

// A flooding request has this many times its cap, so that the dispatcher chooses the pieces.
constexpr int kFloodRowsOverCap = 4;

// A flood has settled on the streams after this many of its batches.
constexpr double kFloodLead = 2;

// The curve that the server would have learned on this slice.
Curve learned_curve(const BatchTimes& times) {
  Curve curve;
  for (ProfileRow& row : times.curve().rows_of_all_shapes()) {
    row.latency_ms = times.adjusted_ms(row.latency_ms);
    curve.add(std::move(row));
  }
  return curve;
}

class DispatchReplay {
 public:
  // With `floods`, the lanes that can flood do so in place of their arrivals, and only lanes with
  // an SLO are recorded. Otherwise those with an SLO are recorded only if `records_slos`.
  DispatchReplay(const std::vector<ReplayLane>& lanes, const SliceType& shape, bool floods,
                 bool records_slos, Sampler& random)
      : dispatcher_(shape.size.streams, shape.preempts),
        streams_(shape.size.streams),
        random_(random) {
    std::vector<Tenant> tenants;
    for (const ReplayLane& lane : lanes) {
      const Demand& demand = *lane.demand;
      Source& source = sources_.emplace_back(lane, floods && lane.flood_ms > 0,
                                             demand.has_slo ? records_slos : !floods);
      tenants.push_back({.model = static_cast<int>(tenants.size()),
                         .spec = &source.spec,
                         .cap = lane.cap,
                         .rate = demand.rate * lane.share,
                         .estimator = &source.estimator,
                         .mix = *demand.mix});
      if (source.floods) flood_ms_ = std::max(flood_ms_, lane.flood_ms);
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
      if (now_ >= flood_from_ || (flood_ms_ > 0 && unanswered_ > 0)) flood();
      while (start_batch()) continue;
    }
  }

 private:
  struct Source {
    Source(const ReplayLane& of, bool is_flood, bool recorded)
        : lane(of),
          spec{.slo_ms = of.demand->has_slo ? std::optional(of.demand->slo_ms) : std::nullopt},
          estimator(learned_curve(of.costs->times())),
          sigma(of.costs->times().log_sigma()),
          floods(is_flood),
          is_recorded(recorded),
          next(is_flood ? &kNoArrival : of.arrivals.data()) {
      for (const RequestKind& kind : *of.demand->mix) {
        shares_so_far.push_back(kind.share + (shares_so_far.empty() ? 0 : shares_so_far.back()));
      }
    }

    const ReplayLane& lane;
    ModelSpec spec;
    Estimator estimator;
    double sigma;
    bool floods;
    bool is_recorded;
    const double* next;  // Its next arrival.
    std::vector<double> shares_so_far;
    int flooding = 0;  // Requests of its flood that are not yet answered.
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
    flood_from_ = flood_ms_ == 0 || next_arrival_ == kNever
                      ? kNever
                      : next_arrival_ - from_ms(flood_ms_ * (kFloodLead + random_.uniform()));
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
    for (int index = 0; index < std::ssize(sources_); ++index) {
      Source& source = sources_[index];
      const int rows = source.lane.costs->can_batch() ? kFloodRowsOverCap * source.lane.cap : 1;
      for (; source.floods && source.flooding <= std::ssize(streams_); ++source.flooding) {
        submit(index, rows);
      }
    }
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
    double ms = source.lane.costs->times().mean_ms(batch.rows, batch.requests.front().size);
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
      if ((rows_left_[batch.cut_from.value_or(request.id)] -= request.rows) > 0) continue;
      if (source.is_recorded) source.lane.record(to_ms(now_ - request.arrived));
      if (source.spec.slo_ms) --unanswered_;
      if (source.floods) --source.flooding;
    }
    spare_ = std::move(batch);
    stream.pop_back();
  }

  std::deque<Source> sources_;  // The dispatcher points into them.
  Dispatcher dispatcher_;
  std::vector<Stream> streams_;
  Sampler& random_;
  double flood_ms_ = 0;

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

void serve_as_the_server(const std::vector<ReplayLane>& lanes, const SliceType& shape,
                         Sampler& random) {
  const bool floods =
      std::ranges::any_of(lanes, [](const ReplayLane& lane) { return lane.flood_ms > 0; });
  DispatchReplay(lanes, shape, false, !floods, random).run();
  if (floods) DispatchReplay(lanes, shape, true, true, random).run();
}

}  // namespace cotenant::planner
