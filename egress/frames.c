#include "egress/frames.h"

/* RFC 6455, section 5.2 */
enum { HEADER_MIN = 2, HAS_KEY = 0x80, KEY_SIZE = 4, LENGTH_IN_2 = 126, LENGTH_IN_8 = 127 };

/* Returns the header's size, or 0 if it is not whole. */
static size_t read_header(struct frames *frames, const uint8_t *bytes, size_t len)
{
	if (len < HEADER_MIN)
		return 0;

	const uint8_t length = bytes[1] & ~HAS_KEY;
	const size_t width = length == LENGTH_IN_8 ? 8 : length == LENGTH_IN_2 ? 2 : 0;
	const size_t size = HEADER_MIN + width + (bytes[1] & HAS_KEY ? KEY_SIZE : 0);

	if (len < size)
		return 0;
	frames->left = width ? 0 : length;
	for (size_t i = 0; i < width; i++)
		frames->left = frames->left << 8 | bytes[HEADER_MIN + i];
	return size;
}

void frames_pass_on(struct frames *frames, struct mask *mask, struct buffer *input,
		    struct buffer *output)
{
	size_t at = 0;

	for (size_t len = 1; len && at < input->len; at += len) {
		const uint8_t *next = input->bytes + at;
		scoped_buffer payload = { 0 };

		if (!frames->left) {
			len = read_header(frames, next, input->len - at);
			buffer_append(output, next, len);
			continue;
		}
		len = min_u64(frames->left, input->len - at);
		frames->left -= len;
		buffer_append(&payload, next, len);
		mask_apply(mask, &payload, !frames->left);
		buffer_append(output, payload.bytes, payload.len);
	}
	buffer_consume(input, at);
}
