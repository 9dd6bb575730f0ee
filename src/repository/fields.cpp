#include "repository/fields.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "config/text_file.h"
#include "repository/backend.h"
#include "util/text.h"

namespace cotenant::repository {
namespace {

constexpr int kMostRows = 1 << 20;

// The products of the runs of fixed axes that free axes separate. A reshape must keep them.
std::vector<size_t> fixed_runs(const Shape& shape) {
  std::vector<size_t> runs = {1};
  for (const int64_t length : shape) {
    if (length < 0) {
      runs.push_back(1);
    } else {
      runs.back() *= length;
    }
  }
  return runs;
}

Shape read_shape(const google::protobuf::RepeatedField<int64_t>& lengths,
                 const MessageLocation& place, const std::string& field) {
  Shape shape(lengths.begin(), lengths.end());
  Shape least = shape;
  std::ranges::replace(least, -1, 1);
  if (!count_elements(least)) {
    place.fail(field, fmt::format("{} is no shape; each axis is a length, or -1 for any length",
                                  format_shape(shape)));
  }
  return shape;
}

template <typename Message>
DeclaredTensor read_tensor(const Message& message, const MessageLocation& place) {
  DeclaredTensor tensor{.name = message.name(),
                        .dims = read_shape(message.dims(), place, "dims"),
                        .origin = place.origin()};
  if (tensor.name.empty()) place.fail("name", "every input and output needs one");
  if (!inference::DataType_IsValid(message.data_type())) place.fail("data_type", "unknown value");
  if (message.data_type() != inference::TYPE_INVALID) {
    tensor.type = static_cast<DataType>(message.data_type());
  }
  if (message.has_reshape()) {
    tensor.reshape = read_shape(message.reshape().shape(), place, "reshape");
    if (tensor.dims.empty()) place.fail("reshape", "it needs dims; a scalar has dims: [ 1 ]");
    if (fixed_runs(*tensor.reshape) != fixed_runs(tensor.dims)) {
      place.fail("reshape",
                 fmt::format("{} does not hold the same elements as dims {}; neither lists the "
                             "batch axis that max_batch_size implies",
                             format_shape(*tensor.reshape), format_shape(tensor.dims)));
    }
  }
  return tensor;
}

template <typename Messages>
std::vector<DeclaredTensor> read_tensors(const Messages& messages, const MessageLocation& top,
                                         const std::string& field) {
  std::vector<DeclaredTensor> tensors;
  for (int i = 0; i < messages.size(); ++i) {
    const MessageLocation place = top.inside(field, i);
    if (std::ranges::count(tensors, messages[i].name(), &DeclaredTensor::name) > 0) {
      place.fail("name", fmt::format("the {} '{}' is listed twice", field, messages[i].name()));
    }
    tensors.push_back(read_tensor(messages[i], place));
  }
  return tensors;
}

std::vector<std::string> read_labels(const ConfigFile& file, int output) {
  const std::filesystem::path path = file.folder() / file.message().output(output).label_filename();
  file.check_reach(path, "label_filename");
  std::vector<std::string> labels;
  try {
    LineReader reader(path);
    for (std::string_view line; reader.next(line);) labels.emplace_back(line);
  } catch (const InputError& error) {
    file.top().inside("output", output).fail("label_filename", error.what());
  }
  return labels;
}

template <typename Message>
void refuse_special_tensor(const Message& tensor, const MessageLocation& place) {
  if (tensor.is_shape_tensor()) place.fail("is_shape_tensor", kForwardIt);
  if (tensor.is_non_linear_format_io()) place.fail("is_non_linear_format_io", kForwardIt);
}

}  // namespace

Declaration read_interface(const inference::ModelConfig& message, const MessageLocation& top) {
  Declaration declaration{.origin = top.of("max_batch_size"),
                          .inputs = read_tensors(message.input(), top, "input"),
                          .outputs = read_tensors(message.output(), top, "output"),
                          .message = message.SerializeAsString()};
  if (message.max_batch_size() < 0 || message.max_batch_size() > kMostRows) {
    top.fail("max_batch_size",
             fmt::format("must be from 0 to {}, found {}", kMostRows, message.max_batch_size()));
  }
  declaration.dynamic_batching = message.has_dynamic_batching();
  const bool is_complete = !declaration.inputs.empty() && !declaration.outputs.empty();
  if (message.max_batch_size() > 0 || top.has("max_batch_size") || is_complete) {
    declaration.max_batch_size = message.max_batch_size();
  }
  for (int i = 0; i < message.input_size(); ++i) {
    declaration.inputs[i].optional = message.input(i).optional();
    declaration.inputs[i].is_ragged = message.input(i).allow_ragged_batch();
  }
  return declaration;
}

Declaration read_declaration(const ConfigFile& file) {
  const inference::ModelConfig& message = file.message();
  Declaration declaration = read_interface(message, file.top());
  declaration.folder = file.folder();
  for (int i = 0; i < message.output_size(); ++i) {
    if (message.output(i).label_filename().empty()) continue;
    declaration.labels[message.output(i).name()] = read_labels(file, i);
  }
  return declaration;
}

void refuse_other_protocols(const inference::ModelConfig& message, const MessageLocation& top) {
  if (message.has_sequence_batching()) {
    top.fail("sequence_batching", "models that keep state between requests are not supported");
  }
  if (message.model_transaction_policy().decoupled()) {
    top.inside("model_transaction_policy")
        .fail("decoupled", "models that answer a request more or less than once are not supported");
  }
}

void refuse_changes_of_meaning(const ConfigFile& file, bool is_forwarded) {
  const inference::ModelConfig& message = file.message();
  const MessageLocation top = file.top();
  refuse_other_protocols(message, top);
  if (is_forwarded) return;
  // A Python model's requests stay apart, so the fields that say how to join them change nothing.
  const bool joins = !is_python_model(file);
  if (joins && !message.batch_input().empty()) top.fail("batch_input", kForwardIt);
  if (joins && !message.batch_output().empty()) top.fail("batch_output", kForwardIt);
  for (int i = 0; i < message.input_size(); ++i) {
    const MessageLocation place = top.inside("input", i);
    refuse_special_tensor(message.input(i), place);
    if (joins && message.input(i).allow_ragged_batch())
      place.fail("allow_ragged_batch", kForwardIt);
  }
  for (int i = 0; i < message.output_size(); ++i) {
    refuse_special_tensor(message.output(i), top.inside("output", i));
  }
}

std::vector<std::string> ignored_tuning(const ConfigFile& file) {
  const inference::ModelConfig& message = file.message();
  const inference::ModelDynamicBatching& batching = message.dynamic_batching();
  const bool is_python = is_python_model(file);
  const auto tunes = [&](inference::ModelInstanceGroup group) {
    if (is_python) group.clear_count();
    group.clear_name();
    group.clear_kind();
    group.clear_gpus();
    group.clear_passive();
    return group.ByteSizeLong() > 0;
  };
  inference::ModelOptimizationPolicy optimization = message.optimization();
  optimization.clear_graph();
  const std::initializer_list<std::pair<const char*, bool>> fields = {
      {"instance_group", std::ranges::any_of(message.instance_group(), tunes)},
      {"optimization", optimization.ByteSizeLong() > 0},
      {"preferred_batch_size", !batching.preferred_batch_size().empty()},
      {"max_queue_delay_microseconds", batching.max_queue_delay_microseconds() > 0},
      {"max_inflight_requests", message.ensemble_scheduling().max_inflight_requests() > 0},
      {"model_warmup", !message.model_warmup().empty() && !is_python},
      {"response_cache", message.response_cache().enable()},
      {"cc_model_filenames", !message.cc_model_filenames().empty()},
      {"metric_tags", !message.metric_tags().empty()},
      {"model_metrics", message.has_model_metrics()}};
  std::vector<std::string> ignored;
  for (const auto& [name, is_set] : fields) {
    if (is_set) ignored.emplace_back(name);
  }
  return ignored;
}

std::vector<int64_t> chosen_versions(const ConfigFile& file, std::vector<int64_t> stored,
                                     std::vector<std::string>& ignored) {
  const inference::ModelVersionPolicy& policy = file.message().version_policy();
  std::vector<int64_t> chosen = stored;
  if (policy.has_specific()) {
    const auto& wanted = policy.specific().versions();
    std::erase_if(chosen,
                  [&](int64_t version) { return std::ranges::count(wanted, version) == 0; });
    for (const int64_t version : wanted) {
      if (std::ranges::count(stored, version) > 0) continue;
      ignored.push_back(fmt::format("version {} (it has no folder)", version));
    }
  } else if (!policy.has_all()) {
    chosen.resize(
        std::min<size_t>(chosen.size(), policy.has_latest() ? policy.latest().num_versions() : 1));
  }
  if (chosen.empty()) {
    std::ranges::reverse(stored);
    file.top().fail("version_policy", fmt::format("it picks none of the versions there are: {}",
                                                  fmt::join(stored, ", ")));
  }
  return chosen;
}

}  // namespace cotenant::repository
