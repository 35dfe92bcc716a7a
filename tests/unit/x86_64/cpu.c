#include "tests/unit/suites.h"
#include "vmm/x86_64/cpu_check.h"
#include "vmm/x86_64/cpu_template.h"

/* Leaf 0 spells "GenuineIntel" in EBX, EDX and ECX. */
static const struct cpuid host = {
	.count = 5,
	.entries = { { .function = 0, .ebx = 0x756e6547, .edx = 0x49656e69, .ecx = 0x6c65746e },
		     { .function = 1, .ecx = 0x3 },
		     { .function = 7, .ebx = 0x20 },
		     { .function = 0x24, .ebx = 0x30001 },
		     { .function = 0x80000008, .eax = 0x302e } },
};

static const struct {
	struct kvm_cpuid_entry2 entry;
	const char *error;
} guests[] = {
	{ { .function = 1, .ecx = 0x1 } },
	{ { .function = 1, .eax = 0x806f8, .ecx = BIT(27), .edx = BIT(9) } }, /* not features */
	{ { .function = 7, .ebx = 0x20, .ecx = BIT(4) } },
	{ { .function = 1, .ecx = 0x7 }, "CPUID 0x1.0, ECX bit 2" },
	{ { .function = 7, .ebx = BIT(31) }, "CPUID 0x7.0, EBX bit 31" },
	{ { .function = 7, .index = 1, .eax = 0x20 }, "CPUID 0x7.1, EAX bit 5" },
	{ { .function = 0xd, .eax = BIT(18) }, "CPUID 0xd.0, EAX bit 18" },
	{ { .function = 0x40000001, .eax = 0x8 }, "CPUID 0x40000001.0, EAX bit 3" },
	{ { .function = 7, .edx = BIT(26) }, "CPUID 0x7.0, EDX bit 26" },
	{ { .function = 7, .index = 2, .edx = BIT(4) }, "CPUID 0x7.2, EDX bit 4" },
	{ { .function = 0x80000021, .eax = BIT(29) }, "CPUID 0x80000021.0, EAX bit 29" },
	{ { .function = 0x80000021, .ecx = BIT(1) }, "CPUID 0x80000021.0, ECX bit 1" },
	{ { .function = 0x80000007, .edx = BIT(8) }, "CPUID 0x80000007.0, EDX bit 8" },
	{ { .function = 0x24, .ebx = 0x10001 } },
	{ { .function = 0x24, .ebx = 0x70001 }, "CPUID 0x24.0, EBX bit 18" },
	{ { .function = 0x24, .ebx = 0x30002 }, "AVX10 version is 2, and this CPU's is 1" },
	{ { .function = 0x80000008, .eax = 0x3927 } },
	{ { .function = 0x80000008, .eax = 0x3034 }, "address width is 52, and this CPU's is 46" },
};

START_TEST(guest_may_use_only_offered_features)
{
	const struct cpuid guest = { .count = 2, .entries = { host.entries[0], guests[_i].entry } };

	if (guests[_i].error) {
		assert_fails(cpu_check_features(&guest, &host, &last_error), guests[_i].error);
		ck_assert_int_eq(last_error.code, ERR_INCOMPATIBLE);
	} else {
		assert_ok(cpu_check_features(&guest, &host, &last_error));
	}
}

#define AMD { .ebx = 0x68747541, .edx = 0x69746e65, .ecx = 0x444d4163 }

static const struct machine_config one_vcpu = { .vcpu_count = 1 };

START_TEST(other_vendor_is_refused)
{
	const struct cpuid guest = { .count = 1, .entries = { AMD } };

	assert_fails(cpu_check_features(&guest, &host, &last_error),
		     "from AuthenticAMD, and this one is from GenuineIntel");
}

START_TEST(amds_guests_stay_on_their_side_of_zen_3)
{
	const struct cpuid rome = { .count = 2,
				    .entries = { AMD, { .function = 1, .eax = 0x830f10 } } };
	struct cpuid milan = rome, turin = rome;

	milan.entries[1].eax = 0xa00f11;
	turin.entries[1].eax = 0xb00f21;
	assert_ok(cpu_check_features(&milan, &turin, &last_error));
	assert_fails(cpu_check_features(&rome, &milan, &last_error), "older than AMD's Zen 3");
	assert_fails(cpu_check_features(&milan, &rome, &last_error), "and this one is older");
}

START_TEST(on_amd_intels_speculation_bits_are_neither_shown_nor_needed)
{
	const struct cpuid later_kernel = { .count = 1, .entries = { AMD } };
	struct cpuid guest = { .count = 2,
			       .entries = { AMD, { .function = 7, .edx = 0x8c000000 } } };

	assert_ok(cpu_check_features(&guest, &later_kernel, &last_error));
	guest.entries[1].edx |= BIT(4);
	assert_fails(cpu_check_features(&guest, &later_kernel, &last_error), "EDX bit 4");
	cpuid_normalize(&guest, &one_vcpu);
	ck_assert_uint_eq(cpuid_get(&guest, 7, 0, EDX), BIT(4));
}

