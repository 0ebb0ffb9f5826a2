#include <cstdio>

#include <nccl.h>

int main() {
    int version = 0;
    ncclGetVersion(&version);
    std::printf("%d %d\n", NCCL_VERSION_CODE, version);
}
