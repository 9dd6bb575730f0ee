#pragma once

#include <vector>

#include "model/model.h"

namespace cotenant {

// One model running batches, over and over, at one slot.
struct TimedStream {
  const Model* model;
  std::shared_ptr<Session> session;
  StreamSlot slot;
  std::vector<std::vector<Tensor>> batches;  // It takes them in turn.
  bool is_neighbour = false;                 // It only keeps its slot busy, and is not timed.
};

// The runs of one batch.
struct Timing {
  std::vector<double> runs_ms;
  std::vector<double> cpu_ms;     // The processor time of the stream's thread in each process.
  std::vector<double> launch_ms;  // On a GPU, the part of a run that goes to launching.
  size_t bytes = 0;               // Of its inputs and outputs.

  void add(const Timing& other);
};

// A session that is not warm yet, and whose runs report their times.
std::shared_ptr<Session> open_for_timing(const Model& model, Executor& executor,
                                         const StreamSlot& slot);

// Runs the streams side by side, each on a thread of its own, and each batch at least once.
void warm_streams(const std::vector<TimedStream>& streams, Duration least_time = Duration::zero());

// The same, until every batch has been timed at least `least_runs` times and each stream for
// `least_time`. As in serving, some runs follow a gap and some follow other work, which empties the
// caches. The result is by stream, and then by batch.
std::vector<std::vector<Timing>> time_streams(const std::vector<TimedStream>& streams,
                                              int least_runs, Duration least_time);

double mean_of(const std::vector<double>& values);

// The mean of the middle half.
double typical_of(std::vector<double> values);

// What a few runs of each of several batches say together about how times scatter.
struct Scatter {
  explicit Scatter(const std::vector<Timing>& timings);

  // A batch's mean time over its typical time. Pooling it keeps the mean over all runs, where a
  // batch's own mean would depend on whether one of its few runs was held up.
  double mean_over_typical = 1;
  double spread = 0;  // As ProfileRow::spread, for log-normal times.
};

// The processor time that the front process takes to receive, decode and answer the requests of one
// batch. Zero unless that time comes out of the device's cores.
double front_process_ms(const Model& model, const DeviceConfig& device, int rows, size_t bytes);

// Tells whether other programs used a device since it was made. On a GPU it tells only whether
// anything at all has run lately.
class IdleCheck {
 public:
  // The time of `workers` counts as this program's own.
  IdleCheck(const DeviceConfig& device, const TrialWorkers& workers);
  bool others_were_idle() const;

 private:
  Duration own_time() const;

  const TrialWorkers& workers_;
  std::vector<int> cores_;
  std::string gpu_;
  Time started_;
  Duration busy_;
  Duration own_;
};

}  // namespace cotenant
