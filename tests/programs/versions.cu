// Prints the version of each library, and compiles a kernel with NVRTC. Needs no GPU.
#include <cstdio>

#ifdef LITTLE_OF_CUB
#include <cub/block/block_reduce.cuh>
#else
#include <cub/cub.cuh>
#endif
#include <cublas_v2.h>
#include <cuda_fp16.h>
#include <cudnn.h>
#include <nccl.h>
#include <nvrtc.h>

__global__ void sum(const __half *in, float *out) {
  using Reduce = cub::BlockReduce<float, 32>;
  __shared__ typename Reduce::TempStorage storage;
  *out = Reduce(storage).Sum(__half2float(in[threadIdx.x]));
}

int main() {
  int major, minor, number;
  printf("cudart %d.%d\n", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  cublasGetProperty(MAJOR_VERSION, &major);
  cublasGetProperty(MINOR_VERSION, &minor);
  printf("cublas %d.%d\n", major, minor);
  printf("cudnn %zu for CUDA %zu\n", cudnnGetVersion(), cudnnGetCudartVersion() / 1000);
  ncclGetVersion(&number);
  printf("nccl %d\n", number);
  nvrtcVersion(&major, &minor);
  printf("nvrtc %d.%d\n", major, minor);

  nvrtcProgram program;
  size_t size = 0;
  nvrtcCreateProgram(&program, "__global__ void k(int *x) { *x = 1; }", "k.cu", 0, nullptr, nullptr);
  if (nvrtcCompileProgram(program, 0, nullptr) != NVRTC_SUCCESS) return 1;
  nvrtcGetPTXSize(program, &size);
  printf("ptx %s\n", size > 100 ? "compiled" : "empty");
}
