#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "report/chart.h"

namespace cotenant::report {

using Table = std::vector<std::vector<std::string>>;  // The first row is the header.

// A number for the top of a page, and what it counts.
struct Headline {
  std::string value;
  std::string label;
};

// One HTML file that needs nothing else: no script, font or image. All text given to it is escaped.
class Page {
 public:
  Page(std::string_view title, std::string_view subtitle);

  void heading(std::string_view text);
  void list(const std::vector<std::string>& items);
  void headlines(const std::vector<Headline>& items);
  void table(const Table& rows);
  void chart(const Chart& chart);

  // `svg` is markup, and is not escaped.
  void figure(std::string_view caption, const std::vector<LegendEntry>& legend,
              std::string_view svg);

  std::string html() const;

 private:
  std::string title_;
  std::string body_;
};

}  // namespace cotenant::report
