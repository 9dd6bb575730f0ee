#include "util/url.h"

#include <gmock/gmock.h>

namespace cotenant {
namespace {

using ::testing::FieldsAre;
using ::testing::Optional;

TEST(Url, IsCutIntoItsParts) {
  EXPECT_THAT(parse_url("HTTPS://[::1]:6443/a/b//"),
              Optional(FieldsAre("https", "[::1]:6443", "::1", "6443", "/a/b", "", "")));
  EXPECT_THAT(parse_url("http://[::1]"),
              Optional(FieldsAre("http", "[::1]", "::1", "", "", "", "")));
  EXPECT_THAT(parse_url("node/"), Optional(FieldsAre("", "node", "node", "", "", "", "")));
  EXPECT_THAT(parse_url("http://me:p@w@node:1?a=/b#c"),
              Optional(FieldsAre("http", "node:1", "node", "1", "", "me:p@w", "a=/b")));
}

TEST(Url, IsShownWithoutItsSecretsEvenIfItIsInvalid) {
  EXPECT_EQ(redacted_url("http://node:1/a"), "http://node:1/a");
  EXPECT_EQ(redacted_url("http://me:pw@node:1/a?key=pw"), "http://***@node:1/a?***");
  for (const char* url : {"me:pw@node", "http://me:pw/pw@node", "http://me:pw?pw@node", "node#pw",
                          "node?to=a@b&key=pw", "me:pw://pw@node", "http://me:pw pw@node"}) {
    EXPECT_EQ(redacted_url(url).find("pw"), std::string::npos) << url;
  }
}

TEST(Url, WhatCouldNotStandInARequestIsNone) {
  for (const char* text : {"", "://a", "http://", "a:", "a:0", "a:65536", "a b", "a/\r\nHost:b"}) {
    EXPECT_FALSE(parse_url(text)) << text;
  }
}

TEST(Url, ANameStaysOnePartOfIt) { EXPECT_EQ(percent_encoded("a-1/é?&"), "a-1%2F%C3%A9%3F%26"); }

}  // namespace
}  // namespace cotenant
