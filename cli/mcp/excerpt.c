#include "cli/mcp/excerpt.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

#define HALF (24 * KiB)

void excerpt_add(struct excerpt *excerpt, const void *bytes, size_t len)
{
	struct buffer *kept = &excerpt->kept;

	buffer_append(kept, bytes, len);
	if (kept->len <= 2 * HALF)
		return;
	memmove(kept->bytes + HALF, kept->bytes + kept->len - HALF, HALF);
	excerpt->left_out += kept->len - 2 * HALF;
	kept->len = 2 * HALF;
}

json_t *excerpt_end(struct excerpt *excerpt)
{
	scoped_buffer kept = excerpt->kept, text = { 0 };
	const size_t head = excerpt->left_out ? HALF : kept.len;

	buffer_reserve(&text, 1);
	buffer_append(&text, kept.bytes, head);
	if (excerpt->left_out) {
		buffer_printf(&text, "\n[%" PRIu64 " bytes left out]\n", excerpt->left_out);
		buffer_append(&text, kept.bytes + head, HALF);
	}
	*excerpt = (struct excerpt){ 0 };
	text_sanitize_lines((char *)text.bytes, text.len, "\n\r\t");
	return json_stringn((char *)text.bytes, text.len);
}
