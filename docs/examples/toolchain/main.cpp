#include <format>  // which gcc has from 13
#include <iostream>

int kernel_compiler();

int main() { std::cout << std::format("C++ by gcc {}, CUDA by gcc {}\n", __GNUC__, kernel_compiler()); }
