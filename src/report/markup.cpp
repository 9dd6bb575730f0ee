#include "report/markup.h"

#include <fmt/format.h>

#include <array>

#include "util/text.h"

namespace cotenant::report {

std::string escape(std::string_view text) {
  constexpr std::string_view kSpecial = "&<>\"'";
  std::string escaped;
  for (const char c : printable(text)) {
    if (kSpecial.find(c) == std::string_view::npos) {
      escaped += c;
    } else {
      escaped += fmt::format("&#{};", static_cast<int>(c));
    }
  }
  return escaped;
}

std::string_view palette(size_t index) {
  // After Okabe and Ito, with their yellow replaced: it is too faint on white.
  constexpr std::array<std::string_view, 8> kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                                        "#e69f00", "#56b4e9", "#6a51a3", "#8c6d31"};
  return kColours[index % kColours.size()];
}

std::string open_svg(double height, std::string_view description) {
  return fmt::format(R"(<svg viewBox="0 0 {} {:.0f}" role="img" aria-label="{}">)", kDrawingWidth,
                     height, escape(description));
}

}  // namespace cotenant::report
