#include "snapshot/visitor.h"

#include <string.h>

#define TAG_LEN 4

bool visit_refuse(struct visitor *v, const char *format, ...)
{
	va_list args;

	if (v->failed)
		return false;
	va_start(args, format);
	scoped_heap char *cause = xvasprintf(format, args);
	va_end(args);
	return visit_check(v, fail_as(v->e, ERR_CORRUPT,
				      "section %s is damaged: %s; take a new snapshot",
				      v->tag ? v->tag : "list", cause));
}

bool visit_check(struct visitor *v, int result)
{
	if (result < 0)
		v->failed = true;
	return !v->failed;
}

static const void *take(struct visitor *v, size_t len)
{
	if (!visit_require(v, len <= v->section_bound - v->at, "it ends early"))
		return NULL;
	v->at += len;
	return v->body->bytes + v->at - len;
}

void visit_bytes(struct visitor *v, void *bytes, size_t len)
{
	if (!v->loading) {
		buffer_append(v->body, bytes, len);
		return;
	}

	const void *saved = take(v, len);
	if (saved)
		memcpy(bytes, saved, len);
}

bool visit_optional(struct visitor *v, bool is_needed)
{
	return v->loading ? !v->failed && v->at < v->section_bound : is_needed;
}

void visit_u8(struct visitor *v, uint8_t *value)
{
	visit_bytes(v, value, sizeof(*value));
}

void visit_u16(struct visitor *v, uint16_t *value)
{
	visit_bytes(v, value, sizeof(*value));
}

void visit_u32(struct visitor *v, uint32_t *value)
{
	visit_bytes(v, value, sizeof(*value));
}

void visit_u64(struct visitor *v, uint64_t *value)
{
	visit_bytes(v, value, sizeof(*value));
}

void visit_bool(struct visitor *v, bool *value)
{
	uint8_t byte = v->loading ? 0 : *value;

	visit_u8(v, &byte);
	if (visit_require(v, byte <= 1, "a flag has the value %u", byte))
		*value = byte;
}

void visit_blob(struct visitor *v, const void **bytes, uint32_t *len)
{
	visit_u32(v, len);
	if (v->loading)
		*bytes = take(v, *len);
	else
		buffer_append(v->body, *bytes, *len);
}

void visit_begin(struct visitor *v, const char *tag)
{
	char found[TAG_LEN];
	uint32_t len = 0;

	v->tag = tag;
	v->section_bound = v->body->len;
	memcpy(found, tag, TAG_LEN);
	visit_bytes(v, found, TAG_LEN);
	visit_u32(v, &len);
	if (v->loading && visit_require(v, memcmp(found, tag, TAG_LEN) == 0, "it is missing") &&
	    visit_require(v, len <= v->body->len - v->at, "it runs past the end of the file"))
		v->section_bound = v->at + len;
}

void visit_end(struct visitor *v)
{
	if (v->loading) {
		visit_require(v, v->at == v->section_bound, "it is too long");
	} else {
		uint32_t len = v->body->len - v->section_bound - TAG_LEN - sizeof(len);

		memcpy(v->body->bytes + v->section_bound + TAG_LEN, &len, sizeof(len));
	}
	v->tag = NULL;
}

int visit_finish(struct visitor *v)
{
	visit_require(v, !v->loading || v->at == v->body->len, "it goes on past its end");
	return v->failed ? -1 : 0;
}
