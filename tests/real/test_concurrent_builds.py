"""Many builds of one prefix at once, while the real nvcc uses it."""

from pathlib import Path

from tests.support.concurrency import eight_builds


def test_nvcc_compiles_and_links_throughout(wheels13):
    Path("x.cu").write_text("__global__ void kernel() {}\nint main() { kernel<<<1, 1>>>(); }\n")
    eight_builds(wheels13, meanwhile=("prefix/bin/nvcc", "x.cu"))
