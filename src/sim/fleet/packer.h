#pragma once

#include <algorithm>
#include <optional>

#include "sim/fleet/sharing.h"

namespace cotenant::fleet {

// What a job asks of each of its GPUs.
struct Claim {
  Kind kind = Kind::kInference;
  Load load;
  double memory = 0;  // A fraction of the GPU's.
  int gpus = 1;

  double size() const { return std::max(load.recent, memory); }
};

// The claims on one GPU, as a scheduler knows them.
struct Bookings {
  double mean_util = 0;
  double memory = 0;
  Demand recent;
  double deviations = 0;  // Sums over the jobs.
  double variances = 0;
  int gpus_elsewhere = 0;  // Of its training jobs. They all wait when this GPU is slow.

  void add(const Claim& claim) {
    mean_util += claim.load.mean;
    memory += claim.memory;
    recent.add(claim.kind, claim.load.recent);
    deviations += claim.load.deviation;
    variances += claim.load.deviation * claim.load.deviation;
    if (claim.kind == Kind::kTraining) gpus_elsewhere += claim.gpus - 1;
  }

  int jobs() const { return recent.inference_jobs + recent.training_jobs; }
};

// A policy's choice of GPU. It is never told how long a job will run.
class Packer {
 public:
  virtual ~Packer() = default;

  // Makes a GPU that is in use a candidate, or updates it.
  virtual void offer(int gpu, const Bookings& bookings) = 0;
  virtual void withdraw(int gpu) = 0;

  // Whether the claim may join a GPU that is in use.
  virtual bool admits(const Bookings& bookings, const Claim& claim) const = 0;

  // One of the candidates, or nothing if the claim needs another GPU.
  virtual std::optional<int> choose(const Claim& claim) const = 0;
};

}  // namespace cotenant::fleet
