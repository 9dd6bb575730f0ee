#include <algorithm>
#include <cstdint>

#include "util/text.h"
#include "wire/infer_body.h"
#include "wire/json_tensor.h"

namespace cotenant::wire {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kDeepestJson = 100;
// A parser needs about fifteen times its text's size, so one that has grown past this is not kept.
constexpr size_t kKeptParserBytes = 8 << 20;

// An object of the request, whose members are read with their types checked.
class Object {
 public:
  Object(Json value, std::string path) : path_(std::move(path)) {
    if (value.get(object_) == simdjson::SUCCESS) return;
    throw InputError("{}: expected an object, found {}", path_.empty() ? "the body" : path_,
                     kind_of(value));
  }

  std::string field(std::string_view key) const {
    return path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key);
  }
  void add_name(std::string_view name) { path_ += fmt::format(" ('{:.200}')", name); }

  // Null counts as absent, as generated clients write it for what they leave unset.
  std::optional<Json> find(std::string_view key) const {
    Json value;
    if (object_[key].get(value) != simdjson::SUCCESS || value.is_null()) return std::nullopt;
    return value;
  }

  Json get(std::string_view key) const {
    if (const std::optional<Json> value = find(key)) return *value;
    throw InputError("{}: is missing", field(key));
  }

  template <typename Value>
  Value as(std::string_view key, const char* expected) const {
    Value value;
    const Json found = get(key);
    if (found.get(value) == simdjson::SUCCESS) return value;
    throw InputError("{}: expected {}, found {}", field(key), expected, kind_of(found));
  }

  template <typename Value>
  std::optional<Value> parameter(std::string_view key, const char* expected) const {
    const std::optional<Json> all = find("parameters");
    if (!all) return std::nullopt;
    const Object parameters(*all, field("parameters"));
    return parameters.find(key) ? std::optional(parameters.as<Value>(key, expected)) : std::nullopt;
  }

  void refuse_parameter(std::string_view key) const {
    if (!parameter<Json>(key, "")) return;
    throw InputError("{}.{}: this server does not support it", field("parameters"), key);
  }

 private:
  simdjson::dom::object object_;
  std::string path_;
};

void attach_binary(Tensor& tensor, std::string_view data, const BodyBuffer& body,
                   const std::string& field) {
  tensor.data = data;
  tensor.owner = body.owner();
  check_raw_data(tensor, field);
  const size_t alignment = std::max<size_t>(element_size(tensor.type), 1);
  if (reinterpret_cast<uintptr_t>(data.data()) % alignment == 0) return;
  tensor = Tensor::owning(tensor.name, tensor.type, tensor.shape, std::string(data));
}

// `binary` is what is left of the body after the JSON and the tensors before this one.
Tensor read_input(Object input, const BodyBuffer& body, std::string_view& binary) {
  Tensor tensor{.name = std::string(input.as<std::string_view>("name", "a string"))};
  input.add_name(tensor.name);
  const auto type_name = input.as<std::string_view>("datatype", "a string");
  const std::optional<DataType> type = parse_data_type(type_name);
  if (!type) {
    throw InputError("{}: unknown type '{:.40}'{}", input.field("datatype"), type_name,
                     suggestion(type_name, data_type_names()));
  }
  tensor.type = *type;
  tensor.shape = read_shape(input.get("shape"), input.field("shape"));
  input.refuse_parameter("shared_memory_region");

  if (const auto size = input.parameter<uint64_t>("binary_data_size", "a count of bytes")) {
    const std::string field = input.field("parameters.binary_data_size");
    if (input.find("data")) throw InputError("{}: give either this or data", field);
    if (*size > binary.size()) {
      throw InputError(
          "{}: is {}, and only {} bytes are left after the JSON, whose length {} gives", field,
          *size, binary.size(), kJsonLengthHeader);
    }
    attach_binary(tensor, binary.substr(0, *size), body, field);
    binary.remove_prefix(*size);
    return tensor;
  }
  const std::string field = input.field("data");
  const Json data = input.get("data");
  if (!data.is_array() && !tensor.shape.empty()) {
    throw InputError("{}: expected an array, found {}", field, kind_of(data));
  }
  Elements elements = read_elements(data, tensor.type, field);
  if (elements.count != tensor.elements()) {
    throw InputError("{}: has {} elements, and shape {} needs {}", field, elements.count,
                     format_shape(tensor.shape), tensor.elements());
  }
  return Tensor::owning(std::move(tensor.name), tensor.type, std::move(tensor.shape),
                        std::move(elements.data));
}

