#include "vmm/aarch64/cpu_template.h"

#include "vmm/aarch64/cpu.h"
#include "vmm/config.h"

#define REGISTER_CHANGES_MAX 256

struct register_text {
	char *addr, *bitmap;
};

struct feature_text {
	uint32_t index;
	char *bitmap;
};

struct cpu_config {
	struct field_list kvm_capabilities, vcpu_features, reg_modifiers;
};

static const struct schema register_schema = {
	.size = sizeof(struct register_text),
	.fields = FIELDS(CPU_TEXT_FIELD(register_text, addr),
			 CPU_TEXT_FIELD(register_text, bitmap)),
	.ignores_unknown = true,
};

static const struct schema feature_schema = {
	.size = sizeof(struct feature_text),
	.fields = FIELDS(FIELD(feature_text, index, FIELD_U32, .required = true,
			       .max = FEATURE_WORDS - 1),
			 CPU_TEXT_FIELD(feature_text, bitmap)),
	.ignores_unknown = true,
};

const struct schema cpu_schema = {
	.size = sizeof(struct cpu_config),
	.fields = FIELDS(CPU_CAPABILITIES_FIELD,
			 FIELD(cpu_config, vcpu_features, FIELD_LIST, .max = FEATURE_WORDS,
			       .schema = &feature_schema),
			 FIELD(cpu_config, reg_modifiers, FIELD_LIST, .max = REGISTER_CHANGES_MAX,
			       .schema = &register_schema)),
};

const bool cpu_has_smt = false;

static int change_features(const struct feature_text *text, struct cpu_model *model, struct err *e)
{
	struct bit_pattern bits;

	if (cpu_parse_pattern(text->bitmap, 32, &bits, e) < 0)
		return -1;
	if (bits.value & ~(text->index == 0 ? SAVED_FEATURES : 0))
		return fail(e, "it turns on a feature that a snapshot cannot hold; give only PSCI, "
			       "SVE and pointer authentication");
	model->features[text->index] = bit_pattern_apply(bits, model->features[text->index]);
	return 0;
}

static int parse_change(const struct register_text *text, struct register_change *change,
			struct err *e)
{
	if (cpu_parse_number(text->addr, 64, &change->id, e) < 0)
		return -1;

	const size_t size = register_size(change->id);
	if (size < sizeof(uint32_t) || size > 2 * sizeof(uint64_t))
		return fail(e, "'%s' is not KVM's id of a register of 32 to 128 bits; give one",
			    text->addr);
	return cpu_parse_pattern(text->bitmap, 8 * size, change->bits, e);
}

int cpu_template_apply(const struct cpu_config *template, int kvm_fd, struct cpu_model *model,
		       struct err *e)
{
	const struct feature_text *features = template->vcpu_features.items;
	const struct register_text *registers = template->reg_modifiers.items;

	if (cpu_require_capabilities(&template->kvm_capabilities, kvm_fd, e) < 0)
		return -1;
	model->change_count = template->reg_modifiers.count;
	model->changes = xzalloc(model->change_count * sizeof(*model->changes));
	for (size_t i = 0; i < model->change_count; i++) {
		if (parse_change(&registers[i], &model->changes[i], e) < 0)
			return wrap(e, "CPU template: reg_modifiers: item %zu", i);
	}
	for (size_t i = 0; i < template->vcpu_features.count; i++) {
		if (change_features(&features[i], model, e) < 0)
			return wrap(e, "CPU template: vcpu_features: item %zu", i);
	}
	return 0;
}

int cpu_config_check(const struct cpu_config *template, struct err *e)
{
	struct cpu_model model = { 0 };
	const int result = cpu_template_apply(template, -1, &model, e);

	free(model.changes);
	return result;
}
