#include <gmock/gmock.h>

#include "job/gate/stride.h"
#include "job/gpu/grant.h"
#include "job/mps/control.h"
#include "policy/governor/governor.h"
#include "server/jobs/gpu_memory.h"
#include "server/jobs/steering.h"

namespace cotenant {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;

constexpr uint64_t kG = uint64_t{1} << 30;

TEST(MpsListing, TakesRowsAndSkipsTheRest) {
  EXPECT_THAT(mps::parse_clients("90\nPID ID SERVER DEVICE NAMESPACE COMMAND\n"
                                 "92 0 90 GPU-d1b595ce 4026531836 python a b\r\n"
                                 "92 1 90 GPU-d1b595ce 4026531836 python a b\n"
                                 "-1 0 90 GPU-d1b595ce 0 x\n0 0 90 GPU-d1b595ce 0 x\n"
                                 "95 0 90 0 0 python\nServer not found"),
              ElementsAre(mps::Client{92, 90, "GPU-d1b595ce"}, mps::Client{95, 90, ""}));
}

TEST(GpuGrant, LimitsEachGpuAndSurvivesTheSocket) {
  job::Message message{"admit"};
  job::GpuGrant{"GPU-a,GPU-b", "/pipes", 40, true, 8 * kG}.write_to(message);
  EXPECT_THAT(job::GpuGrant::read(*job::decode(job::encode(message))).settings(),
              ElementsAre("CUDA_VISIBLE_DEVICES=GPU-a,GPU-b", "CUDA_MPS_PIPE_DIRECTORY=/pipes",
                          "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=40", "CUDA_MPS_CLIENT_PRIORITY=1",
                          "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=GPU-a=8192M,GPU-b=8192M"));
}

TEST(Stride, FitsHalfTheBoundAndShrinksAtOnce) {
  gate::Stride stride;
  const auto run = [&](int64_t kernel_ns, int marks) {
    for (int i = 0; i < marks; ++i) {
      stride.learn(true, stride.launches() * kernel_ns, stride.launches(), 1'000'000);
    }
    return stride.launches();
  };
  EXPECT_EQ(run(100'000, 2), 3);
  EXPECT_EQ(run(100'000, 20), 5);
  EXPECT_EQ(run(1'000, 20), gate::Stride::kLongest);
  EXPECT_EQ(run(5'000'000, 1), 1);
}

class GpuMemory : public ::testing::Test {
 protected:
  Job& add(uint64_t limit, uint64_t held) {
    Job& job = jobs.emplace_back();
    job.keeper = static_cast<pid_t>(jobs.size());
    job.gpu = GpuUse{.memory_limit = limit};
    job.page = std::make_unique<job::PageWriter>();
    job.devices = {0};
    reading.by_keeper[job.keeper] = held;
    *reading.free -= held;
    return job;
  }
  GpuMemoryPolicy policy(uint64_t needed = 0) { return {config, 0, reading, needed, jobs}; }
  Job* victim(uint64_t needed = 0) {
    return policy(needed).victim(jobs, 0, 30s).value_or(Victim{}).job;
  }

  TrainingConfig config{.gpu_memory_reserve = 2 * kG};
  GpuReading::Device reading{80 * kG, 50 * kG};
  Jobs jobs;
};

TEST_F(GpuMemory, CountsWhatAdmittedJobsMayStillTake) {
  add(20 * kG, 5 * kG);
  add(0, 8 * kG);
  EXPECT_EQ(policy().room(), 20 * kG);
  EXPECT_EQ(policy().capacity(), 48 * kG);
  EXPECT_EQ(victim(), nullptr);
}

TEST_F(GpuMemory, OneShortageCostsOneJob) {
  Job& small = add(0, 10 * kG);
  Job& large = add(0, 30 * kG);
  EXPECT_EQ(victim(), nullptr);
  EXPECT_EQ(victim(12 * kG), &large);
  small.evicted = true;
  EXPECT_EQ(victim(12 * kG), &small);
}

TEST_F(GpuMemory, AJobThatCannotEndAShortageStaysUnlessItsSizeIsUnknown) {
  Job& job = add(0, kG / 100);
  reading.free = kG / 10;
  EXPECT_EQ(victim(), nullptr);
  reading.by_keeper.clear();
  job.gpu->is_in_use = true;
  EXPECT_EQ(victim(), &job);
}

TEST(SeveralGpus, AJobGetsItsTurnThoughTheirPausesNeverEndTogether) {
  struct : GovernorAccess {
    Decision report_jobs(int /*device*/, int /*count*/, double /*runnable*/) override { return {}; }
    bool serves_on(int /*device*/) const override { return true; }
  } governors;
  const Config config{.devices = {{.gpu = {"GPU-a"}}, {.gpu = {"GPU-b"}}}};
  Gates gates(2);
  Steering steering(config, governors, gates);
  Jobs jobs;
  Job& job = jobs.emplace_back(
      Job{.gpu = GpuUse(), .page = std::make_unique<job::PageWriter>(), .devices = {0, 1}});
  const job::PageReader page(Descriptor(::dup(job.page->fd())));
  std::vector<Time> open;
  for (Time now = 1s; now < 100s; now += 100ms) {
    gates.set_paused(0, now / 1s % 2 == 0);
    gates.set_paused(1, now / 1s % 2 == 1);
    steering.steer(jobs, now);
    if (!page.orders().gate_shut) open.push_back(now);
  }
  EXPECT_THAT(open, ElementsAre(61100ms, 61200ms, 61300ms));
}

// A GPU of ten units with one slice, whose requests have no SLO.
class OnAGpu : public ::testing::Test {
 protected:
  void start(TrainingPolicy policy) {
    governor.emplace(GovernorSettings{.policy = policy, .share_is_placed = false}, 10, now);
    governor->on_layout({.slice_units = {10}}, now);
    governor->set_job_count(1, now);
  }
  bool pauses_while_busy() {
    governor->on_slice(0, true, kNever, now);
    const bool paused = governor->decide(now).paused;
    governor->on_slice(0, false, kNever, now);
    EXPECT_FALSE(governor->decide(now).paused);
    return paused;
  }
  int share_after(Duration idle) {
    for (const Time end = now + idle; now < end; now += 100ms) governor->decide(now);
    return governor->decision().share;
  }

  Time now = 1s;
  std::optional<Governor> governor;
};

TEST_F(OnAGpu, OutsideMpsJobsRunOnlyWhileInferenceIsIdle) {
  using enum TrainingPolicy;
  for (const TrainingPolicy policy : {kSlo, kGpuColo, kStatic, kUncontrolled}) {
    start(policy);
    governor->set_sharing({.only_when_idle = true}, now);
    EXPECT_EQ(pauses_while_busy(), policy != kUncontrolled);
  }
}

TEST_F(OnAGpu, TheShareMovesOnlyForJobsThatMayBeRestarted) {
  for (const TrainingPolicy policy : {TrainingPolicy::kSlo, TrainingPolicy::kGpuColo}) {
    start(policy);
    governor->set_sharing({.share = 3}, now);
    EXPECT_EQ(share_after(1000s), 3);
    governor->set_sharing({.share_can_change = true, .restart_cost = 1s}, now);
    EXPECT_EQ(share_after(1000s), 10);
  }
}

TEST_F(OnAGpu, DearRestartsAreRareAndMustPay) {
  start(TrainingPolicy::kSlo);
  governor->set_sharing({.share_can_change = true, .share = 5, .restart_cost = 60s}, now);
  EXPECT_EQ(share_after(590s), 5);
  EXPECT_GT(share_after(20s), 5);
  governor->set_sharing({.share_can_change = true, .share = 9, .restart_cost = 60s}, now);
  EXPECT_EQ(share_after(2000s), 9);
}

}  // namespace
}  // namespace cotenant
