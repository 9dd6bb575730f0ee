#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/model_config.h"
#include "tensor/tensor.h"

// The configuration that a Python model is given, and that it may complete.
namespace cotenant {

// As ModelFile::context. `has_gpu` decides an instance group that names no kind.
std::map<std::string, std::string> python_context(const ModelConfig& config, bool has_gpu);

// Takes over the tensors and the batching of `json`, the model's completed configuration. Throws
// InputError if that cannot be served.
void adopt_completed_config(const std::string& json, ModelConfig& config);

// How many processes Triton would run on cores, by `instance_group`.
int instance_count(const ModelConfig& config);

// One request for each entry of `model_warmup`. Throws InputError.
std::vector<std::vector<Tensor>> warmup_requests(const ModelConfig& config);

}  // namespace cotenant
