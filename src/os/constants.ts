/** The numbers of Linux's system calls that several files need, and that Node lacks. */

/** The same bits serve open, pipe2, socket, accept4 and eventfd. */
export const CLOSE_ON_EXEC = 0o2000000;
export const NON_BLOCKING = 0o4000;

export const [F_SETFL, F_DUPFD_CLOEXEC] = [4, 1030];
export const [POLLIN, POLLOUT] = [1, 4];
export const [AF_UNIX, AF_INET, AF_INET6] = [1, 2, 10];
export const SOCK_STREAM = 1;
export const [SOL_SOCKET, SO_REUSEADDR] = [1, 2];
