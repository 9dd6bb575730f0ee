#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "policy/arrivals.h"
#include "sim/case.h"

// Small work beside large work, on one slice.
namespace cotenant::sim {
namespace {

using namespace std::chrono_literals;

constexpr int kCap = 32;

Case one_slice(DeviceKind kind, int streams) {
  Case shared;
  shared.input.devices = {{.kind = kind, .units = streams}};
  shared.plan.devices[0].slices = {{{streams, streams}}};
  shared.settings.length = 5s;
  return shared;
}

void add(Case& shared, ModelSpec model, double first_ms, double row_ms, int cap = kCap) {
  Slice& slice = shared.plan.devices[0].slices[0];
  model.profile = model.name;
  for (const int rows : {1, kCap}) {
    shared.input.profiles.add({.model = model.name,
                               .size = slice.size,
                               .batch = rows,
                               .latency_ms = first_ms + (rows - 1) * row_ms,
                               .spread = 0.1});
  }
  slice.models.push_back({model.name, cap, model.rate});
  shared.input.models.push_back(model);
}

RC_GTEST_PROP(Neighbours, BulkWorkCostsAnSloUnderAPointAndGetsMostOfWhatIsLeft, (uint64_t seed)) {
  Random random(seed);
  const auto between = [&](double least, double most) {
    return least + (most - least) * random.uniform();
  };
  const int streams = 1 + static_cast<int>(random.next() % 2);
  Case shared = one_slice(random.next() % 2 == 0 ? DeviceKind::kCpu : DeviceKind::kCuda, streams);
  shared.settings.seed = seed;
  const double ms = between(2, 10);
  const double load = between(0.1, 0.5);
  shared.settings.length = from_ms(150 * ms / load / streams);
  add(shared, {.name = "small", .slo_ms = 12 * ms, .rate = 1000 * load * streams / ms}, ms, ms);
  const double alone = shared.run().models["small"].attainment();

  const double row_ms = between(0.3, 2) * ms;
  add(shared, {.name = "bulk", .rate = 1}, row_ms, row_ms);
  shared.input.profiles.set_mix("bulk", {{.rows = 64}});
  const double enough = 1 + streams * to_ms(shared.settings.length) / (64 * row_ms);
  shared.settings.traces["bulk"] = std::vector(static_cast<size_t>(enough), Time(0));
  double bulk_ms = 0;
  double left_ms = streams * to_ms(shared.settings.length);
  shared.settings.on_batch = [&](const Batch& batch, Time now, const Scheduler& scheduler) {
    if (batch.started >= shared.settings.length) return;
    const double part =
        to_ms(std::min(now, shared.settings.length) - batch.started) / to_ms(now - batch.started);
    if (scheduler.spec(batch.model).name == "bulk") {
      bulk_ms += part * batch.rows * row_ms;
    } else {
      left_ms -= part * batch.rows * ms;
    }
  };
  RC_ASSERT(shared.run().models["small"].attainment() >= alone - 0.01);
  RC_ASSERT(bulk_ms >= 0.7 * left_ms);
}

TEST(Neighbours, ATightSloHoldsBesideLongerBatchesOnlyWhereItPreemptsThem) {
  const auto run = [](DeviceKind kind) {
    Case shared = one_slice(kind, 2);
    add(shared, {.name = "small", .slo_ms = 10, .rate = 2000}, 0.4, 0.05);
    add(shared, {.name = "large", .slo_ms = 200, .rate = 60}, 20, 20, 1);
    return shared.run().models;
  };
  auto on_cores = run(DeviceKind::kCpu);
  EXPECT_GE(on_cores["small"].attainment(), 0.999);
  EXPECT_GE(on_cores["large"].attainment(), 0.99);
  EXPECT_LT(run(DeviceKind::kCuda)["small"].attainment(), 0.9);
}

TEST(Neighbours, RequestsAreDrawnFromTheMixAndOnlyEqualShapesAreJoined) {
  Case shared = one_slice(DeviceKind::kCpu, 1);
  add(shared, {.name = "text", .slo_ms = 500, .rate = 200}, 4, 1);
  shared.input.profiles.set_mix("text", {{.rows = 2, .size = 0.5, .shape = 1, .share = 0.75},
                                         {.rows = 5, .size = 1, .shape = 2, .share = 0.25}});
  std::map<int, double> by_rows;
  shared.settings.on_batch = [&](const Batch& batch, Time, const Scheduler&) {
    for (const Request& request : batch.requests) {
      EXPECT_EQ(request.shape, batch.requests.front().shape);
      ++by_rows[request.rows];
    }
  };
  const auto requests = static_cast<double>(shared.run().models["text"].requests);
  EXPECT_NEAR(by_rows[2] / requests, 0.75, 0.05);
  EXPECT_NEAR(by_rows[5] / requests, 0.25, 0.05);
}

}  // namespace
}  // namespace cotenant::sim
