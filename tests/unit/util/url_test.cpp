#include "util/url.h"

#include <gmock/gmock.h>

namespace cotenant {
namespace {

using ::testing::FieldsAre;
using ::testing::Optional;

TEST(Url, IsCutIntoItsParts) {
  EXPECT_THAT(parse_url("HTTPS://[::1]:6443/a/b//"),
              Optional(FieldsAre("https", "[::1]:6443", "::1", "6443", "/a/b")));
  EXPECT_THAT(parse_url("http://[::1]"), Optional(FieldsAre("http", "[::1]", "::1", "", "")));
  EXPECT_THAT(parse_url("node/"), Optional(FieldsAre("", "node", "node", "", "")));
}

TEST(Url, WhatCouldNotStandInARequestIsNone) {
  for (const char* text : {"", "://a", "http://", "a:", "a:0", "a:65536", "a b", "a/\r\nHost:b"}) {
    EXPECT_FALSE(parse_url(text)) << text;
  }
}

TEST(Url, ANameStaysOnePartOfIt) { EXPECT_EQ(percent_encoded("a-1/é?&"), "a-1%2F%C3%A9%3F%26"); }

}  // namespace
}  // namespace cotenant
