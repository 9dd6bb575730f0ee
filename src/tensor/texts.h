#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tensor/tensor.h"

// Texts and images, as the rows of a BYTES tensor.
namespace cotenant {

// About how many tokens a subword tokeniser makes of the text, without its special ones, and at
// most `most`. It reads no more of the text than those need.
int estimated_tokens(std::string_view text, int most);

// English prose of about that many tokens, and at least one word.
std::string made_up_text(int tokens, uint64_t seed);

// Rows of prose for an input that takes a text a row, or a query and a document. `tokens` is about
// what a row comes to, with a tokeniser's special ones.
Tensor made_up_texts(const TensorSpec& input, int rows, int tokens, uint64_t seed);

// Rows of a small picture's file.
Tensor made_up_images(const TensorSpec& input, int rows);

// For a message that starts with "row N: " about part of a request, which began at `first_row`: the
// same message about the whole request. Nothing for any other message.
std::optional<std::string> with_row_of_whole(std::string_view message, int64_t first_row);

}  // namespace cotenant
