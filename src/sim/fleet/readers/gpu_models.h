#pragma once

#include <optional>
#include <string_view>

// What the names of NVIDIA's GPUs say about them.
namespace cotenant::fleet {

// The memory of a model such as "Tesla T4" or "NVIDIA-A100-SXM4-80GB". Of a model that is sold in
// several sizes, and whose name gives none, the smallest.
std::optional<double> model_memory_gib(std::string_view model);

// The least size, from 32 GiB, that data-centre GPUs commonly have and that holds this much.
double common_memory_gib(double used_gib);

// The part of its GPU's compute that a MIG instance has, by a profile such as "3g.40gb". It is 1 if
// the text is no profile.
double mig_share(std::string_view profile, std::string_view model);

}  // namespace cotenant::fleet
