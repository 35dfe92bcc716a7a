#include "tests/unit/suites.h"
#include "vmm/x86_64/cpuid.h"

/* Leaf 0 spells "GenuineIntel" in EBX, EDX and ECX. */
static const struct cpuid host = {
	.count = 3,
	.entries = { { .function = 0, .ebx = 0x756e6547, .edx = 0x49656e69, .ecx = 0x6c65746e },
		     { .function = 1, .ecx = 0x3 },
		     { .function = 7, .ebx = 0x20 } },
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
};

START_TEST(guest_may_use_only_offered_features)
{
	const struct cpuid guest = { .count = 2, .entries = { host.entries[0], guests[_i].entry } };

	if (guests[_i].error) {
		assert_fails(cpuid_check_offered(&guest, &host, &last_error), guests[_i].error);
		ck_assert_int_eq(last_error.code, ERR_INCOMPATIBLE);
	} else {
		assert_ok(cpuid_check_offered(&guest, &host, &last_error));
	}
}

START_TEST(other_vendor_is_refused)
{
	const struct cpuid guest = {
		.count = 1,
		.entries = { { .ebx = 0x68747541, .edx = 0x69746e65, .ecx = 0x444d4163 } },
	};

	assert_fails(cpuid_check_offered(&guest, &host, &last_error),
		     "from AuthenticAMD, and this one is from GenuineIntel");
}

void cpu_tests(TCase *tests)
{
	add_table_test(tests, guest_may_use_only_offered_features, guests);
	tcase_add_test(tests, other_vendor_is_refused);
}
