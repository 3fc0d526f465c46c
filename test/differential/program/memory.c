/* The memory that requests move, and protection domains, regions and windows. */
#include "verbs.h"
#include <sys/mman.h>

#define PAGE 4096

uint8_t memory[SLOTS * SLOT_BYTES] __attribute__((aligned(PAGE)));
uint32_t stale_key;

static uint8_t logged[sizeof memory];

void fill_memory(void)
{
	uint64_t word = roll();
	for (size_t at = 0; at < sizeof memory; at += sizeof word) {
		word = word * 6364136223846793005 + 1442695040888963407;
		memcpy(memory + at, &word, sizeof word);
	}
	memcpy(logged, memory, sizeof memory);
}

/* What a failed request leaves in its buffer is undefined. */
void forget_slot(int slot)
{
	memcpy(memory + slot * SLOT_BYTES, logged + slot * SLOT_BYTES, SLOT_BYTES);
}

void log_memory(void)
{
	for (int slot = 0; slot < SLOTS; slot++) {
		int at = slot * SLOT_BYTES;
		if (memcmp(memory + at, logged + at, SLOT_BYTES) == 0)
			continue;
		log_fact("memory slot%d %08x", slot, checksum(memory + at, SLOT_BYTES));
		memcpy(logged + at, memory + at, SLOT_BYTES);
	}
}

void alloc_pd(void)
{
	int index = VACANT(pds);
	if (index < 0)
		return;
	log_step("alloc_pd pd%d", index);
	log_pointer(pds[index] = ibv_alloc_pd(context));
}

void register_region(int pd, int access)
{
	int index = VACANT(mrs);
	if (index < 0 || pd < 0)
		return;
	uint64_t base = chance(25) ? (uint64_t)ONE_OF(0, 1, 0x7fffffff) << 33 : (uintptr_t)memory;
	log_step("reg_mr mr%d pd%d access=%#x%s", index, pd, access, base == (uintptr_t)memory ? "" : " with an iova");
	struct ibv_mr *mr = ibv_reg_mr_iova2(pds[pd], memory + REGION_START, REGION_END - REGION_START, base + REGION_START, access);
	if (log_pointer(mr))
		mrs[index] = (struct mr){ mr, access, base };
}

void register_any_region(void)
{
	int pd = ANY_LIVE(pds);
	register_region(pd, chance(30) ? ALL_ACCESS : below(ALL_ACCESS + 1));
}

/* Pages that can be written, only read, and not touched. Page 3 is a hole. */
static uint8_t *odd_pages(void)
{
	static uint8_t *pages;
	if (!pages) {
		pages = mmap(NULL, 5 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		mprotect(pages + PAGE, PAGE, PROT_READ);
		mprotect(pages + 2 * PAGE, PAGE, PROT_NONE);
	}
	return pages;
}

void register_odd_region(void)
{
	uintptr_t pages = (uintptr_t)odd_pages();
	const struct {
		const char *name;
		uintptr_t address;
		size_t length;
		int iova_shift;
	} ranges[] = {
		{ "one byte", pages + 7, 1, 0 },
		{ "one page", pages, PAGE, 0 },
		{ "empty", pages, 0, 0 },
		{ "empty, within a page", pages + 7, 0, 0 },
		{ "empty, at null", 0, 0, 0 },
		{ "read-only", pages + PAGE, PAGE, 0 },
		{ "partly read-only", pages, PAGE + 1, 0 },
		{ "inaccessible", pages + 2 * PAGE, 1, 0 },
		{ "at null", 0, PAGE, 0 },
		{ "in the kernel", -2 * (uintptr_t)PAGE, 1, 0 },
		{ "wrapping around", pages, -(size_t)PAGE, 0 },
		{ "with a shifted iova", pages, 100, 1 },
	};
	int pd = ANY_LIVE(pds), which = below(COUNT(ranges));
	int access = ONE_OF(0, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_MW_BIND, IBV_ACCESS_LOCAL_WRITE, ALL_ACCESS, IBV_ACCESS_REMOTE_WRITE);
	if (pd < 0)
		return;
	if (chance(25)) {
		which = 1;
		access |= ONE_OF(IBV_ACCESS_ZERO_BASED, IBV_ACCESS_HUGETLB, IBV_ACCESS_RELAXED_ORDERING, 1 << 12, 1 << 25, 1 << 30);
	}
	log_step("reg_mr pd%d access=%#x %s", pd, access, ranges[which].name);
	uintptr_t address = ranges[which].address;
	struct ibv_mr *mr = ibv_reg_mr_iova2(pds[pd], (void *)address, ranges[which].length, address + ranges[which].iova_shift, access);
	if (log_pointer(mr) && ibv_dereg_mr(mr))
		log_fact("it cannot be deregistered");
}

void alloc_mw(void)
{
	int index = VACANT(mws), pd = USUAL(pds), type = chance(8) ? ONE_OF(0, 3) : between(1, 2);
	if (index < 0 || pd < 0)
		return;
	log_step("alloc_mw mw%d pd%d type=%d", index, pd, type);
	mws[index] = (struct mw){ .mw = ibv_alloc_mw(pds[pd], type) };
	log_pointer(mws[index].mw);
}
