load("@settings//:defs.bzl", "CC", "RUNS_NVCC", "VERSION")

cc_binary(
    name = "versions",
    srcs = ["versions.cc"],
    deps = ["@cccl", "@cuda_nccl", "@cudart", "@cudnn", "@nvshmem"],
)

cc_binary(
    name = "driver",
    srcs = ["driver.cc", "@cudart//:lib/stubs/libcuda.so"],
    deps = ["@cudart", "@cupti"],
)

cc_binary(
    name = "stubbed",
    srcs = ["stubbed.cc"],
    tags = ["manual"],
    deps = ["@cccl", "@cudart//:headers", "@nccl_archive//:nccl_via_stub"],
)

# As in the rules, a variable chooses the compiler and a flag chooses its options. Here clang only preprocesses.
_NVCC = "$(location @cudart//:bin/nvcc) -c"

_CLANG = CC + " -x cuda --cuda-host-only -nocudainc -nocudalib -E" + select({
    "@local_config_cuda//:is_nvcc": " -nvcc_options=expt-relaxed-constexpr",
    "//conditions:default": "",
})

genrule(
    name = "kernel",
    srcs = ["kernel.cu"],
    outs = ["kernel.o", "kernel.d"],
    cmd = (_NVCC if RUNS_NVCC else _CLANG) + " $< -o $(location kernel.o) -MD -MF $(location kernel.d)",
    tools = ["@cudart//:bin/nvcc", "@cudart//:tools"] if RUNS_NVCC else [],
)

genrule(name = "version", outs = ["version.txt"], cmd = "printf %s > $@" % VERSION)
