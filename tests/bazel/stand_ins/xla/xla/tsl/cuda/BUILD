cc_library(name = "nccl_stub", srcs = ["nccl_stub.cc"], visibility = ["//visibility:public"])