static const struct {
	uint64_t guest, offered;
	const char *error;
} mitigations[] = {
	{ BIT(0), BIT(0) | BIT(24) },
	{ BIT(19), 0 },
	{ BIT(17), BIT(13) | BIT(14) | BIT(15) },
	{ BIT(17), BIT(13) | BIT(15), "with FB_CLEAR" },
	{ BIT(3) | BIT(6) | BIT(12), 0 }, /* for hypervisors, or not about speculation */
	{ BIT(24), BIT(0), "for a CPU with PBRSB_NO, and this one lacks it" },
	{ BIT(62), 0, "ARCH_CAPABILITIES bit 62" },
	{ 0, BIT(19), "for a CPU without RRSBA, and this one has it" },
};

START_TEST(guest_may_move_only_to_a_cpu_as_safe)
{
	const int result = cpu_check_mitigations(mitigations[_i].guest, mitigations[_i].offered,
						 &last_error);

	if (mitigations[_i].error)
		assert_fails(result, mitigations[_i].error);
	else
		assert_ok(result);
}

static int shape(struct cpu_model *model, const char *text)
{
	json_auto_t *json = json_loads(text, 0, NULL);
	scoped_heap void *template = xzalloc(cpu_schema.size);

	assert_ok(fields_parse(&cpu_schema, json, template, &last_error));

	const int result = cpu_model_shape(model, &one_vcpu, template, -1, &last_error);
	fields_free(&cpu_schema, template);
	return result;
}

/* An Intel CPU with every feature, and the same with those of x86-64-v3 and few more. */
static struct cpu_model intel_with(bool everything)
{
	const uint32_t all = everything ? UINT32_MAX : 0;
	const struct kvm_cpuid_entry2 entries[] = {
		host.entries[0],
		{ .function = 1, .eax = everything ? 0xa06d1 : 0x606a6, .ecx = all | 0x76fa3203 },
		{ .function = 7,
		  .ebx = all | 0x019c27eb,
		  .ecx = all | 0xc,
		  .edx = all | 0xac000400 },
		{ .function = 7, .index = 2, .edx = all },
		{ .function = 0xd, .eax = all | 0x207 },
		{ .function = 0x24, .ebx = all },
		{ .function = 0x80000001, .ecx = all | 0x121 },
		{ .function = 0x80000008, .eax = everything ? 0x3934 : 0x302e },
	};
	struct cpu_model model = { .cpuid.count = ARRAY_SIZE(entries),
				   .arch_capabilities = everything ? 0x0d08e002 : 0x0c02a002 };

	memcpy(model.cpuid.entries, entries, sizeof(entries));
	return model;
}

START_TEST(a_baseline_makes_unlike_cpus_alike)
{
	struct cpu_model newer = intel_with(true), older = intel_with(false);

	assert_fails(cpu_check_features(&newer.cpuid, &older.cpuid, &last_error), "lacks");
	assert_ok(shape(&newer, "{\"baseline\": \"x86-64-v3\"}"));
	assert_ok(shape(&older, "{\"baseline\": \"x86-64-v3\"}"));
	ck_assert_mem_eq(&newer.cpuid, &older.cpuid, sizeof(newer.cpuid));
	ck_assert_uint_eq(newer.arch_capabilities, 0x0c0aa002);
	ck_assert_uint_eq(older.arch_capabilities, 0x0c0aa002);
	ck_assert_uint_eq(cpuid_get(&newer.cpuid, 7, 0, EBX), 0x019c27eb);
}

START_TEST(a_baseline_needs_its_levels_instructions)
{
	struct cpu_model newer = intel_with(true), older = intel_with(false);

	assert_ok(shape(&newer, "{\"baseline\": \"x86-64-v4\"}"));
	ck_assert_uint_eq(cpuid_get(&newer.cpuid, 0xd, 0, EAX), 0x2e7);
	assert_fails(shape(&older, "{\"baseline\": \"x86-64-v4\"}"),
		     "lacks instructions of the baseline x86-64-v4");
}

void cpu_tests(TCase *tests)
{
	add_table_test(tests, guest_may_use_only_offered_features, guests);
	add_table_test(tests, guest_may_move_only_to_a_cpu_as_safe, mitigations);
	tcase_add_test(tests, other_vendor_is_refused);
	tcase_add_test(tests, amds_guests_stay_on_their_side_of_zen_3);
	tcase_add_test(tests, on_amd_intels_speculation_bits_are_neither_shown_nor_needed);
	tcase_add_test(tests, a_baseline_makes_unlike_cpus_alike);
	tcase_add_test(tests, a_baseline_needs_its_levels_instructions);
}
