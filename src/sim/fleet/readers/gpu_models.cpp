#include "sim/fleet/readers/gpu_models.h"

#include <algorithm>
#include <string>

#include "util/text.h"

namespace cotenant::fleet {
namespace {

struct KnownModel {
  std::string_view words;
  double mib;  // With ECC on, where that costs memory.
};

// The first that matches counts.
constexpr KnownModel kModels[] = {
    {"k80", 11441},      {"m60", 7680},        {"p4", 7680},         {"p40", 23040},
    {"p100", 12288},     {"v100s", 32768},     {"v100", 16384},      {"t4", 15360},
    {"t4g", 15360},      {"a2", 15356},        {"a16", 15356},       {"a10", 23028},
    {"a10g", 23028},     {"a30", 24576},       {"a40", 46068},       {"a100", 40960},
    {"a800", 40960},     {"l4", 23034},        {"l20", 46068},       {"l40 cnx", 23034},
    {"l40", 46068},      {"l40s", 46068},      {"h20 3e", 143771},   {"h20", 97871},
    {"h100 nvl", 95830}, {"h100 pcie", 81559}, {"h100 80gb", 81559}, {"h100 sxm5 80gb", 81559},
    {"h100", 65247},     {"h800", 81559},      {"h200", 143771},     {"gh200", 97871},
    {"b200", 183359},    {"gb200", 189471},    {"a4000", 15352},     {"a5000", 23028},
    {"a6000", 46068},    {"6000 ada", 46068},  {"pro 6000", 97887},  {"rtx 6000", 23040},
    {"rtx 8000", 46080}, {"titan rtx", 24576}, {"1080 ti", 11264},   {"2080 ti", 11264},
    {"3060", 8192},      {"3070", 8192},       {"3080", 10240},      {"3090", 24576},
    {"4060", 8188},      {"4070", 12282},      {"4080", 16376},      {"4090", 24564},
    {"5080", 16303},     {"5090 d v2", 24455}, {"5090", 32607}};

// In lower case, with a space before and after each word.
std::string words_of(std::string_view model) {
  std::string words = ' ' + lowercase(model) + ' ';
  std::ranges::replace_if(words, [](char c) { return c == '-' || c == '_'; }, ' ');
  return words;
}

std::optional<double> number_before(std::string_view word, std::string_view suffix) {
  if (!word.ends_with(suffix)) return std::nullopt;
  const auto number = parse_integer(word.substr(0, word.size() - suffix.size()));
  if (!number || *number <= 0 || *number > 1024) return std::nullopt;
  return static_cast<double>(*number);
}

}  // namespace

std::optional<double> model_memory_gib(std::string_view model) {
  const std::string words = words_of(model);
  const auto has = [&](std::string_view part) {
    return words.find(' ' + std::string(part) + ' ') != std::string::npos;
  };
  if (has("laptop")) return std::nullopt;
  const std::vector<std::string_view> parts = split(trim(words), ' ');
  // A virtual GPU, such as "A10-4Q", has only that many GiB of its card.
  for (const std::string_view series : {"q", "c", "b", "a"}) {
    if (const auto gib = number_before(parts.back(), series)) return gib;
  }
  const auto* const known =
      std::ranges::find_if(kModels, [&](const KnownModel& one) { return has(one.words); });
  // The size in the name of a GH200 is its processor's memory, and an H100's is rounded up.
  if (!has("gh200") && !has("h100")) {
    for (const std::string_view part : parts) {
      if (const auto gib = number_before(part, "gb")) return gib;
    }
  }
  if (known == std::end(kModels)) return std::nullopt;
  return known->mib / 1024;
}

double common_memory_gib(double used_gib) {
  for (const double size : {32, 40, 48, 80, 96, 141, 192}) {
    if (size >= used_gib) return size;
  }
  return used_gib;
}

double mig_share(std::string_view profile, std::string_view model) {
  const std::string words = words_of(model);
  const bool has_four =
      words.find(" a30 ") != std::string::npos || words.find(" pro ") != std::string::npos;
  for (const std::string_view part : split(profile, '.')) {
    if (const auto slices = number_before(part, "g")) {
      return std::min(1.0, *slices / (has_four ? 4 : 7));
    }
  }
  return 1;
}

}  // namespace cotenant::fleet
