/*
 * Turns a policy into BPF. The kernel takes as long to install a step as to run it thousands of
 * times, and a monitor installs five filters as it starts. So the aim is few steps, and a filter
 * repeats nothing that the one under it decides.
 *
 * Jumps lead only forwards, so the steps are made last to first. A label is a step's index in that
 * order.
 */
#include <errno.h>
#include <linux/seccomp.h>
#include <stdlib.h>

#include "seccomp/policy.h"

#define CHAIN_MAX 4 /* calls that are tried in turn, at the end of a binary search */

_Static_assert(SECCOMP_STEPS_MAX <= UINT8_MAX + 1, "a jump has a byte for each distance");

typedef unsigned label;

struct emitter {
	const struct policy *policy, *under;
	struct program *out;
	uint32_t usual; /* the action for each call that is not looked for */
};

static label put(struct program *out, struct sock_filter step)
{
	check(out->count < SECCOMP_STEPS_MAX ? 0 : -E2BIG, "a filter");
	out->steps[out->count] = step;
	return out->count++;
}

static label load(struct program *out, uint32_t offset)
{
	return put(out, (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset));
}

static label give(struct program *out, uint32_t action)
{
	for (label at = out->count; at--;) {
		if (out->steps[at].code == BPF_RET && out->steps[at].k == action)
			return at;
	}
	return put(out, (struct sock_filter)BPF_STMT(BPF_RET, action));
}

static label jump(struct program *out, uint16_t comparison, uint32_t value, label yes, label no)
{
	return put(out, (struct sock_filter)BPF_JUMP(BPF_JMP | comparison, value,
						     out->count - 1 - yes, out->count - 1 - no));
}

static label emit_rule(struct program *out, const struct rule *rule, bool is_loaded, label no)
{
	label yes = give(out, rule->action);

	for (size_t i = rule->count; i--;) {
		const struct test *test = &rule->tests[i];

		yes = jump(out, BPF_JEQ, test->value, yes, no);
		if (i == 0 && is_loaded)
			break;
		if (test->mask != UINT32_MAX)
			put(out, (struct sock_filter)BPF_STMT(BPF_ALU | BPF_AND, test->mask));
		yes = load(out, test->offset);
	}
	return yes;
}

/* Puts rules that test the same word together. */
static int compare_rules(const void *left, const void *right)
{
	const struct rule *a = left, *b = right;
	const uint32_t keys[][2] = { { a->count, b->count },
				     { a->tests->offset, b->tests->offset },
				     { a->tests->mask, b->tests->mask },
				     { a->tests->value, b->tests->value } };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		if (keys[i][0] != keys[i][1])
			return keys[i][0] < keys[i][1] ? -1 : 1;
	}
	return 0;
}

static size_t find_rules(const struct policy *policy, uint32_t number, struct rule *found)
{
	size_t count = 0;

	for (size_t i = 0; i < policy->count; i++) {
		if (policy->rules[i].number == number)
			found[count++] = policy->rules[i];
	}
	qsort(found, count, sizeof(*found), compare_rules);
	return count;
}

enum verdict { NEVER_SEEN, PASSES, FORBIDDEN, DEPENDS };

static enum verdict judge(const struct emitter *emitter, uint32_t number)
{
	struct rule rules[RULES_MAX];

	if (emitter->under) {
		size_t count = find_rules(emitter->under, number, rules);

		if (count == 0)
			return NEVER_SEEN;
		while (count && policy_covers(emitter->policy, &rules[count - 1]))
			count--;
		if (count == 0)
			return PASSES;
	}
	return find_rules(emitter->policy, number, rules) ? DEPENDS : FORBIDDEN;
}

static label emit_call(const struct emitter *emitter, uint32_t number)
{
	struct rule rules[RULES_MAX];

	if (judge(emitter, number) == PASSES)
		return give(emitter->out, SECCOMP_RET_ALLOW);

	label next = give(emitter->out, emitter->policy->otherwise);
	for (size_t i = find_rules(emitter->policy, number, rules); i--;) {
		const bool is_loaded = i > 0 && rules[i - 1].count == 1 &&
				       rules[i - 1].tests->offset == rules[i].tests->offset &&
				       rules[i - 1].tests->mask == rules[i].tests->mask;

		next = emit_rule(emitter->out, &rules[i], is_loaded, next);
	}
	return next;
}

// NOLINTNEXTLINE(misc-no-recursion): it halves @count
static label emit_search(const struct emitter *emitter, const uint32_t *numbers, size_t count)
{
	if (count > CHAIN_MAX) {
		const size_t half = count / 2;
		const label high = emit_search(emitter, numbers + half, count - half);
		const label low = emit_search(emitter, numbers, half);

		return jump(emitter->out, BPF_JGE, numbers[half], high, low);
	}

	label next = give(emitter->out, emitter->usual);
	while (count--) {
		const label found = emit_call(emitter, numbers[count]);

		next = jump(emitter->out, BPF_JEQ, numbers[count], found, next);
	}
	return next;
}

static size_t list_unusual(const struct emitter *emitter, enum verdict usual, uint32_t *numbers)
{
	size_t count = 0;

	for (uint32_t number = 0; number < SYSCALL_NUMBERS; number++) {
		const enum verdict verdict = judge(emitter, number);

		if (verdict != usual && verdict != NEVER_SEEN)
			numbers[count++] = number;
	}
	return count;
}

void policy_emit(const struct policy *policy, const struct policy *under, struct program *out)
{
	struct program backwards = { .count = 0 };
	struct emitter emitter = {
		.policy = policy, .under = under, .out = &backwards, .usual = policy->otherwise
	};
	uint32_t numbers[SYSCALL_NUMBERS];
	size_t count = list_unusual(&emitter, FORBIDDEN, numbers);

	/* Where little is taken from what the filter under it allows, that is the shorter list. */
	if (under && list_unusual(&emitter, PASSES, numbers) < count)
		emitter.usual = SECCOMP_RET_ALLOW;
	count = list_unusual(&emitter, emitter.usual == SECCOMP_RET_ALLOW ? PASSES : FORBIDDEN,
			     numbers);
	emit_search(&emitter, numbers, count);

	const label native = load(&backwards, offsetof(struct seccomp_data, nr));
	if (!under) {
		const label foreign = give(&backwards, SECCOMP_RET_KILL_PROCESS);

		jump(&backwards, BPF_JEQ, TARGET_ARCH, native, foreign);
		load(&backwards, offsetof(struct seccomp_data, arch));
	}
	for (out->count = 0; backwards.count;)
		out->steps[out->count++] = backwards.steps[--backwards.count];
}
