#include "report/page.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "report/markup.h"

namespace cotenant::report {
namespace {

constexpr std::string_view kStyle = R"(
body{font:15px/1.5 system-ui,"Segoe UI",Helvetica,Arial,sans-serif;color:#1c2430;background:#fff;
max-width:960px;margin:28px auto;padding:0 20px;overflow-wrap:break-word}
h1{font-size:26px;line-height:1.2;margin:0}
h2{font-size:18px;margin:28px 0 8px}
.subtitle{color:#566070;margin:4px 0 18px}
.headlines{display:flex;flex-wrap:wrap;gap:12px;margin:16px 0}
.headlines div{flex:1 1 150px;background:#f1f5f9;border-radius:8px;padding:10px 14px;
font-size:13px;line-height:1.35;color:#566070}
.headlines b{display:block;font-size:25px;color:#1c2430}
.table{overflow-x:auto;margin:12px 0}
table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}
th,td{padding:4px 10px;text-align:left;border-bottom:1px solid #e2e6ec}
th{font-size:13px;color:#566070;border-bottom-color:#aab2bf;vertical-align:bottom}
.number{text-align:right}
figure{margin:14px 0;break-inside:avoid}
figcaption{display:flex;flex-wrap:wrap;gap:0 16px;font-size:13px;align-items:baseline}
figcaption b{font-size:14px;margin-right:auto}
figcaption i{display:inline-block;width:18px;margin:0 6px 3px 0;border-top:3px solid}
figure>svg{display:block;width:100%;font-size:12px;fill:#566070}
li{margin:3px 0}
)";

bool is_number_column(const Table& rows, size_t column) {
  return column > 0 && std::all_of(rows.begin() + 1, rows.end(), [&](const auto& row) {
           if (column >= row.size()) return true;
           const size_t first = row[column].find_first_not_of("+-$");
           return first == std::string::npos ||
                  std::isdigit(static_cast<unsigned char>(row[column][first])) != 0;
         });
}

}  // namespace

Page::Page(std::string_view title, std::string_view subtitle)
    : title_(escape(title)),
      body_(fmt::format("<h1>{}</h1>\n<p class=\"subtitle\">{}</p>\n", title_, escape(subtitle))) {}

void Page::heading(std::string_view text) { body_ += fmt::format("<h2>{}</h2>\n", escape(text)); }

void Page::list(const std::vector<std::string>& items) {
  body_ += "<ul>\n";
  for (const std::string& item : items) body_ += fmt::format("<li>{}</li>\n", escape(item));
  body_ += "</ul>\n";
}

void Page::headlines(const std::vector<Headline>& items) {
  body_ += "<div class=\"headlines\">\n";
  for (const Headline& item : items) {
    body_ += fmt::format("<div><b>{}</b>{}</div>\n", escape(item.value), escape(item.label));
  }
  body_ += "</div>\n";
}

void Page::table(const Table& rows) {
  if (rows.empty()) return;
  std::vector<bool> is_number;
  body_ += "<div class=\"table\"><table>\n";
  for (const auto& row : rows) {
    body_ += "<tr>";
    for (size_t column = 0; column < row.size(); ++column) {
      if (column == is_number.size()) is_number.push_back(is_number_column(rows, column));
      body_ += fmt::format("<{0}{1}>{2}</{0}>", &row == &rows.front() ? "th" : "td",
                           is_number[column] ? " class=\"number\"" : "", escape(row[column]));
    }
    body_ += "</tr>\n";
  }
  body_ += "</table></div>\n";
}

void Page::chart(const Chart& chart) { figure(chart.title, legend_of(chart), draw(chart)); }

void Page::figure(std::string_view caption, const std::vector<LegendEntry>& legend,
                  std::string_view svg) {
  body_ += fmt::format("<figure><figcaption><b>{}</b>", escape(caption));
  for (const LegendEntry& entry : legend) {
    body_ += fmt::format(R"(<span><i style="border-top:3px {} {}"></i>{}</span>)",
                         entry.dashed ? "dotted" : "solid", entry.colour, escape(entry.name));
  }
  body_ += fmt::format("</figcaption>\n{}</figure>\n", svg);
}

std::string Page::html() const {
  return fmt::format(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
      "<title>{}</title>\n<style>{}</style>\n</head>\n<body>\n{}</body>\n</html>\n",
      title_, kStyle, body_);
}

}  // namespace cotenant::report
