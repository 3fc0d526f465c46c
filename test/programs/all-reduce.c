// Sums vectors over all ranks, and checks each element on each rank.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static long element(int rank, int index) { return (rank + 1) * 1000003L * index + rank; }

int main(int count, char **words) {
  int rank, ranks, wrong = 0;
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (int length = 1; length <= 1 << 18; length *= 8) {
    long *own = malloc(length * sizeof *own), *sums = malloc(length * sizeof *sums);
    for (int i = 0; i < length; i++) own[i] = element(rank, i);
    MPI_Allreduce(own, sums, length, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < length; i++) {
      for (int other = 0; other < ranks; other++) sums[i] -= element(other, i);
      wrong += sums[i] != 0;
    }
    free(own);
    free(sums);
  }
  printf("rank %d of %d has %d wrong sums\n", rank, ranks, wrong);
  MPI_Finalize();
  return wrong != 0;
}
