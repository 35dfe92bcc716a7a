/* Mutates an input step by step. An edit to its bytes mostly changes the meaning of all that
 * follows. */
#include "tests/fuzz/rig/mutator.h"
#include "tests/fuzz/files/requests.h"
#include "tests/fuzz/files/script.h"
#include "tests/fuzz/rig/fuzz.h"

#define STEPS_MAX 128
#define RUN_MAX 4 /* steps that move together */
#define KEPT_RUNS 512

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t len, size_t len_max);

/* From earlier inputs, for use in others. */
static struct run {
	uint8_t bytes[48];
	size_t len;
} kept[KEPT_RUNS];

static unsigned roll(unsigned *dice, size_t sides)
{
	return rand_r(dice) % sides;
}

/* The letters are those of a request's format. Any other stands for one byte. */
static void skip(struct input *in, const char *format)
{
	for (const char *at = format; *at; at++) {
		if (strchr("48s", *at) || (*at == 'i' && take_u8(in) % NODES == FORGED))
			take_number(in);
		else if (!strchr("i._hd", *at))
			take_u8(in);
	}
}

/* A wrong guess only makes a less useful mutation. */
static void skip_step(struct input *in)
{
	static const char *const formats[STEP_KINDS] = {
		[STEP_RAW] = "8i",	 [STEP_DISGUISE] = "b8", [STEP_AGENT] = "",
		[STEP_KEEPER] = "b",	 [STEP_WAIT] = "8",	 [STEP_KILL] = "",
		[STEP_INTERRUPT] = "bb", [STEP_REPEAT] = "b",	 [STEP_SAVE] = "",
	};
	const uint8_t kind = take_u8(in) % STEP_KINDS;

	skip(in, kind < STEP_RAW ? "i" : formats[kind] ?: "bbbb");
	if (kind < STEP_RAW) {
		skip(in, request_format(kind));
	} else if (kind == STEP_RAW) {
		take_bytes(in, take_u8(in));
	} else if (kind == STEP_SAVE && take_u8(in) % AFTER_SAVES == AND_DAMAGE) {
		for (int count = 1 + take_u8(in) % DAMAGED_BYTES_MAX; count; count--)
			skip(in, "8b");
		skip(in, "8");
	}
}

/* Returns how many offsets it has found. The last is the end of the last step. */
static size_t find_steps(const uint8_t *bytes, size_t len, size_t *offsets)
{
	struct input in = { .at = bytes + 1, .len = len - 1 };
	size_t count = 0;

	for (offsets[count++] = 1; in.len && count < STEPS_MAX; offsets[count++] = in.at - bytes)
		skip_step(&in);
	return count;
}

static size_t insert(uint8_t *bytes, size_t len, size_t len_max, size_t at, const struct run *run)
{
	if (len + run->len > len_max)
		return len;
	memmove(bytes + at + run->len, bytes + at, len - at);
	memcpy(bytes + at, run->bytes, run->len);
	return len + run->len;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t len, size_t len_max, unsigned dice)
{
	size_t offsets[STEPS_MAX];
	const size_t count = len ? find_steps(bytes, len, offsets) : 0;
	const unsigned choice = roll(&dice, 10);

	if (count < 2 || choice < 2)
		return LLVMFuzzerMutate(bytes, len, len_max);

	const size_t first = roll(&dice, count - 1), start = offsets[first];
	const size_t end = offsets[min_u64(first + 1 + roll(&dice, RUN_MAX), count - 1)];
	struct run *run = &kept[roll(&dice, KEPT_RUNS)];

	if (choice == 2) {
		memmove(bytes + start, bytes + end, len - end);
		return len - (end - start);
	}
	if (choice == 3) {
		bytes[start] ^= AT_ONCE;
		return len;
	}
	if (choice < 6) { /* most operands choose from a short table */
		bytes[start + roll(&dice, end - start)] = roll(&dice,
							       choice == 4 ? NODES : STEP_KINDS);
		return len;
	}
	if ((choice == 6 || !run->len) && end - start <= sizeof(run->bytes))
		memcpy(run->bytes, bytes + start, run->len = end - start);
	return insert(bytes, len, len_max, offsets[roll(&dice, count)], run);
}
