#include "model/timing.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <future>
#include <numeric>
#include <thread>
#include <utility>

#include "device/cuda/nvml.h"
#include "device/host.h"
#include "model/time_limits.h"
#include "model/trial_workers.h"
#include "policy/request_mix.h"
#include "util/clock.h"
#include "util/scheduling.h"

namespace cotenant {
namespace {

// Enough to know a quick model by, however much time is left.
constexpr size_t kPlentyOfRuns = 24;

// A gap lasts as long as the run before it, up to this.
constexpr Duration kLongestGap = std::chrono::milliseconds(2);
constexpr size_t kEvictingBytes = size_t{4} << 20;
constexpr size_t kEvictingStep = size_t{64} << 10;

// Beside kFrontMsPerRequest.
constexpr double kFrontMsPerMiB = 0.5;

// The kernel counts busy time in ticks of 10 ms.
constexpr Duration kCountingError = std::chrono::milliseconds(25);
constexpr double kToleratedCores = 0.15;
constexpr double kToleratedFraction = 0.03;
constexpr double kToleratedGpuTime = 0.1;

// Stands for what a stream does between two batches of one model: every fourth time it idles, and
// every fourth time it runs something else.
class Interlude {
 public:
  explicit Interlude(bool on_gpu) : on_gpu_(on_gpu) {}

  void pass(Duration last_run) {
    const Duration length = std::min(last_run, kLongestGap);
    const int turn = turns_++ % 4;
    if (turn == 0) std::this_thread::sleep_for(length);
    if (turn != 2 || on_gpu_) return;
    for (const Time end = clock_now() + length; clock_now() < end;) {
      if (next_ == memory_.size()) {
        memory_.reserve(kEvictingBytes);
        memory_.resize(next_ + kEvictingStep);
      }
      std::memset(&memory_[next_], turns_, kEvictingStep);
      next_ = (next_ + kEvictingStep) % kEvictingBytes;
    }
  }

 private:
  bool on_gpu_;
  int turns_ = 0;
  std::string memory_;
  size_t next_ = 0;
};

RunResult run_batch(const TimedStream& stream, const std::vector<Tensor>& batch) {
  return stream.model->run_batch(*stream.session, batch, timing_limits(*stream.model));
}

// Calls `work` for each stream on a thread of its own, which is where serving would put it.
void on_each_stream(const std::vector<TimedStream>& streams,
                    const std::function<void(const TimedStream&)>& work) {
  std::vector<std::future<void>> running;
  running.reserve(streams.size());
  for (const TimedStream& stream : streams) {
    running.push_back(std::async(std::launch::async, [&] {
      if (!stream.slot.on_gpu()) pin_thread({stream.slot.cores.front()});
      work(stream);
    }));
  }
  for (std::future<void>& one : running) one.get();
}

size_t bytes_of(const std::vector<Tensor>& tensors) {
  size_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    bytes += tensor.type == DataType::kBytes ? tensor.data.size()
                                             : tensor.elements() * element_size(tensor.type);
  }
  return bytes;
}

std::vector<Timing> time_stream(const TimedStream& stream, int least_runs, Duration least_time) {
  std::vector<Timing> timings(stream.batches.size());
  Interlude interlude(stream.slot.on_gpu());
  const Time end = clock_now() + least_time;
  for (size_t round = 0; std::cmp_less(round, least_runs) ||
                         (clock_now() < end && round * timings.size() < kPlentyOfRuns);
       ++round) {
    for (size_t turn = 0; turn < timings.size(); ++turn) {
      // The order shifts, so that no batch always follows the same kind of interlude.
      const size_t index = (turn + round / 2) % timings.size();
      const Duration used = cpu_time(CLOCK_THREAD_CPUTIME_ID);
      const Time start = clock_now();
      const RunResult result = run_batch(stream, stream.batches[index]);
      const Duration took = clock_now() - start;
      timings[index].add({{to_ms(took)},
                          {to_ms(cpu_time(CLOCK_THREAD_CPUTIME_ID) - used + result.cpu_time)},
                          {to_ms(result.launch_time)},
                          bytes_of(stream.batches[index]) + bytes_of(result.outputs)});
      interlude.pass(took);
    }
  }
  return timings;
}

}  // namespace

