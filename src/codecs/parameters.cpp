#include "codecs/parameters.h"

#include "codecs/infer_body.h"
#include "codecs/json_object.h"

namespace cotenant::codecs {

void for_each_parameter(std::string_view members,
                        const std::function<void(std::string_view, const Parameter&)>& visit) {
  if (members.empty()) return;
  const simdjson::padded_string text(fmt::format(R"({{"parameters":{{{}}}}})", members));
  simdjson::dom::parser parser;
  Object(Document(text, kUsualNesting, parser).root(), "").for_each_parameter(visit);
}

std::string checked_parameters(std::string_view members) {
  std::string checked;
  for_each_parameter(members, [&](std::string_view key, const Parameter& value) {
    append_parameter(checked, key, value);
  });
  return checked;
}

}  // namespace cotenant::codecs
