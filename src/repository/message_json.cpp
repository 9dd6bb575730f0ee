#include "repository/message_json.h"

#include <fmt/format.h>
#include <google/protobuf/message.h>

#include <cmath>

#include "codecs/json_text.h"

namespace cotenant::repository {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;

void append_message(std::string& out, const pb::Message& message);

// `index` is -1 for a field that is not repeated.
void append_value(std::string& out, const pb::Message& message, const Field* field, int index) {
  const pb::Reflection& reflection = *message.GetReflection();
  const auto get = [&](auto single, auto repeated) -> decltype(auto) {
    return index < 0 ? (reflection.*single)(message, field)
                     : (reflection.*repeated)(message, field, index);
  };
  const auto write = [&](auto value) { out += fmt::format("{}", value); };
  const auto write_real = [&](auto value) { write(std::isfinite(value) ? value : 0); };
  using R = pb::Reflection;
  switch (field->cpp_type()) {
    case Field::CPPTYPE_INT32:
      return write(get(&R::GetInt32, &R::GetRepeatedInt32));
    case Field::CPPTYPE_INT64:
      return write(get(&R::GetInt64, &R::GetRepeatedInt64));
    case Field::CPPTYPE_UINT32:
      return write(get(&R::GetUInt32, &R::GetRepeatedUInt32));
    case Field::CPPTYPE_UINT64:
      return write(get(&R::GetUInt64, &R::GetRepeatedUInt64));
    case Field::CPPTYPE_BOOL:
      return write(get(&R::GetBool, &R::GetRepeatedBool));
    case Field::CPPTYPE_FLOAT:
      return write_real(get(&R::GetFloat, &R::GetRepeatedFloat));
    case Field::CPPTYPE_DOUBLE:
      return write_real(get(&R::GetDouble, &R::GetRepeatedDouble));
    case Field::CPPTYPE_ENUM:
      return codecs::append_json_string(out, get(&R::GetEnum, &R::GetRepeatedEnum)->name());
    case Field::CPPTYPE_STRING:
      return codecs::append_json_string(out, get(&R::GetString, &R::GetRepeatedString));
    case Field::CPPTYPE_MESSAGE:
      return append_message(out, index < 0 ? reflection.GetMessage(message, field)
                                           : reflection.GetRepeatedMessage(message, field, index));
  }
}

void append_map_entry(std::string& out, const pb::Message& entry) {
  const Field* key = entry.GetDescriptor()->map_key();
  const char* quote = key->cpp_type() == Field::CPPTYPE_STRING ? "" : "\"";
  out += quote;
  append_value(out, entry, key, -1);
  (out += quote) += ':';
  append_value(out, entry, entry.GetDescriptor()->map_value(), -1);
}

// Protobuf's own printer writes 64-bit integers as strings, and clients index with `dims`.
void append_message(std::string& out, const pb::Message& message) {
  const pb::Reflection& reflection = *message.GetReflection();
  out += '{';
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const Field* field = message.GetDescriptor()->field(i);
    if (field->has_presence() && !reflection.HasField(message, field)) continue;
    if (out.back() != '{') out += ',';
    codecs::append_json_string(out, field->name());
    out += ':';
    if (!field->is_repeated()) {
      append_value(out, message, field, -1);
      continue;
    }
    out += field->is_map() ? '{' : '[';
    for (int index = 0; index < reflection.FieldSize(message, field); ++index) {
      if (index > 0) out += ',';
      if (field->is_map()) {
        append_map_entry(out, reflection.GetRepeatedMessage(message, field, index));
      } else {
        append_value(out, message, field, index);
      }
    }
    out += field->is_map() ? '}' : ']';
  }
  out += '}';
}

}  // namespace

std::string message_json(const pb::Message& message) {
  std::string json;
  append_message(json, message);
  return json;
}

}  // namespace cotenant::repository
