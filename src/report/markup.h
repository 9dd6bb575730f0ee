#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// What pages and their drawings share.
namespace cotenant::report {

// The width of every drawing, in its own coordinates.
inline constexpr double kDrawingWidth = 960;

// Text made safe for an element or a quoted attribute.
std::string escape(std::string_view text);

// Colours that stay apart for colour-blind readers. They repeat after eight.
std::string_view palette(size_t index);

// The opening tag of a drawing. `description` is read out in its place.
std::string open_svg(double height, std::string_view description);

}  // namespace cotenant::report
