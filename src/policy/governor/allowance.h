#pragma once

#include <vector>

#include "policy/governor/control.h"

namespace cotenant {

// The inner tier of `slo`: sets how long jobs may run in each busy period of a slice.
//
// A request's headroom is the time by which it beat its deadline, less a margin of a quarter of
// what its model can spare. When more requests than the percentile allows have none, the allowance
// is halved at once, and after an outright miss it is cut to an eighth. Otherwise, four times a
// second, it grows by a small part of the worst model's tail headroom, in step with the number of
// requests seen and faster where jobs have been found to do little harm. It grows only while it is
// what stops the jobs, and requests that arrived before the last cut are not counted.
class AllowanceTuner {
 public:
  explicit AllowanceTuner(Time now) : cut_at_(now), reviewed_at_(now) {}

  void on_layout(const DeviceView& view, Time now);
  void restart(Time now);
  void on_new_share(Time now) { cut(0.5, now); }
  void on_batch(const BatchReport& batch);
  void on_outcome(const Request& request, Time answered, Time now);
  void note_spent() { binding_ = true; }

  Duration allowance() const { return allowance_; }
  double slowdown() const;
  bool overloaded(Time now) const { return now < overloaded_until_; }

 private:
  struct Model {
    Duration margin{0};
    double miss_budget = 0;  // Zero for a model that is not watched.
    std::vector<Duration> headrooms;
    int without_headroom = 0;
    double miss_rate = 0;
  };

  double harm() const;
  void watch_for_overload(Model& model, bool missed, Time now);
  void cut(double factor, Time now);
  void probe(Time now);
  void drop_samples(Time now);

  std::vector<Model> models_;  // By the scheduler's index.
  Duration least_spare_{0};
  Duration allowance_{0};
  bool binding_ = false;
  Time cut_at_;
  Time reviewed_at_;
  Time overloaded_until_{0};

  // Moving sums of the time that batches lost, and the time that jobs ran beside them. Until there
  // is evidence, every moment beside jobs counts as lost.
  double lost_ms_ = 1;
  double beside_ms_ = 1;
  bool has_seen_overlap_ = false;
};

}  // namespace cotenant
