#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "config/queue_policy.h"
#include "tensor/tensor.h"
#include "util/error.h"

namespace cotenant {

// An input or an output as a config.pbtxt lists it. No shape here has the implied batch axis.
struct DeclaredTensor {
  std::string name;
  std::optional<DataType> type;  // Nothing leaves it to the model's file, as do empty `dims`.
  Shape dims;                    // As clients see it.
  std::optional<Shape> reshape;  // As the model sees it, if that differs.
  bool optional = false;
  bool is_ragged = false;  // Requests may share a batch whatever its shape.
  Origin origin;
};

// One entry of `instance_group`: where Triton would run the model.
struct InstanceGroup {
  enum class Kind { kAuto, kGpu, kCpu };
  Kind kind = Kind::kAuto;
  std::vector<int> gpus;  // As CUDA numbers them. Empty means all.
  Origin origin;
};

// What a config.pbtxt says of a model, beyond its settings. A configuration file's `inputs`,
// `outputs` and `parameters` make one too.
struct Declaration {
  Origin origin;
  std::string platform;          // As clients are told. Empty for a back end that has none.
  std::filesystem::path folder;  // The model's, in its repository. Empty if it is in none.

  // Above 0, every tensor has a first axis that is not listed, of at most this many rows. Nothing
  // if the file leaves that to the model's own shapes.
  std::optional<int> max_batch_size;

  // Where a list is empty, the model's file supplies it.
  std::vector<DeclaredTensor> inputs;
  std::vector<DeclaredTensor> outputs;

  int graph_level = 0;  // Of `optimization`, as Triton's ONNX Runtime back end numbers it.
  std::vector<std::filesystem::path> operator_libraries;

  bool dynamic_batching = false;               // The owner's word that requests may be joined.
  std::optional<QueuePolicy> queue_policy;     // Every model of a repository has one.
  std::vector<InstanceGroup> instance_groups;  // Empty leaves the device to the planner.
  std::string refusal_on_gpu;  // The error for a field that would go unheeded on a GPU, if any.

  std::map<std::string, std::vector<std::string>> labels;  // By output.
  std::vector<std::string> ignored;                        // The fields that have no effect here.
  std::string message;  // The whole of it, as a serialised inference.ModelConfig.
  std::map<std::string, std::string> parameters;  // A configuration file's, for a Python model.
};

// The names of an output's classes, by index. Empty if there are none, or no declaration.
const std::vector<std::string>& labels_of(const Declaration* declaration,
                                          const std::string& output);

// The listed tensors as the model sees them, batch axis included, for an engine whose files do not
// describe theirs. Without dims any shape is taken, and without a type it is 0.
Signature declared_signature(const Declaration& declaration);

}  // namespace cotenant
