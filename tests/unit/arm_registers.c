/* The check is plain arithmetic, so it is tested on both architectures. */
#include "tests/unit/suites.h"
#include "vmm/aarch64/register_check.h"

#define ID_AA64DFR0 SYSTEM_REGISTER(0, 0, 5, 0)

static const struct {
	uint64_t id, saved, offered;
	const char *error;
} cases[] = {
	{ ID_AA64ISAR1, 0x0011, 0x1012 },
	{ ID_AA64ISAR1, 0x0021, 0x1012, "lacks (in register 0x603000000013c031)" },
	{ ID_AA64DFR0, 0x100005408, 0x5006 },	    /* counters, profiling and newer debugging */
	{ ID_AA64DFR0, 0x5006, 0x3006, "lacks" },   /* breakpoints */
	{ ID_AA64PFR0, BIT(40) | 0x11, 0x11 },	    /* MPAM */
	{ ID_AA64PFR0, 0x00011, 0xf0011, "lacks" }, /* no floating point */
	{ MIDR, 0x410fd0c1, 0x410fd4f1, "another model of CPU" },
};

START_TEST(a_guest_does_without_only_what_it_could_not_use)
{
	const int result = register_check_id(cases[_i].id, cases[_i].saved, cases[_i].offered,
					     &last_error);

	if (cases[_i].error)
		assert_fails(result, cases[_i].error);
	else
		assert_ok(result);
}

START_TEST(only_the_counters_registers_may_be_missing)
{
	assert_ok(register_check_missing(SYSTEM_REGISTER(3, 9, 12, 0) /* PMCR */, &last_error));
	assert_ok(register_check_missing(SYSTEM_REGISTER(3, 14, 15, 7), &last_error));
	assert_fails(register_check_missing(SYSTEM_REGISTER(3, 14, 3, 1) /* a timer */,
					    &last_error),
		     "which this host's CPU or kernel lacks");
}

void arm_register_tests(TCase *tests)
{
	add_table_test(tests, a_guest_does_without_only_what_it_could_not_use, cases);
	tcase_add_test(tests, only_the_counters_registers_may_be_missing);
}
