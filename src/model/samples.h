#pragma once

#include <string>

#include "config/model_config.h"
#include "model/trials.h"

namespace cotenant {

// Requests by rising count of elements, of which the model has run the median: its `sample_inputs`,
// or else one that is made up, first in the shapes of `examples`. None, with a warning, if it
// refuses all that are made up. Throws InputError if it refuses the configured median.
std::vector<std::vector<Tensor>> find_samples(const ModelConfig& config,
                                              const std::vector<TensorSpec>& inputs,
                                              const std::vector<TensorSpec>& examples,
                                              const Runner& run);

size_t elements_of(const std::vector<Tensor>& inputs);

// As ProfileRow::shape. Without the first axis, if that is the batch's.
std::string shape_text(const std::vector<Tensor>& inputs, bool has_batch_axis);

// A request that is timed for the profile: one row of it, if the model batches.
struct TimedSample {
  std::vector<Tensor> inputs;
  std::string shape;  // As ProfileRow::shape. With padding, it is that of the top of its bucket.
  bool is_typical = false;
};

// A few of the candidates, by rising shape, that span their sizes and that the model runs. One of
// them is typical. None if the model runs none of those that are tried.
std::vector<TimedSample> choose_timed_samples(std::vector<TimedSample> candidates,
                                              const ModelConfig& config, const Runner& run);

}  // namespace cotenant
