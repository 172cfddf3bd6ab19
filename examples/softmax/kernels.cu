// One step of gradient descent for a linear softmax classifier. Every sum has a
// fixed order and no kernel uses atomics, so a resumed run repeats the same bits.

__device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// scores = features × weights. A block takes one class, and a thread one row.
extern "C" __global__ void forward(float *scores, const float *features, const float *weights,
                                   unsigned rows, unsigned width, unsigned classes) {
  unsigned row = thread_index(), c = blockIdx.y;
  if (row >= rows) return;
  float sum = 0;
  for (unsigned i = 0; i < width; i++) sum += features[row * width + i] * weights[i * classes + c];
  scores[row * classes + c] = sum;
}

// Turns each row of scores into the logarithms of its probabilities.
extern "C" __global__ void log_softmax(float *scores, unsigned rows, unsigned classes) {
  unsigned row = thread_index();
  if (row >= rows) return;
  float *own = scores + row * classes, highest = own[0], sum = 0;
  for (unsigned c = 1; c < classes; c++) highest = fmaxf(highest, own[c]);
  for (unsigned c = 0; c < classes; c++) sum += expf(own[c] - highest);
  float shift = highest + logf(sum);
  for (unsigned c = 0; c < classes; c++) own[c] -= shift;
}

// The sum of a value over the 32 threads of a warp.
__device__ float warp_sum(float value) {
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(0xffffffff, value, distance);
  return value;
}

// Appends the mean cross-entropy to the curve, while there is room. One warp.
extern "C" __global__ void loss(float *curve, unsigned *step, const float *picked, unsigned rows, unsigned room) {
  float sum = 0;
  for (unsigned row = threadIdx.x; row < rows; row += 32) sum -= picked[row];
  sum = warp_sum(sum);
  if (threadIdx.x == 0 && *step < room) curve[(*step)++] = sum / rows;
}

// The loss's slope in each weight. A block is one warp, and takes one weight.
extern "C" __global__ void gradient(float *slopes, const float *features, const float *scores, const int *labels,
                                    unsigned rows, unsigned width, unsigned classes) {
  unsigned i = blockIdx.x, c = blockIdx.y;
  float sum = 0;
  for (unsigned row = threadIdx.x; row < rows; row += 32) {
    float error = expf(scores[row * classes + c]) - (labels[row] == c ? 1.0f : 0.0f);
    sum += features[row * width + i] * error;
  }
  sum = warp_sum(sum);
  if (threadIdx.x == 0) slopes[i * classes + c] = sum / rows;
}

extern "C" __global__ void update(float *weights, const float *slopes, float rate, unsigned count) {
  unsigned i = thread_index();
  if (i < count) weights[i] -= rate * slopes[i];
}
