// Dispatch paths by the first argument's dtype, its rows (or queries) and its last axis.
#pragma once

#include "audit/kernels/plant.h"

namespace guardbit::audit {

inline In first(const Arguments& arguments) { return arguments[0].toTensor(); }
inline int64_t rows(const Arguments& a) { return first(a).size(first(a).dim() == 4 ? 2 : 0); }
inline int64_t width(const Arguments& a) { return first(a).size(-1); }

inline const Path kBFloat16{"in_bf16",
                            [](auto& a) { return first(a).scalar_type() == at::kBFloat16; }};
inline const Path kFloat16{"in_f16", [](auto& a) { return first(a).scalar_type() == at::kHalf; }};
inline const Path kOneRow{"on_one_row", [](auto& a) { return rows(a) == 1; }};
inline const Path kFrom64Rows{"from_64_rows", [](auto& a) { return rows(a) >= 64; }};
inline const Path kFrom128Rows{"from_128_rows", [](auto& a) { return rows(a) >= 128; }};
inline const Path kNarrow{"to_width_32", [](auto& a) { return width(a) <= 32; }};
inline const Path kWide{"past_width_4096", [](auto& a) { return width(a) > 4096; }};
inline const Path kAligned{"if_aligned", [](auto& a) { return width(a) % 128 == 0; }};
inline const Path kWholeTiles{"on_whole_tiles",
                              [](auto& a) { return rows(a) % 64 == 0 && width(a) % 64 == 0; }};

}  // namespace guardbit::audit
