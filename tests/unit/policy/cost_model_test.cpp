#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "policy/profile.h"
#include "policy/request_mix.h"
#include "policy/scheduling/estimator.h"

namespace cotenant {
namespace {

using namespace std::chrono_literals;

// A batch takes 2 ms, and 0.1 ms for each element.
std::vector<ProfileRow> linear_rows(const std::vector<int>& lengths) {
  std::vector<ProfileRow> rows;
  for (const int length : lengths) {
    for (const int batch : {1, 2, 8}) {
      rows.push_back({.model = "m",
                      .shape = std::to_string(length),
                      .batch = batch,
                      .latency_ms = 2 + 0.1 * batch * length,
                      .spread = 0.2,
                      .launch_ms = 1});
    }
  }
  return rows;
}

Curve linear_curve(const std::vector<int>& lengths) {
  return *Profiles().with_rows(linear_rows(lengths)).find("m", "", {});
}

TEST(CostModel, TimeFollowsRowsAndSizeWithOneShapeOrSeveral) {
  for (const Curve& curve : {linear_curve({100}), linear_curve({20, 100, 50})}) {
    EXPECT_DOUBLE_EQ(curve.latency_ms(4), 42);
    for (const double size : {0.05, 0.2, 0.35, 0.9, 1.0, 2.0}) {
      for (const int rows : {1, 3, 4}) {
        EXPECT_NEAR(curve.latency_ms(rows, size), 2 + 10 * rows * size, 1e-9);
      }
    }
    EXPECT_DOUBLE_EQ(curve.latency_ms(80, 1), 820);
  }
}

TEST(CostModel, TheOrderOfRowsDoesNotMatterAndASliceNeedsTheLargestShape) {
  std::vector<ProfileRow> rows = linear_rows({20, 100});
  rows.front().latency_ms = 3;
  rows.push_back({.model = "m", .shape = "20", .size = {2, 1}, .latency_ms = 1});
  rows.push_back({.model = "m", .latency_ms = 1});
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::ranges::shuffle(rows, std::mt19937(seed));
    const Profiles profiles = Profiles().with_rows(rows);
    ASSERT_EQ(profiles.curves("m", "").size(), 1);
    EXPECT_EQ(profiles.rows().size(), 6);
    EXPECT_DOUBLE_EQ(profiles.find("m", "", {})->latency_ms(1), 12);
    EXPECT_DOUBLE_EQ(profiles.find("m", "", {})->latency_ms(1, 0.2), 3);
  }
}

TEST(CostModel, ScalingKeepsShapesSpreadAndMixes) {
  Profiles profiles = Profiles().with_rows(linear_rows({20, 100}));
  EXPECT_EQ(profiles.mix("m"), RequestMix(1));
  profiles.set_mix("m", {{.rows = 2, .share = 3}, {.size = 0.2, .shape = 1, .share = 1}});
  const Profiles slower = profiles.scaled({{"m", 2}});
  EXPECT_EQ(slower.mix("m"), (RequestMix{{2, 1, 0, 0.75}, {1, 0.2, 1, 0.25}}));
  const Curve& curve = *slower.find("m", "", {});
  EXPECT_DOUBLE_EQ(curve.latency_ms(1, 0.2), 8);
  EXPECT_DOUBLE_EQ(curve.spread(), 0.2);
  EXPECT_DOUBLE_EQ(curve.launch_ms(), 2);
}

double mean_of_work(const RequestMix& mix, double power) {
  double sum = 0;
  for (const RequestKind& kind : mix) sum += kind.share * std::pow(kind.rows * kind.size, power);
  return sum;
}

TEST(RequestMix, ASummaryKeepsTheWorkTheTailAndTheChanceOfJoining) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    std::mt19937 random(seed);
    const int most_rows = std::array{1, 16, 500}[seed % 3];
    const double bucket = std::array{1, 1, 8, 64}[seed % 4];
    RequestMix requests;
    for (int i = 0; i < 1000; ++i) {
      const double length =
          bucket * std::ceil(std::lognormal_distribution(3.0, 0.8)(random) / bucket);
      requests.push_back({std::uniform_int_distribution(1, most_rows)(random), length / 100,
                          static_cast<uint64_t>(length), 0.001});
    }
    requests.back().rows = 100 * most_rows;
    const RequestMix mix = summarize_mix(requests);
    ASSERT_LE(mix.size(), kMostRequestKinds);
    EXPECT_NEAR(mean_of_work(mix, 0), 1, 1e-9);
    EXPECT_NEAR(mean_of_work(mix, 1) / mean_of_work(requests, 1), 1, 1e-9) << seed;
    EXPECT_NEAR(mean_of_work(mix, 2) / mean_of_work(requests, 2), 1, 0.05) << seed;
    EXPECT_NEAR(mean_rows(mix) / mean_rows(requests), 1, 0.05) << seed;
    EXPECT_NEAR(join_chance(mix), join_chance(requests), 0.01) << seed;
    EXPECT_EQ(std::ranges::max(mix, {}, &RequestKind::rows).rows, 100 * most_rows) << seed;
  }
}

TEST(RequestMix, RequestsOfOneSizeThatCannotJoinStayApart) {
  RequestMix requests;
  for (uint64_t shape = 0; shape < 1000; ++shape) requests.push_back({.shape = shape});
  EXPECT_LT(join_chance(summarize_mix(requests)), 0.02);
}

TEST(Estimator, LearnsEachSizeApartAndShrugsOffOneStall) {
  Estimator estimator(linear_curve({100}));
  EXPECT_EQ(estimator.predict(3, 1), 32ms);
  EXPECT_EQ(estimator.predict(1, 4), 42ms);
  for (int i = 0; i < 100; ++i) {
    estimator.learn(1, 4, 90ms);
    estimator.learn(1, 1, 14ms);
  }
  EXPECT_NEAR(to_ms(estimator.predict(1, 4)), 90, 1);
  EXPECT_NEAR(to_ms(estimator.predict(1, 1)), 14, 0.2);
  estimator.learn(1, 1, 5s);
  EXPECT_LT(estimator.predict(1, 1), 16ms);
}

TEST(Estimator, LearnsThatManyRowsAreCheapWithoutMisjudgingFew) {
  Estimator estimator(linear_curve({100}));
  for (int i = 0; i < 20; ++i) estimator.learn(10'000, 1, 500ms);
  EXPECT_NEAR(to_ms(estimator.predict(10'000, 1)), 500, 5);
  EXPECT_NEAR(to_ms(estimator.predict(1, 1)), 12, 0.5);
  EXPECT_GE(estimator.predict(1000, 1), estimator.predict(8, 1));
}

TEST(Estimator, DriftAndSpreadAreThoseOfTheBatchesThatRan) {
  const Curve curve = linear_curve({20, 100});
  for (const double spread : {0.0, 0.3}) {
    Estimator estimator(curve);
    EXPECT_DOUBLE_EQ(estimator.spread(), 0.2);
    std::mt19937 random(1);
    std::normal_distribution<double> normal;
    const double sigma = std::sqrt(std::log1p(spread * spread));
    for (int i = 0; i < 3000; ++i) {
      const int rows = 1 + i % 7;
      const double size = 0.1 * (1 + i % 5);
      const double noise = std::exp(sigma * normal(random) - sigma * sigma / 2);
      estimator.learn(rows, size, from_ms(1.5 * curve.latency_ms(rows, size) * noise));
    }
    EXPECT_NEAR(estimator.drift(), 1.5, 0.01 + spread / 2);
    EXPECT_NEAR(estimator.spread(), spread, 0.05);
  }
}

}  // namespace
}  // namespace cotenant
