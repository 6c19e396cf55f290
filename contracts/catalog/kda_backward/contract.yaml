name: kda_backward
description: >-
  A training step of Kimi Delta Attention: the forward pass of kda_forward, with value head h reading query and key
  head h // (HV / H), and the gradients of sum(output * do) + sum(final_state * dfinal_state). The outputs are output,
  final_state, dq, dk, dv, dg, dbeta, dA_log, ddt_bias and dinitial_state. The baseline is FLA's chunk_kda; without FLA
  it is autograd through the eager reference, which is far slower.
axes: {D: 128}
inputs:
  q: {shape: [1, T, H, D], dtype: bfloat16}
  k: {shape: [1, T, H, D], dtype: bfloat16, generator: "keys(draw(), trial)"}
  v: {shape: [1, T, HV, D], dtype: bfloat16}
  g: {shape: [1, T, HV, D], dtype: bfloat16, generator: "normal(0.1 + trial / 2, [0, -4, 2][trial % 3])"}
  beta: {shape: [1, T, HV], dtype: bfloat16, generator: normal(1)}
  A_log: {shape: [HV], dtype: float32, generator: "uniform(1, 2).log()"}
  dt_bias: {shape: [HV*D], dtype: float32, generator: normal(0.1)}
  scale: {value: D ** -0.5}
  initial_state: {shape: [N, HV, D, D], dtype: float32, scale: 0.02}
  cu_seqlens: {shape: [N+1], dtype: int64, host: true, generator: offsets(T)}
  do: {shape: [1, T, HV, D], dtype: bfloat16, scale: 0.1}
  dfinal_state: {shape: [N, HV, D, D], dtype: float32, scale: 0.1}
reference: reference.py
baseline: {function: baseline.py:run, name: FLA chunk_kda, fallback: eager}
rows:
  - {T: 1024, H: 2, HV: 4, N: 4}
  - {T: 512, H: 4, HV: 8, N: 2}
probes:
  - {T: 45, H: 1, HV: 2, N: 2}
seeds: [both_walks.py]
