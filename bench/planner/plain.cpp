#include "plain.h"

#include <algorithm>
#include <deque>
#include <queue>
#include <random>

namespace cotenant::bench {
namespace {

struct Queue {
  size_t model;
  size_t slice;
  const Curve* curve;
  size_t cap;
  double weight;
  double sent = 0;
  std::deque<double> deadlines;
};

struct Server {
  int idle_streams;
  std::vector<Queue*> queues;
};

struct Source {
  std::vector<Queue*> queues;
  double requests = 0;
  double on_time = 0;
};

struct Event {
  double ms;
  bool arrival;  // Of a model's request, or else the end of a slice's batch.
  size_t index;
  auto operator<=>(const Event&) const = default;
};

class PlainRun {
 public:
  PlainRun(const PlanInput& input, const Plan& plan)
      : input_(input), sources_(input.models.size()) {
    for (const DevicePlan& device : plan.devices) {
      for (const Slice& slice : device.slices) {
        Server& server = servers_.emplace_back(slice.size.streams);
        for (const Placement& placement : slice.models) {
          const auto model = std::ranges::find(input.models, placement.model, &ModelSpec::name);
          const Curve* curve = input.profiles.find(
              model->profile, spec_of(input.devices, device.device).name, slice.size);
          Queue& queue = queues_.emplace_back(model - input.models.begin(), servers_.size() - 1,
                                              curve, placement.batch, placement.rate);
          server.queues.push_back(&queue);
          sources_[queue.model].queues.push_back(&queue);
        }
      }
    }
  }

  std::map<std::string, double> run(double end_ms, uint64_t seed) {
    std::mt19937_64 random(seed);
    const auto schedule_arrival = [&](size_t model, double now) {
      now += std::exponential_distribution(input_.models[model].rate / 1000)(random);
      if (now < end_ms) events_.push({now, true, model});
    };
    for (size_t model = 0; model < sources_.size(); ++model) schedule_arrival(model, 0);
    while (!events_.empty()) {
      const auto [now, arrival, index] = events_.top();
      events_.pop();
      if (arrival) {
        schedule_arrival(index, now);
        start(route(index, now), now);
      } else {
        ++servers_[index].idle_streams;
        start(index, now);
      }
    }
    std::map<std::string, double> attainment;
    for (size_t model = 0; model < sources_.size(); ++model) {
      const Source& source = sources_[model];
      attainment[input_.models[model].name] =
          source.requests > 0 ? source.on_time / source.requests : 1;
    }
    return attainment;
  }

 private:
  // To the slice that is furthest behind its weight.
  size_t route(size_t model, double now) {
    Source& source = sources_[model];
    Queue& queue =
        *std::ranges::min(source.queues, {}, [](Queue* q) { return (q->sent + 1) / q->weight; });
    ++source.requests;
    ++queue.sent;
    queue.deadlines.push_back(now + *input_.models[model].slo_ms);
    return queue.slice;
  }

  void start(size_t slice, double now) {
    Server& server = servers_[slice];
    if (server.idle_streams == 0) return;
    Queue& queue = *std::ranges::min(server.queues, {}, [](Queue* q) {
      return q->deadlines.empty() ? 1e300 : q->deadlines.front();
    });
    const size_t rows = std::min(queue.cap, queue.deadlines.size());
    if (rows == 0) return;
    const double end = now + queue.curve->latency_ms(static_cast<double>(rows));
    for (size_t i = 0; i < rows; ++i, queue.deadlines.pop_front()) {
      if (end <= queue.deadlines.front()) ++sources_[queue.model].on_time;
    }
    --server.idle_streams;
    events_.push({end, false, slice});
  }

  const PlanInput& input_;
  std::deque<Queue> queues_;
  std::vector<Server> servers_;
  std::vector<Source> sources_;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
};

}  // namespace

std::map<std::string, double> plain_attainment(const PlanInput& input, const Plan& plan,
                                               double seconds, uint64_t seed) {
  return PlainRun(input, plan).run(1000 * seconds, seed);
}

}  // namespace cotenant::bench
