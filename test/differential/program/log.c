/* The log: a step begins a line, and the facts that follow from it are indented. It holds no handle, key or QPN. */
#include "program.h"
#include <arpa/inet.h>
#include <stdarg.h>
#include <unistd.h>

static char buffer[1 << 20];
static size_t used;
static struct {
	int rank;
	char line[500];
} later[400];
static int later_count;

#define FORMAT(into, room, format) \
	({ \
		va_list values; \
		va_start(values, format); \
		int length = vsnprintf(into, room, format, values); \
		va_end(values); \
		length; \
	})

#define APPEND_LINE(format) \
	do { \
		if (used > sizeof buffer / 2) \
			log_flush(); \
		used += FORMAT(buffer + used, sizeof buffer - used, format); \
		buffer[used++] = '\n'; \
	} while (0)

void log_step(const char *format, ...)
{
	APPEND_LINE(format);
}

void log_fact(const char *format, ...)
{
	buffer[used++] = ' ';
	buffer[used++] = ' ';
	APPEND_LINE(format);
}

void log_more(const char *format, ...)
{
	buffer[used - 1] = ' ';
	APPEND_LINE(format);
}

void log_later(int rank, const char *format, ...)
{
	if (later_count == COUNT(later))
		die("too many facts in one step");
	later[later_count].rank = rank;
	FORMAT(later[later_count].line, sizeof later[0].line, format);
	later_count++;
}

void log_sorted(void)
{
	for (int left = later_count; left > 0; left--) {
		int least = 0;
		for (int i = 1; i < later_count; i++)
			if (later[i].rank < later[least].rank)
				least = i;
		log_fact("%s", later[least].line);
		later[least].rank = INT32_MAX;
	}
	later_count = 0;
}

void log_flush(void)
{
	for (size_t done = 0; done < used;) {
		ssize_t written = write(STDOUT_FILENO, buffer + done, used - done);
		if (written < 0)
			_exit(1);
		done += written;
	}
	used = 0;
}

bool log_errno(int error)
{
	log_fact("= %s", error == 0 ? "ok" : strerrorname_np(error) ?: text("%d", error));
	return error == 0;
}

bool log_pointer(const void *made)
{
	return log_errno(made ? 0 : errno ?: -1);
}

bool log_minus_one(int result)
{
	return log_errno(result == 0 ? 0 : errno ?: -1);
}

void die(const char *format, ...)
{
	char message[200];
	FORMAT(message, sizeof message, format);
	fprintf(stderr, "%s (errno is %s)\n", message, strerrorname_np(errno));
	log_flush();
	_exit(1);
}

const char *text(const char *format, ...)
{
	static char texts[32][400];
	static unsigned next;
	char *into = texts[next++ % COUNT(texts)];
	FORMAT(into, sizeof texts[0], format);
	return into;
}

#define NAME_OF(code, ...) \
	({ \
		static const char *const names[] = { __VA_ARGS__ }; \
		(code) < COUNT(names) && names[code] ? names[code] : text("%u", code); \
	})

const char *state_name(unsigned state)
{
	return NAME_OF(state, "reset", "init", "rtr", "rts", "sqd", "sqe", "err");
}

const char *type_name(unsigned type)
{
	return NAME_OF(type, [IBV_QPT_RC] = "rc", "uc", "ud");
}

const char *status_name(unsigned status)
{
	return NAME_OF(status, "success", "loc_len_err", "loc_qp_op_err", "loc_eec_op_err", "loc_prot_err", "flushed",
		       "mw_bind_err", "bad_resp_err", "loc_access_err", "rem_inv_req_err", "rem_access_err", "rem_op_err",
		       "retry_exc_err", "rnr_retry_exc_err");
}

const char *gid_name(const union ibv_gid *gid)
{
	char name[INET6_ADDRSTRLEN];
	return memcmp(gid, &own_gid, sizeof *gid) == 0 ? "own" : text("%s", inet_ntop(AF_INET6, gid, name, sizeof name));
}

/* FNV-1a. */
uint32_t checksum(const void *bytes, size_t length)
{
	uint32_t sum = 2166136261;
	for (size_t i = 0; i < length; i++)
		sum = (sum ^ ((const uint8_t *)bytes)[i]) * 16777619;
	return sum;
}
