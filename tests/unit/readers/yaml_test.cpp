#include <gmock/gmock.h>

#include "config/yaml_section.h"

namespace cotenant::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Each level refers `width` times to the one before.
std::string levels(int count, int width, bool merges) {
  std::string text = "{k0: &k0 {a: 1}";
  for (int level = 1; level <= count; ++level) {
    std::string aliases;
    for (int i = 0; i < width; ++i) aliases += fmt::format("*k{} ,", level - 1);
    text += fmt::format(", k{0}: &k{0} {{{1}: [{2}]}}", level, merges ? "<<" : "all", aliases);
  }
  return text + "}";
}

TEST(Yaml, AliasesThatMultiplyAreRefused) {
  for (const bool merges : {true, false}) {
    const std::string text = levels(8, 30, merges);
    EXPECT_THAT([&] { YamlValue::parse(text, "c.yaml"); },
                ThrowsMessage<InputError>(HasSubstr("c.yaml:1: aliases")));
    EXPECT_THAT([&] { YamlValue::embedded("key", text, {"config.pbtxt", 7}); },
                ThrowsMessage<InputError>(HasSubstr("config.pbtxt:7: aliases")));
  }
}

TEST(Yaml, AValueThatHoldsItselfIsRefused) {
  for (const char* text : {"&a {<<: *a }", "&a [*a , *a ]", "&a {key: *a }", "&a {*a : 1}"}) {
    EXPECT_THAT([&] { YamlValue::parse(text, "c.yaml"); },
                ThrowsMessage<InputError>(HasSubstr("refers to itself")));
  }
}

TEST(Yaml, ALongChainOfMergesIsRead) {
  const YamlValue last = YamlValue::parse(levels(40, 1, true), "c.yaml").entries().back();
  EXPECT_EQ(YamlSection(last, {"a"}).get("a").integer(0), 1);
}

}  // namespace
}  // namespace cotenant::testing
