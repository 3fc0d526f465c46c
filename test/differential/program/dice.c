/* Seeded choices. */
#include "program.h"

static uint64_t state;

void seed_dice(uint64_t seed)
{
	state = seed << 32;
}

/* SplitMix64. */
uint32_t roll(void)
{
	uint64_t mixed = state += 0x9e3779b97f4a7c15;
	mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
	mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
	return (mixed ^ mixed >> 31) >> 32;
}

int below(int bound)
{
	return roll() % bound;
}

int between(int least, int most)
{
	return least + below(most - least + 1);
}

bool chance(int percent)
{
	return below(100) < percent;
}

void make_move(const struct move *moves, int count)
{
	int total = 0;
	for (int i = 0; i < count; i++)
		total += moves[i].weight;
	for (int left = below(total); (left -= moves->weight) >= 0;)
		moves++;
	moves->make();
}

int pick_slot(const void *table, size_t stride, int count, bool is_live, int percent_first)
{
	int found[count], matches = 0;
	for (int i = 0; i < count; i++)
		if ((*(void *const *)((const char *)table + i * stride) != NULL) == is_live)
			found[matches++] = i;
	return matches == 0 ? -1 : found[chance(percent_first) ? 0 : below(matches)];
}
