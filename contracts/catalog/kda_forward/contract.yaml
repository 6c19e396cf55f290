name: kda_forward
description: >-
  Kimi Delta Attention over packed sequences: a delta rule with a decay for each key channel. Gates may be saturated
  and keys may repeat. The rows are one tensor-parallel shard of a layer. The baseline is FLA's chunk_kda, which
  uses FlashKDA where that is installed; without FLA it is the eager reference, which is far slower.
axes: {D: 128}
inputs:
  q: {shape: [1, T, H, D], dtype: bfloat16, scale: 0.5}
  k: {shape: [1, T, H, D], dtype: bfloat16, generator: "keys(draw(), trial)"}
  v: {shape: [1, T, H, D], dtype: bfloat16, scale: 0.5}
  g: {shape: [1, T, H, D], dtype: bfloat16, generator: "normal(0.5, 3 if saturated(trial) else 0)"}
  beta: {shape: [1, T, H], dtype: bfloat16, generator: "normal(0.5 + trial)"}
  A_log: {shape: [H], dtype: float32, generator: "uniform(15 if saturated(trial) else 1, 16).log()"}
  dt_bias: {shape: [H*D], dtype: float32, generator: "gate_bias(shape, trial)"}
  scale: {value: D ** -0.5}
  initial_state: {shape: [N, H, D, D], dtype: float32, scale: 0.25}
  cu_seqlens: {shape: [N+1], dtype: int64, host: true, generator: offsets(T)}
reference: reference.py
baseline: {function: baseline.py:run, name: FLA chunk_kda, fallback: eager}
rows:
  - {T: 1024, H: 12, N: 1}
  - {T: 2048, H: 8, N: 6}
probes:
  - {T: 150, H: 2, N: 3}
seeds: [two_stages.py]
