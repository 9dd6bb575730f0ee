#include <fmt/format.h>

#include <charconv>

#include "codecs/infer_body.h"
#include "codecs/json_tensor.h"
#include "codecs/json_text.h"
#include "tensor/scattered.h"

namespace cotenant::codecs {
namespace {

constexpr size_t kUsualReplyBytes = 256;

void append_number(std::string& json, int64_t number) {
  char digits[20];
  json.append(digits, std::to_chars(digits, std::end(digits), number).ptr);
}

void append_tensor(EncodedBody& body, const Tensor& tensor, bool binary, const Meter& meter) {
  std::string& json = body.json;
  json += json.back() == '[' ? R"({"name":)" : R"(,{"name":)";
  append_json_string(json, tensor.name);
  ((json += R"(,"datatype":")") += name_of(tensor.type)) += R"(","shape":[)";
  for (const int64_t length : tensor.shape) {
    append_number(json.back() == '[' ? json : json += ',', length);
  }
  json += "],";
  if (binary) {
    append_number(json += R"("parameters":{"binary_data_size":)", std::ssize(tensor.data));
    json += '}';
    body.binary.push_back(tensor);
  } else {
    append_elements(json += R"("data":)", tensor, meter);
  }
  json += '}';
}

bool is_wanted_as_binary(const ReplyForm& form, size_t output) {
  return form.forms.empty() ? form.binary_by_default : form.forms[output].binary;
}

}  // namespace

size_t elements_as_text(const ReplyForm& form, const std::vector<Tensor>& outputs) {
  size_t count = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_wanted_as_binary(form, i)) continue;
    count += outputs[i].type == DataType::kBytes ? outputs[i].data.size() : outputs[i].elements();
  }
  return count;
}

EncodedBody encode_reply(const std::string& model, const ReplyForm& form,
                         const std::vector<Tensor>& outputs, int64_t version, const Meter& meter) {
  size_t room = kUsualReplyBytes + (form.id ? form.id->size() : 0) + form.parameters.size();
  for (size_t i = 0; i < outputs.size(); ++i) {
    room += kUsualReplyBytes + (is_wanted_as_binary(form, i) ? 0 : estimated_text_size(outputs[i]));
  }
  meter(room);
  EncodedBody body;
  body.json.reserve(room);
  append_json_string(body.json += R"({"model_name":)", model);
  append_number(body.json += R"(,"model_version":")", version);
  body.json += '"';
  if (form.id) append_json_string(body.json += R"(,"id":)", *form.id);
  if (!form.parameters.empty()) ((body.json += R"(,"parameters":{)") += form.parameters) += '}';
  body.json += R"(,"outputs":[)";
  for (size_t i = 0; i < outputs.size(); ++i) {
    append_tensor(body, outputs[i], is_wanted_as_binary(form, i), meter);
  }
  body.json += "]}";
  return body;
}

EncodedBody encode_request(const std::vector<Tensor>& inputs, bool binary,
                           const std::vector<std::string>& outputs, std::string_view parameters) {
  std::string members(parameters);
  if (binary) append_parameter(members, "binary_data_output", true);
  EncodedBody body{members.empty() ? R"({"inputs":[)"
                                   : fmt::format(R"({{"parameters":{{{}}},"inputs":[)", members)};
  for (const Tensor& input : gathered(inputs)) append_tensor(body, input, binary, unmetered);
  if (!outputs.empty()) body.json += R"(],"outputs":[)";
  for (const std::string& name : outputs) {
    append_json_string(body.json += body.json.back() == '[' ? R"({"name":)" : R"(,{"name":)", name);
    body.json += binary ? R"(,"parameters":{"binary_data":true}})" : "}";
  }
  body.json += "]}";
  return body;
}

}  // namespace cotenant::codecs
