#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tensor/tensor.h"
#include "util/time.h"

// What a request says, whichever transport brought it, and the checks that both make. Each throws
// an InputError that starts with the field at fault.
namespace cotenant::codecs {

// Told how much memory a codec needs in all, beyond its input, before the codec takes it. It may
// throw, which ends the work.
using Meter = std::function<void(size_t bytes)>;
inline void unmetered(size_t /*bytes*/) {}

struct OutputForm {
  bool binary = false;
  size_t classes = 0;  // If above 0, the client wants that many of the top classes instead.
};

// How the client wants its reply.
struct ReplyForm {
  std::optional<std::string> id;
  bool binary_by_default = false;
  std::vector<std::string> outputs;  // Empty means all.
  std::vector<OutputForm> forms;     // For each of those.
  std::string parameters;            // The model's, as the members of a JSON object.
};

struct InferRequest {
  std::vector<Tensor> inputs;
  ReplyForm reply;
  uint64_t priority = 0;
  Duration timeout{0};         // Zero means none.
  std::string own_parameters;  // The client's own, as the members of a JSON object.
};

// The body of an index, a load or an unload.
struct RepositoryRequest {
  bool only_ready = false;
  std::string config;
  bool with_stages = false;
};

// An int64_t is below 0. The first alternative is a value that the protocol does not allow.
using Parameter = std::variant<std::monostate, bool, uint64_t, int64_t, double, std::string_view>;

// Adds to the members of a JSON object. A value that JSON lacks is left out.
void append_parameter(std::string& members, std::string_view key, const Parameter& value);

// A parameter of an extension that this server lacks is refused. `owner` is the field that has the
// parameters.
void set_parameter(InferRequest& request, std::string_view key, const Parameter& value);
void set_parameter(RepositoryRequest& request, std::string_view key, const Parameter& value);
void set_parameter(OutputForm& output, std::string_view owner, std::string_view key,
                   const Parameter& value);
void check_tensor_parameter(std::string_view owner, std::string_view key);

DataType read_type(std::string_view name, std::string_view owner);
void check_shape(const Shape& shape, std::string_view field);

}  // namespace cotenant::codecs
