# yaml-language-server: $schema=matrix.schema.json
environments: # one row each; the first is the baseline
  - {cuda: [11.8, 12.4, 12.6], torch: 2.6.0}
  - {cuda: 12.8, torch: 2.6.0, wheel: cu126}
  - {cuda: 12.8, torch: 2.7.1}
fallback: # for a GPU that can run fewer than two of those
  - {cuda: [12.8, 12.9, 13.0], torch: 2.9.1} # RTX 50, B200
  - {cuda: 11.8, torch: 2.7.1} # drivers before 525
workloads:
  - mnist-mlp
  - {builtin: mnist-resnet, gpu_only: true}
repeats: 10
