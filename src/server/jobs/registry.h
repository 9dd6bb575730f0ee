#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "policy/eviction.h"
#include "server/jobs/gpu_jobs.h"
#include "server/jobs/steering.h"

namespace cotenant {

class MemoryPolicy;

// Keeps the list of jobs: it admits them, answers `cotenant jobs`, and evicts. It has one thread,
// which sleeps while there are no jobs. The server never starts or signals a job's processes.
class JobRegistry {
 public:
  JobRegistry(const std::filesystem::path& socket, const Config& config, GovernorAccess& governors,
              Gates& gates);

  // Jobs see the server go, and run on.
  ~JobRegistry();

  std::vector<JobStatus> jobs() const;
  uint64_t evictions() const;

  // What jobs may hold in all, with what they hold now: GPU memory if there are GPUs.
  uint64_t memory_for_jobs() const;

  // Evicts a GPU's jobs, largest first, until `bytes` are free. Returns false if they are not
  // within a minute, or could not be; true where that cannot be measured.
  bool make_room(int device, uint64_t bytes);

  // A GPU has had a fatal fault. Unless that may have been inference's or the machine's, the jobs
  // that shared it under MPS get time isolation from now on.
  void note_fault(int device);

 private:
  void run();
  void wait_for_news(std::unique_lock<std::mutex>& lock);
  void hear_callers(Time now);
  void hear_job(Job& job, Time now);
  void enrol(JobSocket::Peer peer, const job::Message& message, Time now);
  void obey(const JobSocket::Peer& peer, const job::Message& command, Time now);
  std::string free_name(const std::string& wanted) const;
  void manage_memory(Time now);
  std::optional<std::string> obstacle_to(Job& job, const MemoryPolicy& memory, const Job* ahead);
  void admit(Job& job, Time now);
  void evict(Job& job, const std::string& reason, int signal, Duration grace);

  struct Caller {
    JobSocket::Peer peer;
    Time connected;
  };

  const TrainingConfig& config_;
  JobSocket socket_;
  Descriptor wake_;

  mutable std::mutex mutex_;
  Steering steering_;
  std::optional<GpuJobs> gpus_;  // If there are any.
  std::condition_variable looked_at_gpus_;
  std::list<Caller> callers_;  // They have not said yet what they want.
  Jobs jobs_;
  uint64_t evictions_ = 0;
  Time next_memory_check_{0};
  MemoryTrend memory_trend_;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace cotenant
