#pragma once

#include <deque>

#include "job/gpu/grant.h"
#include "server/jobs/faults.h"
#include "server/jobs/gpu_memory.h"
#include "server/jobs/steering.h"

namespace cotenant {

// The registry's dealings with jobs on GPUs: which GPUs each gets and on what terms, its memory
// there, its restarts and its end. The registry's lock guards it.
class GpuJobs {
 public:
  // `wake` is called on another thread, when there is news for tend().
  GpuJobs(const Config& config, const std::filesystem::path& socket,
          const GovernorAccess& governors, const std::function<void()>& wake);

  // Takes what a new job asks for. Returns why it can never have that, if so.
  std::optional<std::string> enrol(Job& job, const job::Message& registration);

  // Whether the GPUs have been looked at since the job came.
  bool can_place(const Job& job) const { return !job.gpu || reading_.taken >= job.enrolled; }

  // Gives a waiting job all of its GPUs, or says why it gets none.
  std::optional<std::string> place(Job& job, const Jobs& jobs) const;
  bool could_ever_fit(const Job& job, const Jobs& jobs) const;

  // Adds the job's terms to its `admit` message.
  void grant(Job& job, int percent, job::Message& admission) const;

  void hear(Job& job, const job::Message& message, const Descriptor& attached);
  void on_leaving(Job& job, Time now);

  // Takes the latest reading, answers jobs, and restarts those whose share has changed.
  void tend(Jobs& jobs, const Steering& steering);

  std::vector<Victim> victims(Jobs& jobs, Time now) const;
  GpuMemoryPolicy memory(int device, const Jobs& jobs) const;

  // Inference is about to take this much more, or with a negative number no longer is. It waits
  // for the room until `deadline`.
  void expect(int device, int64_t bytes, Time deadline);

  // Whether inference has the room that it needs, or all that jobs can give.
  bool has_freed_enough(int device, const Jobs& jobs) const;
  const GpuReading& reading() const { return reading_; }

  void note_fault(int device, const Jobs& jobs, Time now);

 private:
  std::vector<int> candidates(const Job& job) const;
  std::string why_not_mps(const Job& job) const;
  void take_usage(Job& job, const job::Message& usage) const;

  struct Departure {
    std::string key;
    std::vector<int> devices;
    Time at;
  };

  // What presses on one GPU's memory.
  struct Demand {
    uint64_t needed = 0;
    Time deadline{0};
    MemoryTrend trend;
  };

  const Config& config_;
  const GovernorAccess& governors_;
  FaultRecord faults_;
  std::deque<Departure> departures_;  // Of the last jobs that were under MPS.
  Time settled_at_{0};  // Until then, the memory of a job that has left may seem to be in use.
  std::vector<Demand> demands_;             // By device.
  std::list<std::future<bool>> abandoned_;  // Terminations for jobs that have left.
  GpuReading reading_;
  GpuWatch watch_;
};

// A line for each weaker mechanism that is in use, for `status`.
std::vector<std::string> gpu_fallbacks(const Config& config, const std::vector<JobStatus>& jobs);

}  // namespace cotenant
