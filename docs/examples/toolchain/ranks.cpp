#include <mpi.h>
#include <nccl.h>

#include <cstdio>

int main(int argc, char **argv) {
  int rank, ranks, version;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  ncclGetVersion(&version);
  std::printf("rank %d of %d has NCCL %d\n", rank, ranks, version);
  return MPI_Finalize();
}
