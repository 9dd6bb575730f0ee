#include <gtest/gtest.h>

#include "api/openai/models.h"

namespace cotenant::openai {
namespace {

void add(Catalog& catalog, const std::string& name, const char* path) {
  const Definition definition{name, {{.path = path}}};
  catalog.set(name, {.state = Catalog::State::kReady,
                     .definition = std::make_shared<const Definition>(definition)});
}

TEST(Names, AHubModelAnswersToItsHubNameIfNoOtherDoes) {
  Catalog catalog;
  add(catalog, "embed", "hf://org/small@v1");
  add(catalog, "larger", "hf://org/small-v2");
  add(catalog, "local", "org/local");
  catalog.set("coming", {.state = Catalog::State::kLoading});
  EXPECT_EQ(served_name(catalog, "embed"), "embed");
  EXPECT_EQ(served_name(catalog, "org/small"), "embed");
  EXPECT_EQ(served_name(catalog, "hf://org/small@v1"), "embed");
  EXPECT_EQ(served_name(catalog, "org/coming"), "coming");
  for (const char* other : {"org/small@v2", "other/embed", "org/local", "org/", "/"}) {
    EXPECT_EQ(served_name(catalog, other), other);
  }
  add(catalog, "newer", "hf://org/small@v2");
  EXPECT_EQ(served_name(catalog, "org/small"), "org/small");
  EXPECT_EQ(served_name(catalog, "org/small@v2"), "newer");
}

}  // namespace
}  // namespace cotenant::openai
