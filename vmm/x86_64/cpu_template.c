#include "vmm/x86_64/cpu_template.h"

#include "vmm/x86_64/cpu_baseline.h"
#include "vmm/x86_64/cpu_check.h"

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
	enum cpu_baseline baseline;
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
			       .schema = &msr_schema),
			 FIELD(cpu_config, baseline, FIELD_ENUM, .unprinted_if_empty = true,
			       .names = cpu_baseline_names)),
};

const bool cpu_has_smt = true;

static int parse_number(const char *text, uint32_t *number, struct err *e)
{
	uint64_t wide;
	const int result = cpu_parse_number(text, 32, &wide, e);

	*number = wide;
	return result;
}

static int parse_leaf(const struct leaf_change *change, uint32_t *leaf, uint32_t *subleaf,
		      struct err *e)
{
	return parse_number(change->leaf, leaf, e) < 0 ? -1 :
							 parse_number(change->subleaf, subleaf, e);
}

/* If @cpuid lacks the leaf, this only checks the text. */
static int change_leaf(const struct leaf_change *change, struct cpuid *cpuid, struct err *e)
{
	const struct register_change *registers = change->modifiers.items;
	struct kvm_cpuid_entry2 scratch = { 0 };
	struct bit_pattern bits;
	uint32_t leaf, subleaf;

	if (parse_leaf(change, &leaf, &subleaf, e) < 0)
		return -1;

	struct kvm_cpuid_entry2 *entry = cpuid_find(cpuid, leaf, subleaf) ?: &scratch;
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

static int apply_modifiers(const struct cpu_config *template, struct cpu_model *model,
			   struct err *e)
{
	const struct leaf_change *leaves = template->cpuid_modifiers.items;
	const struct msr_change *changes = template->msr_modifiers.items;

	for (size_t i = 0; i < template->cpuid_modifiers.count; i++) {
		if (change_leaf(&leaves[i], &model->cpuid, e) < 0)
			return wrap(e, "CPU template: cpuid_modifiers: item %zu", i);
	}
	for (size_t i = 0; i < template->msr_modifiers.count; i++) {
		struct msr_pattern *msr = &model->msrs.entries[model->msrs.count++];

		if (parse_number(changes[i].addr, &msr->index, e) < 0 ||
		    cpu_parse_pattern(changes[i].bitmap, 64, &msr->bits, e) < 0)
			return wrap(e, "CPU template: msr_modifiers: item %zu", i);
	}
	return 0;
}

static int apply_baseline(enum cpu_baseline baseline, struct cpu_model *model, struct err *e)
{
	if (baseline == CPU_BASELINE_HOST)
		return 0;
	if (arch_capabilities_matter(&model->cpuid))
		model->msrs.entries[model->msrs.count++] = (struct msr_pattern){
			.index = MSR_ARCH_CAPABILITIES,
			.bits = cpu_baseline_arch_capabilities(model->arch_capabilities),
		};
	return cpu_baseline_apply(baseline, &model->cpuid, e);
}

/* CPUID is normalized again after the template, which cannot override what Wick needs. */
int cpu_model_shape(struct cpu_model *model, const struct machine_config *config,
		    const struct cpu_config *template, int kvm_fd, struct err *e)
{
	cpuid_normalize(&model->cpuid, config);
	if (!template)
		return 0;
	if (cpu_require_capabilities(&template->kvm_capabilities, kvm_fd, e) < 0 ||
	    apply_baseline(template->baseline, model, e) < 0 ||
	    apply_modifiers(template, model, e) < 0)
		return -1;
	cpuid_normalize(&model->cpuid, config);
	for (size_t i = 0; i < model->msrs.count; i++) {
		if (model->msrs.entries[i].index == MSR_ARCH_CAPABILITIES)
			model->arch_capabilities = bit_pattern_apply(model->msrs.entries[i].bits,
								     model->arch_capabilities);
	}
	return 0;
}

int cpu_template_require_leaves(const struct cpu_config *template, const struct cpuid *cpuid,
				struct err *e)
{
	const struct leaf_change *leaves = template->cpuid_modifiers.items;
	uint32_t leaf, subleaf;

	for (size_t i = 0; i < template->cpuid_modifiers.count; i++) {
		if (parse_leaf(&leaves[i], &leaf, &subleaf, e) < 0)
			return -1;
		if (!cpuid_find(cpuid, leaf, subleaf))
			return fail_as(e, ERR_INCOMPATIBLE,
				       "CPU template: cpuid_modifiers: item %zu: this host has no "
				       "CPUID leaf %#x.%u; take it out of the template",
				       i, leaf, subleaf);
	}
	return 0;
}

int cpu_config_check(const struct cpu_config *template, struct err *e)
{
	scoped_heap struct cpu_model *empty = xzalloc(sizeof(*empty));

	if (cpu_require_capabilities(&template->kvm_capabilities, -1, e) < 0)
		return -1;
	return apply_modifiers(template, empty, e);
}
