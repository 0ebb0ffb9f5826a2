// XLA's stub opens libnccl at the first call. This model only shows that it was the one linked.
extern "C" int ncclGetVersion(int *version) {
    *version = -1;
    return 0;
}
