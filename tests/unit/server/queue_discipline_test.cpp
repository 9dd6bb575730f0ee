#include "server/queue_discipline.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace cotenant {
namespace {

using namespace std::chrono_literals;

constexpr Time kNow = 1s;

RequestOptions admitted(const std::optional<QueuePolicy>& policy, RequestOptions options) {
  Task task{.arrived = kNow, .options = std::move(options)};
  EXPECT_TRUE(std::make_shared<QueueDiscipline>("m", policy)->admit(task, kNow));
  return task.options;
}

TEST(QueueDiscipline, AnUnmarkedRequestHasTheDefaultLevel) {
  const QueuePolicy policy{.levels = 3, .default_level = 2};
  for (const auto& [sent, level] : std::map<uint64_t, uint64_t>{{0, 2}, {1, 1}, {3, 3}, {4, 2}}) {
    EXPECT_EQ(admitted(policy, {.priority = sent}).priority, level);
    EXPECT_EQ(admitted(QueuePolicy{}, {.priority = sent}).priority, 1);
    EXPECT_EQ(admitted(QueuePolicy{.passes_on = true}, {.priority = sent}).priority, sent);
    EXPECT_EQ(admitted(std::nullopt, {.priority = sent}).priority, sent);
  }
}

TEST(QueueDiscipline, ARequestMayOnlyShortenATimeoutThatAllowsIt) {
  const auto expiry = [](QueuePolicy::Limits limits, Duration asked) {
    return admitted(QueuePolicy{.usual = limits}, {.timeout = asked}).expires;
  };
  EXPECT_EQ(expiry({}, 1ms), kNever);
  EXPECT_EQ(expiry({.allows_override = true}, 1ms), kNever);
  EXPECT_EQ(expiry({.timeout = 5ms}, 1ms), kNow + 5ms);
  EXPECT_EQ(expiry({.timeout = 5ms, .allows_override = true}, 1ms), kNow + 1ms);
  EXPECT_EQ(expiry({.timeout = 5ms, .allows_override = true}, 9ms), kNow + 5ms);
  EXPECT_EQ(expiry({.timeout = 5ms, .allows_override = true}, 0ms), kNow + 5ms);
  EXPECT_EQ(admitted(std::nullopt, {.timeout = 1ms}).expires, kNow + 1ms);
}

TEST(QueueDiscipline, ADelayLeavesTheCallsDeadline) {
  const QueuePolicy policy{.usual = {.timeout = 5ms, .delays = true}};
  const RequestOptions options = admitted(policy, {.expires = kNow + 9ms});
  EXPECT_EQ(options.delayed_at, kNow + 5ms);
  EXPECT_EQ(options.expires, kNow + 9ms);
}

TEST(QueueDiscipline, RepliesKeepTheirOrderHoweverTasksEnd) {
  const auto discipline =
      std::make_shared<QueueDiscipline>("m", QueuePolicy{.preserves_order = true});
  std::vector<int> sent(50);
  std::iota(sent.begin(), sent.end(), 0);
  for (int seed = 0; seed < 20; ++seed) {
    std::vector<int> answered;
    std::vector<Task> tasks(sent.size());
    for (const int id : sent) {
      tasks[id].done = [&answered, id](const Outcome& /*outcome*/) { answered.push_back(id); };
      ASSERT_TRUE(discipline->admit(tasks[id], kNow));
    }
    std::ranges::shuffle(tasks, std::mt19937(seed));
    for (const Task& task : tasks) task.done({});
    EXPECT_EQ(answered, sent);
  }
}

}  // namespace
}  // namespace cotenant
