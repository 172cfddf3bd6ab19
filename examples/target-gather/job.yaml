# For each of 1024 rows of logits, pick the one at that row's target.
name: target-gather
backend: nvidia
plan:
  arena: coppelius
  buffers:
    logits: {dtype: float32, shape: [1024, 12288], fill: {seed: 1, low: -8, high: 8}}
    targets: {dtype: uint32, shape: [1024], fill: {seed: 2, high: 12288}}
    correct: {dtype: float32, shape: [1024], save: correct.npy}
  launches:
    - kernel: target-gather
      with: {rows: 1024, vocabulary: 12288}
      args: [correct, logits, targets]
