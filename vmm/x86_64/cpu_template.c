#include "vmm/x86_64/cpu_template.h"

#include <string.h>
#include <sys/ioctl.h>

#define TEXT_MAX 255
#define CAPABILITIES_MAX 256
#define REGISTER_CHANGES_MAX 128

struct register_change {
	enum cpuid_register name;
	char *bitmap;
};

struct leaf_change {
	char *leaf, *subleaf;
	uint32_t flags;
	struct field_list modifiers;
};

struct msr_change {
	char *addr, *bitmap;
};

struct cpu_config {
	struct field_list kvm_capabilities, cpuid_modifiers, msr_modifiers;
};

#define TEXT_FIELD(type, member) \
	FIELD(type, member, FIELD_STRING, .required = true, .max = TEXT_MAX)

static const struct schema register_schema = {
	sizeof(struct register_change),
	FIELDS({ .name = "register",
		 .offset = offsetof(struct register_change, name),
		 .kind = FIELD_ENUM,
		 .required = true,
		 .names = NAMES("eax", "ebx", "ecx", "edx") },
	       TEXT_FIELD(register_change, bitmap)),
	.ignores_unknown = true,
};

static const struct schema leaf_schema = {
	sizeof(struct leaf_change),
	FIELDS(TEXT_FIELD(leaf_change, leaf), TEXT_FIELD(leaf_change, subleaf),
	       FIELD(leaf_change, flags, FIELD_U32, .required = true, .max = UINT32_MAX),
	       FIELD(leaf_change, modifiers, FIELD_LIST, .required = true,
		     .max = REGISTER_CHANGES_MAX, .schema = &register_schema)),
	.ignores_unknown = true,
};

static const struct schema msr_schema = {
	sizeof(struct msr_change),
	FIELDS(TEXT_FIELD(msr_change, addr), TEXT_FIELD(msr_change, bitmap)),
	.ignores_unknown = true,
};

const struct schema cpu_schema = {
	sizeof(struct cpu_config),
	FIELDS(FIELD(cpu_config, kvm_capabilities, FIELD_STRINGS, .max = CAPABILITIES_MAX),
	       FIELD(cpu_config, cpuid_modifiers, FIELD_LIST, .max = CPUID_ENTRIES_MAX,
		     .schema = &leaf_schema),
	       FIELD(cpu_config, msr_modifiers, FIELD_LIST, .max = TEMPLATE_MSRS_MAX,
		     .schema = &msr_schema)),
};

static int parse_number(const char *text, uint32_t *number, struct err *e)
{
	const bool is_hex = strncmp(text, "0x", 2) == 0;
	const char *digits = is_hex || strncmp(text, "0b", 2) == 0 ? text + 2 : "";
	const uint64_t value = strtoull(digits, NULL, is_hex ? 16 : 2);

	if (!*digits || digits[strspn(digits, is_hex ? "0123456789abcdefABCDEF" : "01")] ||
	    value > UINT32_MAX)
		return fail(e, "'%s' is not a 32-bit number; write one as 0x... or 0b...", text);
	*number = value;
	return 0;
}

static int parse_pattern(const char *text, unsigned width, struct bit_pattern *bits, struct err *e)
{
	unsigned count = 0;

	*bits = (struct bit_pattern){ 0 };
	for (const char *at = strncmp(text, "0b", 2) == 0 ? text + 2 : text; *at; at++) {
		if (*at == '_')
			continue;
		if (!strchr("01x", *at) || ++count > width)
			return fail(e, "bitmap '%s' is invalid; write at most %u of 0, 1 and x",
				    text, width);
		bits->mask = bits->mask << 1 | (*at != 'x');
		bits->value = bits->value << 1 | (*at == '1');
	}
	return 0;
}

/* With no @kvm_fd, and below with no @cpuid, these only check the text. */
static int require_capability(const char *text, int kvm_fd, struct err *e)
{
	const bool is_waived = *text == '!';
	uint64_t number;

	if (!parse_u64(text + is_waived, strlen(text + is_waived), UINT32_MAX, &number))
		return fail(e, "'%s' is not the number of a KVM capability; give one", text);
	if (kvm_fd >= 0 && !is_waived && ioctl(kvm_fd, KVM_CHECK_EXTENSION, number) <= 0)
		return fail_as(e, ERR_INCOMPATIBLE,
			       "this host's KVM lacks capability %s; use another host", text);
	return 0;
}

static int change_leaf(const struct leaf_change *change, struct cpuid *cpuid, struct err *e)
{
	const struct register_change *registers = change->modifiers.items;
	struct kvm_cpuid_entry2 scratch = { 0 };
	struct bit_pattern bits;
	uint32_t leaf, subleaf;

	if (parse_number(change->leaf, &leaf, e) < 0 ||
	    parse_number(change->subleaf, &subleaf, e) < 0)
		return -1;

	struct kvm_cpuid_entry2 *entry = cpuid ? cpuid_find(cpuid, leaf, subleaf) : &scratch;
	if (!entry)
		return fail_as(e, ERR_INCOMPATIBLE,
			       "this host has no CPUID leaf %#x.%u; take it out of the template",
			       leaf, subleaf);
	entry->flags = change->flags;
	for (size_t i = 0; i < change->modifiers.count; i++) {
		uint32_t *value = cpuid_register_of(entry, registers[i].name);

		if (parse_pattern(registers[i].bitmap, 32, &bits, e) < 0)
			return -1;
		if (leaf != 0 || registers[i].name == EAX) /* the vendor stays the host's */
			*value = (*value & ~bits.mask) | bits.value;
	}
	return 0;
}

int cpu_template_apply(const struct cpu_config *template, int kvm_fd, struct cpuid *cpuid,
		       struct msr_patterns *msrs, struct err *e)
{
	char *const *capabilities = template->kvm_capabilities.items;
	const struct leaf_change *leaves = template->cpuid_modifiers.items;
	const struct msr_change *changes = template->msr_modifiers.items;

	for (size_t i = 0; i < template->kvm_capabilities.count; i++) {
		if (require_capability(capabilities[i], kvm_fd, e) < 0)
			return wrap(e, "CPU template: kvm_capabilities");
	}
	for (size_t i = 0; i < template->cpuid_modifiers.count; i++) {
		if (change_leaf(&leaves[i], cpuid, e) < 0)
			return wrap(e, "CPU template: cpuid_modifiers: item %zu", i);
	}
	msrs->count = template->msr_modifiers.count;
	for (size_t i = 0; i < msrs->count; i++) {
		if (parse_number(changes[i].addr, &msrs->entries[i].index, e) < 0 ||
		    parse_pattern(changes[i].bitmap, 64, &msrs->entries[i].bits, e) < 0)
			return wrap(e, "CPU template: msr_modifiers: item %zu", i);
	}
	return 0;
}

int cpu_config_check(const struct cpu_config *template, struct err *e)
{
	struct msr_patterns msrs;

	return cpu_template_apply(template, -1, NULL, &msrs, e);
}
