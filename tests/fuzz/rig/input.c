#include "tests/fuzz/rig/input.h"

#include <string.h>

struct input take_bytes(struct input *in, size_t len)
{
	const struct input front = { .at = in->at, .len = min_u64(len, in->len) };

	in->at += front.len;
	in->len -= front.len;
	return front;
}

void take_into(struct input *in, void *to, size_t len)
{
	const struct input front = take_bytes(in, len);

	memset(mempcpy(to, front.at, front.len), 0, len - front.len);
}

uint8_t take_u8(struct input *in)
{
	return in->len ? *take_bytes(in, 1).at : 0;
}

uint64_t take_number(struct input *in)
{
	const uint8_t form = take_u8(in);
	uint64_t number = 0;

	if (form < 0xc0)
		return form;
	if (form < 0xf0) {
		const unsigned power = take_u8(in) % 65;

		return (power < 64 ? BIT(power) : 0) + form % 4 - 2;
	}
	if (form < 0xf8)
		take_into(in, &number, 2);
	else
		take_into(in, &number, form < 0xfc ? 4 : 8);
	return number;
}

struct input take_part(struct input *in)
{
	const uint8_t *end = memmem(in->at, in->len, PART_SEPARATOR, strlen(PART_SEPARATOR));
	const struct input part = take_bytes(in, end ? (size_t)(end - in->at) : in->len);

	take_bytes(in, strlen(PART_SEPARATOR));
	return part;
}
