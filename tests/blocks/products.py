"""Sound products on any block format. They decode with guardbit, and so try only the sums."""

import guardbit

PAIRS = [
    ("deepseek_activations", "deepseek_weights"),
    ("fp8_tensor", "fp8_tensor"),
    ("fp8_token element=e4m3fnuz", "fp8_channel element=e4m3fnuz"),
    ("mxfp8 swizzled", "mxfp8_e5m2 swizzled"),
    ("mxfp6_e2m3", "mxfp6_e3m2 packing=low_first"),
    ("mxfp8", "mxfp4"),
    ("nvfp4 swizzled", "nvfp4_compressed"),
    ("int8_token", "int8_channel"),
    ("none", "gptq"),
    ("none", "awq"),
    ("none", "int4_compressed zeros"),
    ("none", "nvfp4"),
    ("q8_0", "q4_0"),
    ("q8_0", "q4_k"),
    ("none", "q5_k"),
    ("none", "q6_k"),
    ("none", "gguf_mxfp4"),
]


def activations(x, x_scales, x_format, tensor_scale):
    if x_format == "none":
        return x.float()
    if x.is_floating_point() and x.itemsize > 1:
        x, x_scales = guardbit.quantize(x, x_format, tensor_scale=tensor_scale)
    return guardbit.dequantize(x, x_scales, x_format, tensor_scale=tensor_scale)


def product(x, x_scales, w, w_scales, x_format, w_format, dtype, *more):
    bias, x_whole, w_whole, zeros, groups = more
    w = guardbit.dequantize(w, w_scales, w_format, tensor_scale=w_whole, zeros=zeros, groups=groups)
    if x_format == "none":
        w = w.to(dtype).float()
    out = activations(x, x_scales, x_format, x_whole) @ w.T
    return (out if bias is None else out + bias).to(dtype)


def grouped_product(x, x_scales, w, w_scales, ids, x_format, w_format, dtype, *more):
    bias, x_whole, w_whole, zeros, groups = more
    w = guardbit.dequantize(w, w_scales, w_format, tensor_scale=w_whole, zeros=zeros, groups=groups)
    x = activations(x, x_scales, x_format, x_whole)
    out = x.new_zeros(len(x), w.size(1))
    for expert in range(len(w)):
        out[ids == expert] = x[ids == expert] @ w[expert].T + (0 if bias is None else bias[expert])
    return out.to(dtype)
