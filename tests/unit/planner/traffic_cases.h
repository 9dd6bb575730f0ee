#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "policy/arrivals.h"
#include "policy/planner/planner.h"

// Inputs for two cores, with profiles as a measurement gives them.
namespace cotenant::testing {

struct CoreModel {
  std::string name;
  std::optional<double> slo_ms;
  double rate = 1;
  double fixed_ms = 0;
  double row_ms = 1;  // On one core.
  double spread = 0;
  RequestMix mix;
  int largest_batch = 16;
};

// The device is one slice, of one stream across both cores or of a stream on each.
inline PlanInput two_cores(const std::vector<CoreModel>& models) {
  constexpr double kSpeedUpOfTwoCores = 1.6;
  PlanInput input{.devices = {{.kind = DeviceKind::kCpu, .units = 2, .slice_sizes = {2}}}};
  for (const CoreModel& model : models) {
    for (const int streams : {1, 2}) {
      const double row_ms = model.row_ms / (streams == 1 ? kSpeedUpOfTwoCores : 1);
      for (const int batch : {1, model.largest_batch}) {
        ProfileRow row{.model = model.name,
                       .size = {2, streams},
                       .batch = batch,
                       .latency_ms = model.fixed_ms + batch * row_ms};
        if (model.spread > 0) row.spread = model.spread;
        input.profiles.add(row);
      }
    }
    if (!model.mix.empty()) input.profiles.set_mix(model.name, model.mix);
    input.models.push_back({model.name, model.name, model.slo_ms, 99, model.rate});
  }
  return input;
}

// Sentences of so many lengths, the short ones commoner, each with any of these numbers of rows.
inline RequestMix mix_of(int lengths, int fewest_rows, int most_rows) {
  RequestMix mix;
  const int step = 1 + (most_rows - fewest_rows) * lengths / 56;
  for (int length = 1; length <= lengths; ++length) {
    const double size = static_cast<double>(length) / lengths;
    for (int rows = most_rows; rows >= fewest_rows; rows -= step) {
      mix.push_back({rows, size, static_cast<uint64_t>(length), size * std::exp(-5 * size)});
    }
  }
  return mix;
}

inline PlanInput fixed_shapes() { return two_cores({{"net", 150, 1, 1, 12, 0.08}}); }

inline PlanInput sentences() {
  return two_cores({{"embed", 50, 1, 1.5, 14, 0.1, mix_of(40, 1, 1)}});
}

inline PlanInput reranker() { return two_cores({{"rank", 200, 1, 1, 4, 0.1, mix_of(1, 2, 16)}}); }

inline PlanInput three_models() {
  return two_cores({{"resnet", 150, 0.02, 1, 12, 0.08},
                    {"minilm", 100, 0.03, 1, 9, 0.08},
                    {"perceptron", 20, 0.95, 0.28, 0.07, 0.2, {}, 64}});
}

// One or two models, with SLOs of 3 to 12 times their largest request.
inline PlanInput random_traffic(uint64_t seed) {
  Random random(seed);
  const auto between = [&](double low, double high) {
    return low * std::pow(high / low, random.uniform());
  };
  const auto pick = [&](int count) { return static_cast<int>(random.next() % count); };
  std::vector<CoreModel> models(1 + pick(2));
  for (size_t i = 0; i < models.size(); ++i) {
    CoreModel& model = models[i];
    model = {.name = "m" + std::to_string(i), .fixed_ms = between(0.3, 6), .row_ms = between(1, 8)};
    const int most_rows = pick(2) == 0 ? 1 : 2 + pick(15);
    const int lengths = pick(2) == 0 ? 1 : 2 + pick(20);
    model.mix = mix_of(lengths, 1 + pick(most_rows), most_rows);
    model.spread = pick(4) == 0 ? 0 : between(0.03, 0.3);
    model.slo_ms = between(3, 12) * (model.fixed_ms + most_rows * model.row_ms);
    model.rate = between(0.5, 2);
  }
  return two_cores(models);
}

inline PlanInput at_scale(PlanInput input, double factor) {
  for (ModelSpec& model : input.models) model.rate *= factor;
  return input;
}

// The highest factor on the rates for which `holds`, to within `precision`.
template <typename Holds>
double highest_scale(const PlanInput& input, Holds holds, double precision = 1.03) {
  double low = 0.1;
  double high = 20'000;
  while (high > low * precision) {
    const double middle = std::sqrt(low * high);
    (holds(at_scale(input, middle)) ? low : high) = middle;
  }
  return low;
}

}  // namespace cotenant::testing
