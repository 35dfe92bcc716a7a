#include "seccomp/policy.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void check(int result, const char *object)
{
	if (result < 0) {
		(void)fprintf(stderr, "compile the seccomp policies: %s: %s\n", object,
			      strerror(-result));
		exit(1);
	}
}

void policy_set_default(struct policy *policy, uint32_t action)
{
	const char *name = policy->name;

	seccomp_release(policy->reference);
	*policy = (struct policy){ .name = name,
				   .otherwise = action,
				   .reference = seccomp_init(action) };
	check(policy->reference ? 0 : -ENOMEM, name);
	check(seccomp_arch_remove(policy->reference, SCMP_ARCH_NATIVE), name);
	check(seccomp_arch_add(policy->reference, TARGET_ARCH), name);
	check(seccomp_attr_set(policy->reference, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS),
	      name);
}

void policy_init(struct policy *policy, const char *name)
{
	*policy = (struct policy){ .name = name };
	policy_set_default(policy, SCMP_ACT_TRAP);
}

static bool rule_ensures(const struct rule *rule, const struct test *wanted)
{
	for (const struct test *test = rule->tests; test < rule->tests + rule->count; test++) {
		if (test->offset == wanted->offset && !(wanted->mask & ~test->mask) &&
		    (test->value & wanted->mask) == wanted->value)
			return true;
	}
	return false;
}

static bool rule_covers(const struct rule *wide, const struct rule *narrow)
{
	bool covers = wide->number == narrow->number && wide->action == narrow->action;

	for (size_t i = 0; i < wide->count; i++)
		covers = covers && rule_ensures(narrow, &wide->tests[i]);
	return covers;
}

bool policy_covers(const struct policy *policy, const struct rule *rule)
{
	for (size_t i = 0; i < policy->count; i++) {
		if (rule_covers(&policy->rules[i], rule))
			return true;
	}
	return false;
}

/* Both architectures keep an argument's lower half first. */
static void add_tests(struct rule *rule, const struct scmp_arg_cmp *condition, const char *call)
{
	const bool is_masked = condition->op == SCMP_CMP_MASKED_EQ;
	uint64_t mask = is_masked ? condition->datum_a : UINT64_MAX;
	uint64_t value = is_masked ? condition->datum_b : condition->datum_a;
	uint32_t offset = offsetof(struct seccomp_data, args[condition->arg]);

	check(is_masked || condition->op == SCMP_CMP_EQ ? 0 : -EOPNOTSUPP, call);
	for (; mask; mask >>= 32, value >>= 32, offset += sizeof(uint32_t)) {
		check(rule->count < TESTS_MAX ? 0 : -E2BIG, call);
		rule->tests[rule->count++] =
			(struct test){ .offset = offset, .mask = mask, .value = value };
	}
}

void policy_add(struct policy *policy, uint32_t action, const char *call,
		const struct scmp_arg_cmp *conditions, unsigned count)
{
	const int number = seccomp_syscall_resolve_name_arch(TARGET_ARCH, call);
	struct rule rule = { .number = number, .action = action };
	size_t kept = 0;

	check(number == __NR_SCMP_ERROR || number >= SYSCALL_NUMBERS ? -ENOSYS : 0, call);
	if (number < 0)
		return; /* only other architectures have it */
	check(seccomp_rule_add_array(policy->reference, action, seccomp_syscall_resolve_name(call),
				     count, conditions),
	      call);
	for (unsigned i = 0; i < count; i++)
		add_tests(&rule, &conditions[i], call);
	if (policy_covers(policy, &rule))
		return;
	for (size_t i = 0; i < policy->count; i++) {
		if (!rule_covers(&rule, &policy->rules[i]))
			policy->rules[kept++] = policy->rules[i];
	}
	check(kept < RULES_MAX ? 0 : -E2BIG, policy->name);
	policy->rules[kept] = rule;
	policy->count = kept + 1;
}
