#include "vmm/x86_64/aml.h"

#include <string.h>

enum {
	OP_NAME = 0x08,
	OP_DWORD = 0x0c,
	OP_STRING = 0x0d,
	OP_SCOPE = 0x10,
	OP_BUFFER = 0x11,
	OP_PACKAGE = 0x12,
	OP_METHOD = 0x14,
	OP_EXTENDED = 0x5b,
	OP_ARGUMENT_0 = 0x68,
	OP_DEVICE = 0x82,
	OP_NOTIFY = 0x86,
	OP_EQUAL = 0x93,
	OP_IF = 0xa0,
};

enum {
	RESOURCE_PORTS = 0x47,
	RESOURCE_END = 0x79,
	RESOURCE_MEMORY = 0x86,
	RESOURCE_INTERRUPT = 0x89,
};

#define BYTES(aml, ...)                                      \
	buffer_append(aml, (const uint8_t[]){ __VA_ARGS__ }, \
		      sizeof((const uint8_t[]){ __VA_ARGS__ }))

static void put_name(struct buffer *aml, const char *name)
{
	buffer_append(aml, name, strlen(name));
}

static void put_integer(struct buffer *aml, uint32_t value)
{
	BYTES(aml, OP_DWORD);
	buffer_append(aml, &value, sizeof(value));
}

/* A block's length is always written in its three-byte form, so nothing has to move later. */
static size_t begin(struct buffer *aml, uint8_t op)
{
	BYTES(aml, op, 0, 0, 0);
	return aml->len - 3;
}

void aml_end(struct buffer *aml, size_t length_at)
{
	size_t len = aml->len - length_at;

	aml->bytes[length_at] = 2 << 6 | (len & 0xf);
	aml->bytes[length_at + 1] = len >> 4;
	aml->bytes[length_at + 2] = len >> 12;
}

static size_t begin_named(struct buffer *aml, uint8_t op, const char *name)
{
	size_t length_at = begin(aml, op);

	put_name(aml, name);
	return length_at;
}

size_t aml_scope(struct buffer *aml, const char *path)
{
	return begin_named(aml, OP_SCOPE, path);
}

size_t aml_device(struct buffer *aml, const char *name)
{
	BYTES(aml, OP_EXTENDED);
	return begin_named(aml, OP_DEVICE, name);
}

size_t aml_method(struct buffer *aml, const char *name, unsigned argc)
{
	size_t length_at = begin_named(aml, OP_METHOD, name);

	BYTES(aml, argc);
	return length_at;
}

size_t aml_if_argument_is(struct buffer *aml, uint32_t value)
{
	size_t length_at = begin(aml, OP_IF);

	BYTES(aml, OP_EQUAL, OP_ARGUMENT_0);
	put_integer(aml, value);
	return length_at;
}

static void declare(struct buffer *aml, const char *name)
{
	BYTES(aml, OP_NAME);
	put_name(aml, name);
}

void aml_name_integer(struct buffer *aml, const char *name, uint32_t value)
{
	declare(aml, name);
	put_integer(aml, value);
}

void aml_name_string(struct buffer *aml, const char *name, const char *value)
{
	declare(aml, name);
	BYTES(aml, OP_STRING);
	buffer_append(aml, value, strlen(value) + 1);
}

void aml_name_pair(struct buffer *aml, const char *name, uint32_t first, uint32_t second)
{
	declare(aml, name);

	size_t package = begin(aml, OP_PACKAGE);
	BYTES(aml, 2);
	put_integer(aml, first);
	put_integer(aml, second);
	aml_end(aml, package);
}

void aml_notify(struct buffer *aml, const char *name, uint32_t value)
{
	BYTES(aml, OP_NOTIFY);
	put_name(aml, name);
	put_integer(aml, value);
}

void aml_name_resources(struct buffer *aml, struct aml_resources r)
{
	enum { WRITABLE = 1, DECODES_16_BITS = 1, EDGE_CONSUMER = 3 };
	scoped_buffer list = { 0 };

	if (r.memory) {
		BYTES(&list, RESOURCE_MEMORY, 9, 0, WRITABLE);
		buffer_append(&list, (const uint32_t[]){ r.memory, r.memory_len }, 8);
	}
	for (size_t i = 0; i < ARRAY_SIZE(r.ports) && r.ports[i]; i++) {
		BYTES(&list, RESOURCE_PORTS, DECODES_16_BITS);
		buffer_append(&list, (const uint16_t[]){ r.ports[i], r.ports[i] }, 4);
		BYTES(&list, 1, r.port_count);
	}
	if (r.irq) {
		BYTES(&list, RESOURCE_INTERRUPT, 6, 0, EDGE_CONSUMER, 1);
		buffer_append(&list, &r.irq, sizeof(r.irq));
	}
	BYTES(&list, RESOURCE_END, 0);

	declare(aml, "_CRS");
	size_t buffer = begin(aml, OP_BUFFER);
	put_integer(aml, list.len);
	buffer_append(aml, list.bytes, list.len);
	aml_end(aml, buffer);
}
