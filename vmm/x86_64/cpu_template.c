#include "vmm/x86_64/cpu_template.h"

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

static const struct schema register_schema = {
	.size = sizeof(struct register_change),
	.fields = FIELDS({ .name = "register",
			   .offset = offsetof(struct register_change, name),
			   .kind = FIELD_ENUM,
			   .required = true,
			   .names = NAMES("eax", "ebx", "ecx", "edx") },
			 CPU_TEXT_FIELD(register_change, bitmap)),
	.ignores_unknown = true,
};

static const struct schema leaf_schema = {
	.size = sizeof(struct leaf_change),
	.fields = FIELDS(CPU_TEXT_FIELD(leaf_change, leaf), CPU_TEXT_FIELD(leaf_change, subleaf),
			 FIELD(leaf_change, flags, FIELD_U32, .required = true, .max = UINT32_MAX),
			 FIELD(leaf_change, modifiers, FIELD_LIST, .required = true,
			       .max = REGISTER_CHANGES_MAX, .schema = &register_schema)),
	.ignores_unknown = true,
};

static const struct schema msr_schema = {
	.size = sizeof(struct msr_change),
	.fields = FIELDS(CPU_TEXT_FIELD(msr_change, addr), CPU_TEXT_FIELD(msr_change, bitmap)),
	.ignores_unknown = true,
};

const struct schema cpu_schema = {
	.size = sizeof(struct cpu_config),
	.fields = FIELDS(CPU_CAPABILITIES_FIELD,
			 FIELD(cpu_config, cpuid_modifiers, FIELD_LIST, .max = CPUID_ENTRIES_MAX,
			       .schema = &leaf_schema),
			 FIELD(cpu_config, msr_modifiers, FIELD_LIST, .max = TEMPLATE_MSRS_MAX,
			       .schema = &msr_schema)),
};

const bool cpu_has_smt = true;

static int parse_number(const char *text, uint32_t *number, struct err *e)
{
	uint64_t wide;
	const int result = cpu_parse_number(text, 32, &wide, e);

	*number = wide;
	return result;
}

/* With no @cpuid, this only checks the text. */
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

		if (cpu_parse_pattern(registers[i].bitmap, 32, &bits, e) < 0)
			return -1;
		if (leaf != 0 || registers[i].name == EAX) /* the vendor stays the host's */
			*value = bit_pattern_apply(bits, *value);
	}
	return 0;
}

int cpu_template_apply(const struct cpu_config *template, int kvm_fd, struct cpuid *cpuid,
		       struct msr_patterns *msrs, struct err *e)
{
	const struct leaf_change *leaves = template->cpuid_modifiers.items;
	const struct msr_change *changes = template->msr_modifiers.items;

	if (cpu_require_capabilities(&template->kvm_capabilities, kvm_fd, e) < 0)
		return -1;
	for (size_t i = 0; i < template->cpuid_modifiers.count; i++) {
		if (change_leaf(&leaves[i], cpuid, e) < 0)
			return wrap(e, "CPU template: cpuid_modifiers: item %zu", i);
	}
	msrs->count = template->msr_modifiers.count;
	for (size_t i = 0; i < msrs->count; i++) {
		if (parse_number(changes[i].addr, &msrs->entries[i].index, e) < 0 ||
		    cpu_parse_pattern(changes[i].bitmap, 64, &msrs->entries[i].bits, e) < 0)
			return wrap(e, "CPU template: msr_modifiers: item %zu", i);
	}
	return 0;
}

int cpu_config_check(const struct cpu_config *template, struct err *e)
{
	struct msr_patterns msrs;

	return cpu_template_apply(template, -1, NULL, &msrs, e);
}
