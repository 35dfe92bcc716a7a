/* What the build-time compiler makes of a policy: rules, then steps, which it verifies. */
#pragma once

#include <linux/filter.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stddef.h>

#include "seccomp/install.h"
#include "target.h" /* in the folder of the target's policies */

#define SYSCALL_NUMBERS 512
#define RULES_MAX 256
#define TESTS_MAX 4

/* Tests one 32-bit word of struct seccomp_data. */
struct test {
	uint32_t offset, mask, value;
};

struct rule {
	uint32_t number, action, count;
	struct test tests[TESTS_MAX];
};

/* No rule implies another. */
struct policy {
	const char *name;
	struct rule rules[RULES_MAX];
	size_t count;
	uint32_t otherwise;	   /* the action for a call that no rule covers */
	scmp_filter_ctx reference; /* the same rules, as libseccomp has them */
};

struct program {
	struct sock_filter steps[BPF_MAXINSNS];
	size_t count;
};

/* Ends the build if @result is a negative errno. */
void check(int result, const char *object);

void policy_init(struct policy *policy, const char *name);
/* Replaces SIGSYS. Call it before any rule, and only for a filter that is not stacked. */
void policy_set_default(struct policy *policy, uint32_t action);
void policy_add(struct policy *policy, uint32_t action, const char *call,
		const struct scmp_arg_cmp *conditions, unsigned count);
/* Whether a rule of @policy applies wherever @rule does, with the same action. */
bool policy_covers(const struct policy *policy, const struct rule *rule);

/* With @under, the program is right only for a thread that already has that policy's filter. */
void policy_emit(const struct policy *policy, const struct policy *under, struct program *out);

/* Ends the build unless the emitted filters, stacked, decide as libseccomp's for @policy alone. */
void policy_verify(const struct policy *policy, const struct policy *under);
