#include "util/text.h"

#include <gtest/gtest.h>

#include "util/escape.h"

namespace cotenant {
namespace {

TEST(Text, SizesTakeBinaryAndDecimalUnits) {
  EXPECT_EQ(parse_bytes("512"), 512U);
  EXPECT_EQ(parse_bytes("512M"), 512U << 20);
  EXPECT_EQ(parse_bytes("1.5GiB"), 1536U << 20);
  EXPECT_EQ(parse_bytes("2Gi"), 2048U << 20);
  EXPECT_EQ(parse_bytes("2 GB"), 2'000'000'000U);
  for (const char* bad : {"", "G", "-1G", "1X", "1GiBs", "99999999999T"}) {
    EXPECT_FALSE(parse_bytes(bad)) << bad;
  }
}

TEST(Text, NumbersAreWholeAndFinite) {
  EXPECT_EQ(parse_number(" +1e3 "), 1000);
  for (const char* bad : {"", "1x", "nan", "inf", "1e999"}) EXPECT_FALSE(parse_number(bad)) << bad;
  EXPECT_FALSE(parse_integer("1.5"));
}

TEST(Text, SuggestsTheNearestWordOrListsThemAll) {
  const std::vector<std::string> known = {"name", "slo_ms", "rate"};
  EXPECT_EQ(suggestion("slo", known), "; did you mean 'slo_ms'?");
  EXPECT_EQ(suggestion("Rates", known), "; did you mean 'rate'?");
  EXPECT_EQ(suggestion("zzzzzzzz", known), "; expected one of: name, slo_ms, rate");
}

TEST(Text, TablesAlignNumbersAndDefuseControlCharacters) {
  EXPECT_EQ(format_table({{"model", "p99"}, {"a\n", "7"}, {"é", "12.5"}}),
            "model   p99\na\\x0a     7\né      12.5\n");
}

TEST(Text, ControlsAndBrokenBytesAreSpelledOut) {
  EXPECT_EQ(printable("\x1b\x7f\xc2\x9b\xe2\x80\xa8"), R"(\x1b\x7f\u009b\u2028)");
  EXPECT_EQ(printable("\u202e\u2066x\u2069\u202c"), R"(\u202e\u2066x\u2069\u202c)");
  // A lone C1 byte, an overlong ESC, a surrogate, a code past Unicode, and a character cut short.
  EXPECT_EQ(printable("\x9b \xc0\x9b \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x80"),
            R"(\x9b \xc0\x9b \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x80)");
  for (const char* name : {"modèle", "模型", "نموذج", "Û›", "👩\u200d🔬"})
    EXPECT_EQ(printable(name), name);
}

TEST(Text, JsonKeepsItsValueAndItsLines) {
  EXPECT_EQ(printable_json("[\n\"é\x7f\xc2\x9b\"]"), "[\n\"é\\u007f\\u009b\"]");
}

}  // namespace
}  // namespace cotenant
