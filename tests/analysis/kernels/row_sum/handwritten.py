"""PTX by hand: a token-based mbarrier, and a function call."""

import torch

from shoal.compiler import ptx

kernels = ptx("""
.version 8.0
.target sm_80
.address_size 64

.func (.reg .f32 total) sum_of(.reg .b32 at, .reg .b32 count) {
  .reg .pred more; .reg .f32 value; .reg .b32 i;
  mov.f32 total, 0f00000000;
  mad.lo.u32 i, count, 4, at;
next:
  sub.u32 i, i, 4;
  ld.shared.f32 value, [i];
  add.f32 total, total, value;
  setp.gt.u32 more, i, at;
  @more bra next;
  ret;
}

.visible .entry k(.param .u64 x, .param .u64 out, .param .u32 length) {
  .shared .f32 part[64];
  .shared .b64 gate;
  .reg .pred first, p; .reg .b32 t, i, n, row, at; .reg .b64 address, token; .reg .f32 sum, value;
  mov.u32 t, %tid.x;
  mov.u32 row, %ctaid.x;
  ld.param.u32 n, [length];
  setp.eq.u32 first, t, 0;
  @first mbarrier.init.shared.b64 [gate], 64;
  bar.sync 0;
  mov.f32 sum, 0f00000000;
  mov.u32 i, t;
load:
  ld.param.u64 address, [x];
  mad.lo.u32 at, row, n, i;
  mad.wide.u32 address, at, 4, address;
  ld.f32 value, [address];
  add.f32 sum, sum, value;
  add.u32 i, i, 64;
  setp.lt.u32 p, i, n;
  @p bra load;
  mov.u32 at, part;
  mad.lo.u32 i, t, 4, at;
  st.shared.f32 [i], sum;
  mbarrier.arrive.shared.b64 token, [gate];
  @!first ret;
poll:
  mbarrier.test_wait.shared.b64 p, [gate], token;
  @!p bra poll;
  call (sum), sum_of, (at, 64);
  ld.param.u64 address, [out];
  mad.wide.u32 address, row, 4, address;
  st.f32 [address], sum;
}
""")


def run(x):
    out = torch.empty(x.shape[0], dtype=x.dtype, device=x.device)
    kernels.k[x.shape[0], 64](x, out, x.shape[1])
    return out
