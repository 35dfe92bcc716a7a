/* Writes the few AML constructs that the DSDT needs (ACPI 6.5, chapter 20). */
#pragma once

#include "base/buffer.h"

/* Each of these opens a block, and returns where its length goes, for aml_end(). */
size_t aml_scope(struct buffer *aml, const char *path);
size_t aml_device(struct buffer *aml, const char *name);
size_t aml_method(struct buffer *aml, const char *name, unsigned argc);
size_t aml_if_argument_is(struct buffer *aml, uint32_t value);
void aml_end(struct buffer *aml, size_t length_at);

void aml_name_integer(struct buffer *aml, const char *name, uint32_t value);
void aml_name_string(struct buffer *aml, const char *name, const char *value);
void aml_name_pair(struct buffer *aml, const char *name, uint32_t first, uint32_t second);
void aml_notify(struct buffer *aml, const char *name, uint32_t value);

/* A part that is zero is left out. The interrupt is edge-triggered and active high. */
struct aml_resources {
	uint32_t memory, memory_len;
	uint16_t ports[2], port_count;
	uint32_t irq;
};

void aml_name_resources(struct buffer *aml, struct aml_resources resources);
