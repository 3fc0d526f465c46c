// Each rank puts a block into the window of every other, between fences and then under locks, and checks its own.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define LONGEST (1 << 17)

static long element(int round, int from, int to, int index) { return ((round * 64L + from) * 64 + to) * 1000003 + index; }

int main(int count, char **words) {
  int rank, ranks, wrong = 0, round = 0;
  long *window, *block = malloc(LONGEST * sizeof *block);
  MPI_Win handle;
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Win_allocate((MPI_Aint)ranks * LONGEST * sizeof *window, sizeof *window, MPI_INFO_NULL, MPI_COMM_WORLD, &window, &handle);
  for (int is_locking = 0; is_locking < 2; is_locking++) {
    for (int length = 2; length <= LONGEST; length *= 256, round++) {
      for (int step = 1; step < ranks; step++) {
        int to = (rank + step) % ranks;
        for (int i = 0; i < length; i++) block[i] = element(round, rank, to, i);
        is_locking ? MPI_Win_lock(MPI_LOCK_SHARED, to, 0, handle) : MPI_Win_fence(0, handle);
        MPI_Put(block, length, MPI_LONG, to, (MPI_Aint)rank * LONGEST, length, MPI_LONG, handle);
        is_locking ? MPI_Win_unlock(to, handle) : MPI_Win_fence(MPI_MODE_NOSUCCEED, handle);
      }
      MPI_Barrier(MPI_COMM_WORLD);
      MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, handle);
      for (int from = 0; from < ranks; from++)
        for (int i = 0; from != rank && i < length; i++) wrong += window[from * LONGEST + i] != element(round, from, rank, i);
      MPI_Win_unlock(rank, handle);
      MPI_Barrier(MPI_COMM_WORLD);
    }
  }
  printf("rank %d of %d has %d wrong elements\n", rank, ranks, wrong);
  MPI_Win_free(&handle);
  MPI_Finalize();
  return wrong != 0;
}
