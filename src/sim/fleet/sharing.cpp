#include "sim/fleet/sharing.h"

#include <algorithm>

namespace cotenant::fleet {

void Demand::add(Kind kind, double util) {
  if (kind == Kind::kTraining) {
    training += util;
    ++training_jobs;
  } else {
    inference += util;
    lightest = std::min(lightest, util);
    heaviest = std::max(heaviest, util);
    ++inference_jobs;
  }
}

double Sharing::latency(const Demand& demand, double own, double awake) const {
  return device.inference_slowdown(std::clamp(demand.inference - own, 0.0, 1.0)) *
         device.inference_slowdown(std::min(demand.training, 1.0), awake);
}

bool Sharing::is_late(const Demand& demand, double own, double awake) const {
  const double factor = latency(demand, own, awake);
  return factor > slack + kRounding || std::max(own * factor, demand.inference) > 1 + kRounding;
}

bool Sharing::any_late(const Demand& demand, double awake) const {
  return demand.inference_jobs > 0 &&
         (is_late(demand, demand.lightest, awake) || is_late(demand, demand.heaviest, awake));
}

double Sharing::most_awake(const Demand& demand) const {
  if (demand.training == 0 || !any_late(demand, 1)) return 1;
  if (any_late(demand, 0)) return 0;
  const double allowed = std::min(slack / latency(demand, demand.lightest, 0),
                                  1 / (demand.heaviest * latency(demand, demand.heaviest, 0)));
  return std::min(1.0, device.most_pressure(allowed) / std::min(demand.training, 1.0));
}

double Sharing::training_speed(const Demand& demand, double awake) const {
  if (demand.training == 0) return awake;
  const double own = demand.training / demand.training_jobs;
  double neighbours = demand.training - own;
  if (demand.inference_jobs > 0) {
    // Inference is slower, and so busier, in just the time that training is awake.
    neighbours += demand.inference * latency(demand, demand.inference / demand.inference_jobs, 1);
  }
  // Only the part of a job's time that it spends on the GPU is stretched.
  const double on_gpu = device.training_speed(1, 1, neighbours);
  const double hindered = on_gpu > 0 ? awake / (1 - own + own / on_gpu) : 0;
  return std::clamp((1 - demand.inference) / demand.training, 0.0, hindered);
}

}  // namespace cotenant::fleet
