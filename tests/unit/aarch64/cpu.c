#include "vmm/aarch64/cpu.h"

#include "tests/unit/suites.h"

START_TEST(a_template_reaches_both_halves_of_a_vector)
{
	json_auto_t *json =
		json_pack("{s[{ss ss+}] s[{si ss}]}", "reg_modifiers", "addr", "0x6040000000100054",
			  "bitmap", "0b10",
			  "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx1",
			  "vcpu_features", "index", 0, "bitmap", "0xxxx");
	scoped_heap void *template = xzalloc(cpu_schema.size);
	struct cpu_model model = { .features = { SAVED_FEATURES } };

	assert_ok(fields_parse(&cpu_schema, json, template, &last_error));
	assert_ok(cpu_template_apply(template, -1, &model, &last_error));
	ck_assert_uint_eq(model.features[0], SAVED_FEATURES & ~BIT(KVM_ARM_VCPU_SVE));
	ck_assert_uint_eq(bit_pattern_apply(model.changes[0].bits[0], 0xf0), 0xf1);
	ck_assert_uint_eq(bit_pattern_apply(model.changes[0].bits[1], 0xf1), 0xf2);
	fields_free(&cpu_schema, template);
	free(model.changes);
}

void cpu_tests(TCase *tests)
{
	tcase_add_test(tests, a_template_reaches_both_halves_of_a_vector);
}
