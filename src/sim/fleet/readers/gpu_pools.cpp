#include "sim/fleet/readers/gpu_pools.h"

#include <numeric>

#include "sim/fleet/readers/gpu_models.h"
#include "util/error.h"

namespace cotenant::fleet {
namespace {

// GPUs of one model report sizes this far apart, by their driver's version.
constexpr double kSameSize = 1.05;

// The size of a GPU on which less was used, or nothing was measured.
constexpr double kLeastGib = 1;

// A job did fit on its GPU, so what it used bounds the size of that GPU and of its model.
std::vector<double> sizes_of(const std::vector<GpuHistory>& gpus, Samples& samples) {
  std::map<std::string, double> peak_by_model;
  for (const GpuHistory& gpu : gpus) {
    double& peak = peak_by_model[gpu.model];
    if (!gpu.memory_gib) peak = std::max(peak, peak_of(gpu.used_gib));
  }
  std::vector<double> sizes;
  sizes.reserve(gpus.size());
  double assumed_gib = 0;
  for (const GpuHistory& gpu : gpus) {
    const bool has_likes = !gpu.model.empty() || samples.are_alike;
    const double peak = has_likes ? peak_by_model[gpu.model] : peak_of(gpu.used_gib);
    assumed_gib = samples.are_alike ? common_memory_gib(peak) : std::max(peak, kLeastGib);
    sizes.push_back(gpu.memory_gib.value_or(assumed_gib));
  }
  const auto unknown = std::ranges::count_if(gpus, [](const auto& gpu) { return !gpu.memory_gib; });
  if (unknown > 0 && samples.are_alike) {
    samples.assume(fmt::format(
        "The trace does not say what memory its GPUs have. They are assumed to have {:g} GiB, a "
        "common size that holds what was used on them. --gpu-memory-gib sets the size.",
        assumed_gib));
  } else if (unknown > 0) {
    samples.assume(fmt::format(
        "The trace has neither the memory nor a known model of {} of its GPUs. They are given no "
        "more room than was used on them, so the real saving may be larger. Record "
        "DCGM_FI_DEV_FB_FREE or nvidia-smi's memory.total, or pass --gpu-memory-gib.",
        unknown));
  }
  return sizes;
}

}  // namespace

std::vector<uint16_t> assign_pools(const std::vector<GpuHistory>& gpus, Samples& samples) {
  const std::vector<double> sizes = sizes_of(gpus, samples);
  std::vector<size_t> order(gpus.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::tie(gpus[i].model, sizes[i]); });

  std::vector<std::pair<Pool, std::vector<size_t>>> groups;
  for (const size_t i : order) {
    if (groups.empty() || groups.back().first.model != gpus[i].model ||
        sizes[i] > kSameSize * groups.back().first.memory_gib) {
      groups.push_back({{gpus[i].model, sizes[i], sizes[i]}, {}});
    }
    auto& [pool, members] = groups.back();
    pool.usable_gib = std::min(pool.usable_gib, sizes[i] - gpus[i].reserved_gib);
    pool.may_be_larger |= !gpus[i].memory_gib && !samples.are_alike;
    ++pool.gpus;
    members.push_back(i);
  }
  if (groups.size() > kMostPools) {
    throw InputError("the trace has {} models and sizes of GPU; --gpu-memory-gib makes them one",
                     groups.size());
  }
  std::ranges::stable_sort(groups, std::greater<>(),
                           [](const auto& group) { return group.first.gpus; });
  std::vector<uint16_t> pool_of(gpus.size());
  for (const auto& [pool, members] : groups) {
    for (const size_t i : members) pool_of[i] = samples.notes.pools.size();
    samples.notes.pools.push_back(pool);
  }
  return pool_of;
}

void note_smaller_gpus(const std::vector<GpuHistory>& gpus, double given_gib, Samples& samples) {
  double least = given_gib;
  for (const GpuHistory& gpu : gpus) least = std::min(least, gpu.memory_gib.value_or(least));
  if (kSameSize * least >= given_gib) return;
  samples.assume(fmt::format(
      "Jobs that ran on GPUs of {:.3g} GiB are replayed on GPUs of {:g} GiB. The real GPUs "
      "may not allow these savings.",
      least, given_gib));
}

}  // namespace cotenant::fleet