void Timing::add(const Timing& other) {
  runs_ms.insert(runs_ms.end(), other.runs_ms.begin(), other.runs_ms.end());
  cpu_ms.insert(cpu_ms.end(), other.cpu_ms.begin(), other.cpu_ms.end());
  launch_ms.insert(launch_ms.end(), other.launch_ms.begin(), other.launch_ms.end());
  bytes = other.bytes;
}

std::shared_ptr<Session> open_for_timing(const Model& model, Executor& executor,
                                         const StreamSlot& slot) {
  return executor.open(model.file(), slot,
                       {.is_timed = true, .limits = trial_opening_limits(model, slot.on_gpu())});
}

void warm_streams(const std::vector<TimedStream>& streams, Duration least_time) {
  const Time end = clock_now() + least_time;
  on_each_stream(streams, [&](const TimedStream& stream) {
    if (stream.is_neighbour) return;
    do {
      for (const std::vector<Tensor>& batch : stream.batches) run_batch(stream, batch);
    } while (clock_now() < end);
  });
}

std::vector<std::vector<Timing>> time_streams(const std::vector<TimedStream>& streams,
                                              int least_runs, Duration least_time) {
  std::vector<std::vector<Timing>> timings(streams.size());
  std::atomic<int64_t> unfinished = std::ranges::count(streams, false, &TimedStream::is_neighbour);
  on_each_stream(streams, [&](const TimedStream& stream) {
    if (!stream.is_neighbour) {
      const std::shared_ptr<void> finishing(nullptr, [&](void*) { --unfinished; });
      timings[&stream - streams.data()] = time_stream(stream, least_runs, least_time);
    }
    // A stream that has been timed runs on, so that the others are never timed alone.
    while (unfinished > 0) run_batch(stream, stream.batches.front());
  });
  return timings;
}

double mean_of(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

double typical_of(std::vector<double> values) {
  std::ranges::sort(values);
  const ptrdiff_t quarter = (std::ssize(values) + 1) / 4;
  return mean_of({values.begin() + quarter, values.end() - quarter});
}

Scatter::Scatter(const std::vector<Timing>& timings) {
  double all_ms = 0;
  double typical_ms = 0;
  double squares = 0;
  double degrees_of_freedom = 0;
  for (const Timing& timing : timings) {
    const auto runs = static_cast<double>(timing.runs_ms.size());
    all_ms += runs * mean_of(timing.runs_ms);
    typical_ms += runs * typical_of(timing.runs_ms);
    std::vector<double> logarithms = timing.runs_ms;
    for (double& value : logarithms) value = std::log(value);
    const double centre = mean_of(logarithms);
    for (const double value : logarithms) squares += (value - centre) * (value - centre);
    degrees_of_freedom += runs - 1;
  }
  mean_over_typical = all_ms / typical_ms;
  spread = std::sqrt(std::expm1(squares / degrees_of_freedom));
}

double front_process_ms(const Model& model, const DeviceConfig& device, int rows, size_t bytes) {
  const bool has_other_cpus = !device.quota && device.cores.size() < allowed_cores().size();
  if (device.spec.kind != DeviceKind::kCpu || has_other_cpus) return 0;
  const double request_rows = std::max(mean_rows(model.sampled_requests()), 1.0);
  return kFrontMsPerRequest * std::max(rows / request_rows, 1.0) +
         kFrontMsPerMiB * static_cast<double>(bytes) / (1 << 20);
}

IdleCheck::IdleCheck(const DeviceConfig& device, const TrialWorkers& workers)
    : workers_(workers),
      cores_(device.cores),
      gpu_(device.gpu.uuid),
      started_(clock_now()),
      busy_(busy_time(cores_)),
      own_(own_time()) {}

Duration IdleCheck::own_time() const {
  return cpu_time(CLOCK_PROCESS_CPUTIME_ID) + workers_.cpu_time();
}

bool IdleCheck::others_were_idle() const {
  if (!gpu_.empty()) return nvml::busy_fraction(gpu_).value_or(0) <= kToleratedGpuTime;
  const Duration others = busy_time(cores_) - busy_ - (own_time() - own_);
  const double tolerated =
      kToleratedCores + kToleratedFraction * static_cast<double>(cores_.size());
  return others <= kCountingError + scaled(clock_now() - started_, tolerated);
}

}  // namespace cotenant
