/* Parses the parts of a custom CPU template that both architectures write in the same way. */
#pragma once

#include "base/json_fields.h"

#define CPU_TEXT_FIELD(type, member) FIELD(type, member, FIELD_STRING, .required = true, .max = 255)
#define CPU_CAPABILITIES_FIELD FIELD(cpu_config, kvm_capabilities, FIELD_STRINGS, .max = 256)

/* The bits in @mask become those of @value. */
struct bit_pattern {
	uint64_t mask, value;
};

static inline uint64_t bit_pattern_apply(struct bit_pattern bits, uint64_t old)
{
	return (old & ~bits.mask) | bits.value;
}

/* @width is 32 or 64. */
must_check int cpu_parse_number(const char *text, unsigned width, uint64_t *number, struct err *e);
/* Fills a pattern for each 64 bits of @width, which is at most 128, the lowest first. */
must_check int cpu_parse_pattern(const char *text, unsigned width, struct bit_pattern *words,
				 struct err *e);
/* With no @kvm_fd, this only checks the text. */
must_check int cpu_require_capabilities(const struct field_list *numbers, int kvm_fd,
					struct err *e);
