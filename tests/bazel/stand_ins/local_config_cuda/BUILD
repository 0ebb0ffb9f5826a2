load("@rules_ml_toolchain//common:flag.bzl", "flag")

flag(name = "cuda_compiler", build_setting_default = "nvcc")

config_setting(name = "is_nvcc", flag_values = {":cuda_compiler": "nvcc"}, visibility = ["//visibility:public"])
