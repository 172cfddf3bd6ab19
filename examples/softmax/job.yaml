# Trains a linear softmax classifier. From the repository's root:
#
#   go generate ./examples                     # needs nvcc
#   python examples/softmax/reference.py data  # needs NumPy
#   sched run --dev examples/softmax/job.yaml
#   python examples/softmax/reference.py check
name: softmax
backend: nvidia
retries: 1
plan:
  steps: 100
  buffers:
    features: {file: features.npy, shape: [200, 16]}
    labels: {file: labels.npy, dtype: int32}
    weights: {dtype: float32, shape: [16, 10], persistent: true, save: weights.npy}
    curve: {dtype: float32, shape: [100], persistent: true, save: curve.npy}
    step: {dtype: uint32, shape: [1], persistent: true}
    scores: {dtype: float32, shape: [200, 10]}
    picked: {dtype: float32, shape: [200]}
    slopes: {dtype: float32, shape: [16, 10]}
  launches:
    - cubin: &kernels [kernels.sm86.cubin, kernels.sm90.cubin]
      entry: forward
      grid: [2, 10]
      block: [128]
      args: [scores, features, weights, {u32: 200}, {u32: 16}, {u32: 10}]
    - cubin: *kernels
      entry: log_softmax
      grid: [2]
      block: [128]
      args: [scores, {u32: 200}, {u32: 10}]
    - kernel: target-gather
      args: [picked, scores, labels]
    - cubin: *kernels
      entry: loss
      grid: [1]
      block: [32]
      args: [curve, step, picked, {u32: 200}, {u32: 100}]
    - cubin: *kernels
      entry: gradient
      grid: [16, 10]
      block: [32]
      args: [slopes, features, scores, labels, {u32: 200}, {u32: 16}, {u32: 10}]
    - cubin: *kernels
      entry: update
      grid: [1]
      block: [160]
      args: [weights, slopes, {f32: 0.5}, {u32: 160}]
