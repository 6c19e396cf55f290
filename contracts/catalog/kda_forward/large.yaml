description: Here the rows are the whole layer instead, sized for a real GPU.
reference: in_spans.py
rows:
  - {T: 8192, H: 96, N: 1}
  - {T: 8192, H: 64, N: 6, cu_seqlens: [0, 1300, 1847, 3895, 4858, 5129, 8192]}
probes:
  - {T: 330, H: 2, N: 2, cu_seqlens: [0, 301, 330]}
seeds: [two_stages.py]
