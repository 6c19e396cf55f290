name: gdn_prefill
description: >-
  Gated DeltaNet over packed sequences: a delta rule with one decay for each token and head. Value head h reads
  query and key head h // (HV / H). Keys arrive normalized, and may repeat; the decay may be very strong. Without
  FlashInfer's chunk_gated_delta_rule, the baseline is the eager reference, which is far slower.
axes: {D: 128}
inputs:
  q: {shape: [T, H, D], dtype: bfloat16, scale: 0.1}
  k: {shape: [T, H, D], dtype: bfloat16, generator: "keys(normal(1), trial)"}
  v: {shape: [T, HV, D], dtype: bfloat16, scale: 0.15}
  state: {shape: [N, HV, D, D], dtype: float32, scale: 0.01}
  A_log: {shape: [HV], dtype: float32, generator: "uniform(-1, 1)"}
  a: {shape: [T, HV], dtype: bfloat16, generator: "normal(1.5, [0, -5, 12][trial % 3])"}
  dt_bias: {shape: [HV], dtype: float32, generator: "uniform(-4, 2)"}
  b: {shape: [T, HV], dtype: bfloat16, generator: "normal(1 + trial)"}
  cu_seqlens: {shape: [N+1], dtype: int64, host: true, generator: offsets(T)}
  scale: {value: D ** -0.5}
reference: reference.py
baseline: {function: baseline.py:run, name: FlashInfer chunk_gated_delta_rule, fallback: eager}
rows:  # Qwen3-Next, on one of four tensor-parallel GPUs.
  - {T: 1024, H: 4, HV: 8, N: 1}
  - {T: 2048, H: 4, HV: 8, N: 12}
probes:
  - {T: 150, H: 1, HV: 2, N: 3}
seeds: [two_stages.py]
