// The files in reports/page/, which the build embeds.
#pragma once

#include <string_view>

namespace guardbit::reports {

extern const std::string_view kPageTemplate;
extern const std::string_view kPageStyle;
extern const std::string_view kPageScript;

}  // namespace guardbit::reports
