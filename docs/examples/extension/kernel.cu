// nvcc is slow on torch's headers, so they stay in operators.cpp.
#include <cstdint>
#include <string>

__global__ void twice(float *values, int64_t count) {
  int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < count) values[index] *= 2;
}

void launch_twice(float *values, int64_t count, cudaStream_t stream) {
  if (count) twice<<<(count + 255) / 256, 256, 0, stream>>>(values, count);
}

std::string nvcc_release() {
  return std::to_string(__CUDACC_VER_MAJOR__) + "." + std::to_string(__CUDACC_VER_MINOR__);
}
