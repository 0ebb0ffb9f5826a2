#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>
#include <torch/version.h>

void launch_twice(float *values, int64_t count, cudaStream_t stream);
std::string nvcc_release();

static void twice(at::Tensor &values) {
  TORCH_CHECK(values.is_cuda() && values.is_contiguous(), "twice_ needs a contiguous CUDA tensor");
  launch_twice(values.data_ptr<float>(), values.numel(), c10::cuda::getCurrentCUDAStream());
}

static std::string built_with() { return "nvcc " + nvcc_release() + " for torch " TORCH_VERSION; }

TORCH_LIBRARY(example, library) {
  library.def("twice_(Tensor(a!) values) -> ()", twice);
  library.def("built_with", built_with);
}
