/* Reads a fuzzer's input as a series of choices. One that has run out gives zeros. */
#pragma once

#include "base/util.h"

struct input {
	const uint8_t *at;
	size_t len;
};

uint8_t take_u8(struct input *in);
#define take_one_of(in, array) ((array)[take_u8(in) % ARRAY_SIZE(array)])

/* Mostly small, often next to a power of two, and sometimes anything. */
uint64_t take_number(struct input *in);
/* For seeds. A number below 0xc0 stands for itself. */
#define NUMBER(n) 0xf0, (n) & 0xff, (n) >> 8

void take_into(struct input *in, void *to, size_t len);
/* The next @len bytes, or as many as are left. */
struct input take_bytes(struct input *in, size_t len);

/* Up to the next separator. Unlike a length, that survives an edit to the part. */
#define PART_SEPARATOR "\n--\n"
struct input take_part(struct input *in);
