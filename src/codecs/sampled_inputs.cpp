#include "codecs/sampled_inputs.h"

#include "codecs/json_tensor.h"
#include "config/text_file.h"

namespace cotenant::codecs {
namespace {

// Whole numbers are INT64 only if every one is written without a point.
void look_at(Json value, size_t axis, TensorSpec& spec) {
  simdjson::dom::array items;
  if (value.get(items) == simdjson::SUCCESS) {
    if (axis == spec.shape.size()) spec.shape.push_back(static_cast<int64_t>(items.size()));
    for (const Json item : items) look_at(item, axis + 1, spec);
  } else if (value.is_string()) {
    spec.type = DataType::kBytes;
  } else if (value.is_bool()) {
    spec.type = DataType::kBool;
  } else if (!value.is_int64()) {
    spec.type = DataType::kFp32;
  }
}

TensorSpec spec_of(std::string_view name, Json value, const std::string& field) {
  TensorSpec spec{std::string(name), DataType::kInt64};
  Json content = value;
  Json part;
  if (value["content"].get(part) == simdjson::SUCCESS) content = part;
  const bool raw = content["b64"].get(part) == simdjson::SUCCESS;
  if (raw) {
    spec = {spec.name, DataType::kFp32, {-1}, true};
  } else {
    look_at(content, 0, spec);
  }
  if (value["shape"].get(part) == simdjson::SUCCESS) {
    spec.shape = read_shape(part, field + ".shape");
    spec.any_rank = false;
    // The model will be run on a tensor of this shape, so it must be one that the file can fill.
    const size_t most = raw ? size_t{1} << 28 : read_elements(content, spec.type, field).count;
    if (count_elements(spec.shape).value_or(SIZE_MAX) > most) {
      throw InputError("{}: has too few elements for shape {}", field, format_shape(spec.shape));
    }
  }
  return spec;
}

std::vector<TensorSpec> specs_of(simdjson::dom::object request, const std::string& field) {
  std::vector<TensorSpec> specs;
  for (const auto [name, value] : request) {
    specs.push_back(spec_of(name, value, fmt::format("{}.{}", field, name)));
  }
  return specs;
}

}  // namespace

std::vector<TensorSpec> sampled_inputs(const std::filesystem::path& file) {
  simdjson::dom::parser parser;
  const std::string text = read_text_file(file);
  auto request = parser.parse(text)["data"].at(0);
  if (request.is_array()) request = request.at(0);
  simdjson::dom::object members;
  if (request.get(members) != simdjson::SUCCESS) return {};
  return specs_of(members, file.string() + ": data[0]");
}

std::vector<std::vector<TensorSpec>> sampled_requests(const std::filesystem::path& file) {
  simdjson::dom::parser parser;
  const std::string text = read_text_file(file);
  simdjson::dom::array entries;
  if (parser.parse(text)["data"].get(entries) != simdjson::SUCCESS) {
    throw InputError(R"({}: expected {{"data": [{{"INPUT": [...]}}, ...]}})", file.string());
  }
  std::vector<std::vector<TensorSpec>> requests;
  size_t index = 0;
  for (const Json entry : entries) {
    const std::string field = fmt::format("{}: data[{}]", file.string(), index++);
    const auto add = [&](Json request) {
      if (!request.is_object()) throw InputError("{}: expected an object of inputs", field);
      requests.push_back(specs_of(request.get_object().value_unsafe(), field));
    };
    if (simdjson::dom::array steps; entry.get(steps) == simdjson::SUCCESS) {
      for (const Json step : steps) add(step);
    } else {
      add(entry);
    }
  }
  return requests;
}

}  // namespace cotenant::codecs
