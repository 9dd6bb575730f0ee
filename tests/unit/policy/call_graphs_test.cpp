#include <gmock/gmock.h>

#include <map>
#include <random>
#include <set>

#include "policy/scheduling/scheduler.h"

namespace cotenant::testing {
namespace {

using namespace std::chrono_literals;

// Models that call each other at random, on layouts that change, with batches that crash or are
// slow. No request has a time limit, so one ends only if it runs or is found to be in a deadlock.
class CallWorld {
 public:
  static constexpr int kCores = 4;
  static constexpr int kModels = 5;  // The last is not code. The first two share their instances.

  CallWorld(unsigned seed, bool has_cycles)
      : random_(seed),
        has_cycles_(has_cycles),
        scheduler_({{.kind = DeviceKind::kCpu, .units = kCores}}, {}, now_) {
    curve_->add({.batch = 1, .latency_ms = 1});
    curve_->add({.batch = 4, .latency_ms = 2});
    LayoutChange change{.devices = {{0, random_layout()}}};
    for (int model = 0; model < kModels; ++model) {
      ModelSpec spec{.name = std::to_string(model)};
      if (below(3) > 0) spec.slo_ms = 2 << below(8);
      change.added.push_back({model, spec});
    }
    scheduler_.adopt(change, now_);
    scheduler_.governor(0).set_job_count(below(2), now_);
    for (int i = 0; i < 30; ++i) after(below(40'000) * 1us, [this] { submit(below(kModels), 0); });
    for (int i = below(4); i > 0; --i) {
      after(below(60'000) * 1us,
            [this] { scheduler_.adopt({.devices = {{0, random_layout()}}}, now_); });
    }
  }

  // Returns whether every request ended.
  bool run() {
    // With nothing else to come, the clock still ticks for a while.
    for (int idle_ticks = 0; idle_ticks < 100 && (!events_.empty() || !pending_.empty());) {
      if (events_.empty()) {
        ++idle_ticks;
        scheduler_.expire(now_ += 20ms);
      } else {
        auto event = events_.extract(events_.begin());
        now_ = std::max(now_, event.key());
        event.mapped()();
        idle_ticks = 0;
      }
      settle();
    }
    return pending_.empty() && runs_.empty();
  }

  int deadlocks = 0;
  int calls = 0;

 private:
  struct Run {
    Batch batch;
    int cores;
    int depth = 0;
    int unanswered = 0;
  };

  int below(int count) { return static_cast<int>(random_() % count); }
  void after(Duration time, std::function<void()> event) {
    events_.emplace(now_ + time, std::move(event));
  }
  static bool is_code(int model) { return model < kModels - 1; }
  static WorkerId worker_of(int model) { return std::max(model, 1); }

  DeviceLayout random_layout() {
    DeviceLayout layout;
    for (int first = 0, end = 1 + below(kCores); first < end; first += layout.back().size.units) {
      const int units = 1 + below(end - first);
      layout.push_back({first, {units, below(2) == 0 ? units : 1}});
    }
    for (int model = 0; model < kModels; ++model) {
      const SliceLayout* home = &layout[below(static_cast<int>(layout.size()))];
      for (SliceLayout& slice : layout) {
        if (&slice != home && below(2) == 0) continue;
        slice.lanes.push_back(
            {model, 1 + below(4), 10, std::nullopt, curve_, {{}}, worker_of(model), 1});
      }
    }
    return layout;
  }

  void submit(int model, uint64_t caller) {
    pending_.insert(++last_id_);
    scheduler_.submit({.id = last_id_,
                       .model = model,
                       .arrived = now_,
                       .deadline = scheduler_.deadline(model, now_),
                       .runs_code = is_code(model),
                       .caller = caller},
                      now_);
  }

  void answer(const Request& request) {
    EXPECT_EQ(pending_.erase(request.id), 1U);
    if (request.caller == 0) return;
    Run& caller = runs_.at(request.caller);
    if (--caller.unanswered > 0) return;
    scheduler_.resume(caller.batch, 1ms, now_);
    compute(caller);
  }

  void compute(Run& run) {
    const Duration time = below(200) == 0 ? 6s : below(1500) * 1us;
    if (time > 1s) after(time - 1ms, [this] { scheduler_.expire(now_); });
    after(time, [this, &run] {
      const bool calls_now = is_code(run.batch.model) && run.depth < 3 && below(2) == 0;
      calls_now ? call_others(run) : end(run);
    });
  }

  void call_others(Run& run) {
    const int least = has_cycles_ ? 0 : static_cast<int>(worker_of(run.batch.model)) + 1;
    for (int left = run.unanswered = 1 + below(2); left > 0; --left, ++calls) {
      const auto call = [this, least, caller = run.batch.id] {
        submit(least + below(kModels - least), caller);
      };
      below(4) == 0 ? after(1ms, call) : call();  // A pipeline's stage comes later.
    }
    scheduler_.suspend(run.batch, now_);
  }

  void end(Run& run) {
    const Batch batch = std::move(run.batch);
    runs_.erase(batch.id);
    if (below(30) == 0) return scheduler_.requeue(batch, batch.requests, batch.rows, now_);
    for (const Request& request : batch.requests) answer(request);
    scheduler_.finish(batch, now_);
  }

  static int cores_a_stream(const SliceLayout& slice) {
    return slice.size.units / slice.size.streams;
  }

  // A worker has at least one for each stream of that size in the present layout.
  int free_instances(WorkerId worker, int cores) const {
    int free = 0;
    for (const int number : scheduler_.slices_of(0)) {
      const SliceLayout& slice = scheduler_.slice(number).layout;
      const bool has_model = std::ranges::count(slice.lanes, worker, &LaneLayout::worker) > 0;
      if (has_model && cores_a_stream(slice) == cores) free += slice.size.streams;
    }
    for (const auto& [id, run] : runs_) {
      if (run.batch.worker == worker && run.cores == cores) --free;
    }
    return free;
  }

  void begin(const Batch& batch) {
    Run run{batch, cores_a_stream(scheduler_.slice(batch.slice).layout)};
    EXPECT_TRUE(!is_code(batch.model) || free_instances(batch.worker, run.cores) > 0);
    for (const Request& request : batch.requests) {
      if (request.caller != 0) run.depth = std::max(run.depth, runs_.at(request.caller).depth + 1);
    }
    compute(runs_[batch.id] = std::move(run));
  }

  void settle() {
    do {
      for (const auto& [request, cause] : std::exchange(scheduler_.dropped(), {})) {
        if (cause == Dropped::Cause::kDeadlock) ++deadlocks;
        answer(request);
      }
      for (const int slice : scheduler_.slices_of(0)) {
        scheduler_.end_gathering(slice, now_);
        for (Batch batch; scheduler_.take(slice, now_, batch);) begin(batch);
      }
    } while (!scheduler_.dropped().empty());
    scheduler_.governor(0).decide(now_);
  }

  std::mt19937 random_;
  bool has_cycles_;
  Time now_ = 1s;
  Scheduler scheduler_;
  std::shared_ptr<Curve> curve_ = std::make_shared<Curve>();
  std::multimap<Time, std::function<void()>> events_;
  std::set<uint64_t> pending_;
  std::map<uint64_t, Run> runs_;
  uint64_t last_id_ = 0;
};

TEST(CallGraphs, EveryRequestEndsAndOnlyCyclesCostACall) {
  int deadlocks = 0;
  int calls = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    const bool has_cycles = seed % 2 == 0;
    CallWorld world(seed, has_cycles);
    ASSERT_TRUE(world.run()) << "seed " << seed;
    ASSERT_TRUE(has_cycles || world.deadlocks == 0) << "seed " << seed;
    deadlocks += world.deadlocks;
    calls += has_cycles ? world.calls : 0;
  }
  EXPECT_GT(deadlocks, 100);
  EXPECT_LT(deadlocks, calls / 2);
}

}  // namespace
}  // namespace cotenant::testing
