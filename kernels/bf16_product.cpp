#include "kernels/bf16_product.h"

#include <ATen/Parallel.h>
#include <ATen/native/CPUBlas.h>
#include <ATen/ops/empty.h>
#include <hwy/aligned_allocator.h>

#include <algorithm>

#include "kernels/cpu_target.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

using simd::kPanelColumns;

// A panel this deep takes 256 KB, and stays in the L2 cache while the rows pass over it.
constexpr int64_t kPanelDepth = 2048;

// Whether oneDNN has AMX at hand, and may use it.
bool has_amx() { return at::native::cpublas::could_pack(at::kBFloat16); }

// Rows `first` to `last`, or to the end.
simd::Matrix some_rows(simd::Matrix m, int64_t first, int64_t last) {
  m.data = static_cast<char*>(m.data) + first * m.row_stride * simd::size_of(m.format);
  m.rows = std::min(last, m.rows) - first;
  return m;
}

simd::Matrix some_columns(simd::Matrix m, int64_t first, int64_t last) {
  m.data = static_cast<char*>(m.data) + first * m.column_stride * simd::size_of(m.format);
  m.columns = std::min(last, m.columns) - first;
  return m;
}

// x, or a copy, with dense rows of a padded depth.
at::Tensor with_padded_rows(const at::Tensor& x) {
  const int64_t depth = simd::padded_depth(x.size(1));
  if (x.stride(1) == 1 && x.size(1) == depth && x.stride(0) >= depth) return x;
  // A line between rows keeps them out of each other's sets in the cache.
  const int64_t stride = depth + simd::kPaddedDepth;
  const int64_t groups = ceil_div(x.size(0), kPanelColumns);
  const at::Tensor copy = at::empty({groups * kPanelColumns, stride}, x.options());
  const simd::Matrix from = as_matrix(x);
  auto* pairs = static_cast<uint32_t*>(copy.data_ptr());
  at::parallel_for(0, groups, grain_size(kPanelColumns * depth), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin * kPanelColumns; row < end * kPanelColumns; row += kPanelColumns)
      simd::fill_rows(some_rows(from, row, row + kPanelColumns), pairs + row * stride / 2,
                      stride / 2);
  });
  return copy.narrow(0, 0, x.size(0)).narrow(1, 0, depth);
}

// As simd::multiply_bf16_panel. oneDNN compiles a kernel for each shape, so it gets few of them.
void multiply_panel_on_amx(const simd::Matrix& x, const uint32_t* panel, const simd::Matrix& out,
                           bool adds) {
  constexpr int64_t kRows = 32;
  for (int64_t top = 0; top < x.rows; top += kRows) {
    const simd::Matrix rows = some_rows(x, top, top + kRows);
    at::native::cpublas::brgemm(rows.rows, out.columns, x.columns, x.row_stride, kPanelColumns,
                                out.row_stride, adds, static_cast<const at::BFloat16*>(rows.data),
                                reinterpret_cast<const at::BFloat16*>(panel),
                                static_cast<float*>(some_rows(out, top, top + kRows).data));
  }
  at::native::cpublas::brgemm_release();
}

}  // namespace

bool multiplies_in_bf16(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kBFloat16 && has_bf16_products();
}

std::vector<simd::Bf16Row> bf16_rows(const at::Tensor& x, const at::Tensor& out) {
  const auto* inputs = static_cast<const uint16_t*>(x.const_data_ptr());
  auto* outputs = out.data_ptr<float>();
  std::vector<simd::Bf16Row> rows(x.size(0));
  for (int64_t row = 0; row < x.size(0); ++row)
    rows[row] = {inputs + row * x.stride(0), outputs + row * out.stride(0)};
  return rows;
}

void multiply_bf16(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& out) {
  // Fewer rows do not repay the filling of panels.
  if (x.size(0) >= (has_amx() ? 32 : 128))
    return multiply_bf16_in_panels(x, weight, out, /*adds=*/false);
  const std::vector<simd::Bf16Row> rows = bf16_rows(x, out);
  const at::Tensor dense = weight.stride(1) == 1 ? weight : weight.contiguous();
  const simd::Matrix matrix = as_matrix(dense);
  at::parallel_for(0, matrix.rows, grain_size(x.numel()), [&](int64_t begin, int64_t end) {
    simd::multiply_bf16(rows, matrix, {begin, end});
  });
}

void multiply_bf16_in_panels(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& out,
                             bool adds) {
  const at::Tensor padded = with_padded_rows(x);
  const simd::Matrix inputs = as_matrix(padded);
  const simd::Matrix weights = as_matrix(weight);
  const simd::Matrix sums = as_matrix(out);
  const auto multiply = has_amx() ? multiply_panel_on_amx : simd::multiply_bf16_panel;

  // Where there are more threads than panels, several fill the same one and share out the rows.
  const int64_t panels = ceil_div(weights.rows, kPanelColumns);
  const int64_t height =
      ceil_div(inputs.rows, ceil_div(at::get_num_threads(), panels) * kPanelColumns) *
      kPanelColumns;
  const int64_t tasks = panels * ceil_div(inputs.rows, height);
  at::parallel_for(0, tasks, grain_size(height * inputs.columns), [&](int64_t begin, int64_t end) {
    hwy::AlignedVector<uint32_t> panel(std::min(kPanelDepth, inputs.columns) / 2 * kPanelColumns);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t top = task / panels * height;
      const int64_t left = task % panels * kPanelColumns;
      const simd::Matrix part = some_rows(weights, left, left + kPanelColumns);
      for (int64_t k = 0; k < weights.columns; k += kPanelDepth) {
        simd::fill_panel(some_columns(part, k, k + kPanelDepth), panel.data());
        multiply(some_columns(some_rows(inputs, top, top + height), k, k + kPanelDepth),
                 panel.data(),
                 some_columns(some_rows(sums, top, top + height), left, left + kPanelColumns),
                 adds || k > 0);
      }
    }
  });
}

}  // namespace guardbit
