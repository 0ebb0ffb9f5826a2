__global__ void twice(float *values) { values[threadIdx.x] *= 2; }

int kernel_compiler() { return __GNUC__; }
