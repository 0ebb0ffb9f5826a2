cmake_minimum_required(VERSION 3.25)
project(mixed CXX CUDA)

add_executable(mixed main.cpp kernel.cu)
target_compile_features(mixed PRIVATE cxx_std_20)
