#pragma once

#include <filesystem>
#include <vector>

#include "tensor/tensor.h"

namespace cotenant::codecs {

// What the first request in a file of perf_analyzer's input-data form says of a model's inputs:
// their names, their shapes as written, and the types that their values look like. It is for models
// that do not say so themselves. Empty if the file has another form, which read_input_data then
// explains.
std::vector<TensorSpec> sampled_inputs(const std::filesystem::path& file);

// The same for each of the file's requests. Throws InputError if the file has another form.
std::vector<std::vector<TensorSpec>> sampled_requests(const std::filesystem::path& file);

}  // namespace cotenant::codecs
