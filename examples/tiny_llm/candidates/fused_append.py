"""append_to_cache in one kernel, a CTA a token. It moves bits, so it needs no float type."""

from shoal.compiler import cuda

kernels = cuda(r"""
extern "C" __global__ void append(
    const short* keys, const short* values, short* key_cache, short* value_cache, const long long* slots,
    int token_stride, int width) {
  const long long from = blockIdx.x * token_stride, to = slots[blockIdx.x] * width;
  for (int j = threadIdx.x; j < width; j += blockDim.x) {
    key_cache[to + j] = keys[from + j];
    value_cache[to + j] = values[from + j];
  }
}
""")


def run(keys, values, key_cache, value_cache, slots):
    tokens, heads, head_size = keys.shape
    width = heads * head_size
    kernels.append[tokens, 128](keys, values, key_cache, value_cache, slots, keys.stride(0), width)
