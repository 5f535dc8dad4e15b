// The text of page.html, page.css and page.js.
#pragma once

#include <string_view>

namespace plait::report {

extern const std::string_view kPageMarkup;
extern const std::string_view kPageStyle;
extern const std::string_view kPageScript;

}  // namespace plait::report