ReplyForm read_reply_form(const Object& request) {
  ReplyForm form;
  if (request.find("id")) form.id = request.as<std::string_view>("id", "a string");
  form.binary_by_default =
      request.parameter<bool>("binary_data_output", "a boolean").value_or(false);
  if (!request.find("outputs")) return form;
  for (const Json item : request.as<simdjson::dom::array>("outputs", "an array")) {
    const Object output(item, fmt::format("outputs[{}]", form.outputs.size()));
    output.refuse_parameter("shared_memory_region");
    output.refuse_parameter("classification");
    form.outputs.emplace_back(output.as<std::string_view>("name", "a string"));
    form.binary.push_back(
        output.parameter<bool>("binary_data", "a boolean").value_or(form.binary_by_default));
  }
  return form;
}

// The first axis that may vary is the batch, of 1, if another is left to take up the data's length.
InferRequest decode_raw(const BodyBuffer& body, const Signature& model) {
  const std::string field = fmt::format("{} 0", kJsonLengthHeader);
  const auto required = std::ranges::count(model.inputs, false, &TensorSpec::optional);
  if (required != 1 || std::ranges::count(model.inputs[0].shape, -1) > 2) {
    throw InputError("{}: a raw body needs a model with one input of a known shape", field);
  }
  const TensorSpec& spec = model.inputs[0];
  Tensor tensor{spec.name, spec.type};
  if (spec.type == DataType::kBytes) {
    std::string data;
    append_bytes_element(data, body.view());
    tensor = Tensor::owning(spec.name, spec.type, spec.shape_holding(1), std::move(data));
    check_raw_data(tensor, field);
  } else {
    tensor.shape = spec.shape_holding(body.view().size() / element_size(spec.type));
    attach_binary(tensor, body.view(), body, field);
  }
  return {{std::move(tensor)}, {.binary_by_default = true}};
}

}  // namespace

BodyBuffer::BodyBuffer(size_t size, size_t json_length)
    : block_(
          std::make_shared_for_overwrite<char[]>(size + kAlignment + simdjson::SIMDJSON_PADDING)),
      size_(size) {
  const uintptr_t tensors_at = reinterpret_cast<uintptr_t>(block_.get()) + json_length;
  data_ = block_.get() + (kAlignment - tensors_at % kAlignment) % kAlignment;
  std::fill_n(data_ + size, simdjson::SIMDJSON_PADDING, ' ');
}

InferRequest decode_request(const BodyBuffer& body, std::optional<size_t> json_length,
                            const Signature& model) {
  if (json_length == size_t{0}) return decode_raw(body, model);
  if (json_length > body.view().size()) {
    throw InputError("{}: is {}, and the body has only {} bytes", kJsonLengthHeader, *json_length,
                     body.view().size());
  }
  const std::string_view text = body.view().substr(0, json_length.value_or(SIZE_MAX));
  std::string_view binary = body.view().substr(text.size());

  thread_local simdjson::dom::parser kept;
  simdjson::dom::parser once;
  simdjson::dom::parser& parser = text.size() > kKeptParserBytes ? once : kept;
  if (parser.max_depth() != kDeepestJson &&
      parser.allocate(text.size(), kDeepestJson) != simdjson::SUCCESS) {
    throw std::bad_alloc();
  }
  Json root;
  if (const auto error = parser.parse(text.data(), text.size(), false).get(root)) {
    if (error == simdjson::MEMALLOC) throw std::bad_alloc();
    throw InputError("the body is not valid JSON: {}", simdjson::error_message(error));
  }

  const Object request(root, "");
  InferRequest decoded{.reply = read_reply_form(request)};
  for (const Json input : request.as<simdjson::dom::array>("inputs", "an array")) {
    const Object object(input, fmt::format("inputs[{}]", decoded.inputs.size()));
    decoded.inputs.push_back(read_input(object, body, binary));
  }
  if (!binary.empty()) {
    throw InputError("inputs: {} bytes after the JSON belong to no input's binary_data_size",
                     binary.size());
  }
  return decoded;
}

}  // namespace cotenant::wire
