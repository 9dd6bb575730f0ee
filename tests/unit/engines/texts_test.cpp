#include "tensor/texts.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "model/hub/hub_model.h"

namespace cotenant {
namespace {

const TensorSpec kTexts{"text", DataType::kBytes, {-1}};
const TensorSpec kPairs{"text", DataType::kBytes, {-1, 2}};

TEST(Texts, CountWordsMarksPiecesAndOtherScripts) {
  EXPECT_EQ(estimated_tokens("", 100), 0);
  EXPECT_EQ(estimated_tokens("  The cat sat, didn't it?\n", 100), 9);
  EXPECT_EQ(estimated_tokens("internationalisation", 100), 5);
  EXPECT_EQ(estimated_tokens("1234567", 100), 3);
  EXPECT_EQ(estimated_tokens("今天天气很好", 100), 6);
  EXPECT_EQ(estimated_tokens(made_up_text(5000, 1), 100), 100);
}

RC_GTEST_PROP(Texts, ThatAreMadeUpHaveTheSizeThatWasAskedFor, ()) {
  const bool reranks = *rc::gen::arbitrary<bool>();
  const HubModel hub{.task = reranks ? HubTask::kReranking : HubTask::kEmbedding,
                     .max_tokens = 256};
  const int tokens = *rc::gen::inRange(8, 400);
  const int rows = *rc::gen::inRange(1, 6);
  const Tensor texts =
      made_up_texts(reranks ? kPairs : kTexts, rows, tokens, *rc::gen::inRange(0, 100));
  RC_ASSERT(texts.shape[0] == rows);
  RC_ASSERT(std::abs(hub.row_size({texts}, rows) - std::min(tokens, 256)) <= 4);
}

TEST(Texts, OfATimedBatchDifferInLengthAboutTheirSample) {
  const HubModel hub{.task = HubTask::kEmbedding, .max_tokens = 256};
  const std::vector<Tensor> row = {made_up_texts(kTexts, 1, 40, 1)};
  const Tensor batch = hub.typical_batch(row, 9).front();
  EXPECT_NEAR(hub.row_size({batch}, 9), 40, 2);
  EXPECT_GT(hub.row_size({slice_rows(batch, 0, 1)}), 2 * hub.row_size({slice_rows(batch, 1, 1)}));
  EXPECT_EQ(hub.typical_batch(row, 1).front().data, row.front().data);
}

TEST(Texts, OfAnySentencesLengthAreOneClassAndDocumentsAnother) {
  const HubModel hub{.task = HubTask::kEmbedding, .max_tokens = 256};
  EXPECT_EQ(hub.size_class(2), hub.size_class(64));
  EXPECT_NE(hub.size_class(64), hub.size_class(200));
}

TEST(Texts, AreNamedByTheirRowInTheWholeRequest) {
  EXPECT_EQ(with_row_of_whole("row 3: no image: 7", 32), "row 35: no image: 7");
  EXPECT_EQ(with_row_of_whole("row three: no image", 32), std::nullopt);
  EXPECT_EQ(with_row_of_whole("it has no rows", 32), std::nullopt);
}

}  // namespace
}  // namespace cotenant
