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

#define CHAIN_MAX 7 /* ranges that are tried in turn, at the end of a binary search */

_Static_assert(SECCOMP_STEPS_MAX <= UINT8_MAX + 1, "a jump has a byte for each distance");

typedef unsigned label;

struct emitter {
	const struct policy *policy, *under;
	struct program *out;
};

/* NEVER_SEEN: the filter under this one forbids the call, so any action will do. */
enum verdict { NEVER_SEEN, PASSES, FORBIDDEN, DEPENDS };

/* Neighbouring system call numbers that get the same action, or one whose arguments decide. */
struct range {
	uint32_t first, last;
	enum verdict verdict;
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

static label emit_return(struct program *out, uint32_t action)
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
	label yes = emit_return(out, rule->action);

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

static enum verdict classify(const struct emitter *emitter, uint32_t number)
{
	const struct rule always = { .number = number, .action = SECCOMP_RET_ALLOW };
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
	if (policy_covers(emitter->policy, &always))
		return PASSES;
	return find_rules(emitter->policy, number, rules) ? DEPENDS : FORBIDDEN;
}

static bool have_same_steps(const struct range *a, const struct range *b)
{
	return a->verdict == b->verdict && a->verdict != DEPENDS;
}

static size_t list_ranges(const struct emitter *emitter, struct range *ranges)
{
	size_t count = 0;

	for (uint32_t number = 0; number < SYSCALL_NUMBERS; number++) {
		const struct range call = { .first = number,
					    .last = number,
					    .verdict = classify(emitter, number) };

		if (count && have_same_steps(&ranges[count - 1], &call))
			ranges[count - 1].last = number;
		else if (call.verdict != NEVER_SEEN)
			ranges[count++] = call;
	}
	return count;
}

static label emit_range(const struct emitter *emitter, const struct range *range)
{
	struct rule rules[RULES_MAX];

	if (range->verdict == PASSES)
		return emit_return(emitter->out, SECCOMP_RET_ALLOW);

	label next = emit_return(emitter->out, emitter->policy->otherwise);
	for (size_t i = find_rules(emitter->policy, range->first, rules); i--;) {
		const bool is_loaded = i > 0 && rules[i - 1].count == 1 &&
				       rules[i - 1].tests->offset == rules[i].tests->offset &&
				       rules[i - 1].tests->mask == rules[i].tests->mask;

		next = emit_rule(emitter->out, &rules[i], is_loaded, next);
	}
	return next;
}

/* The first range reaches down to 0, and the last up to the largest number. */
// NOLINTNEXTLINE(misc-no-recursion): it shrinks @count
static label emit_search(const struct emitter *emitter, const struct range *ranges, size_t count)
{
	if (count == 1)
		return emit_range(emitter, ranges);

	/* A lone call between two like ranges takes one test, where its two ends would take two. */
	if (count > 2 && count <= CHAIN_MAX && ranges[1].first == ranges[1].last &&
	    have_same_steps(&ranges[0], &ranges[2])) {
		const label others = emit_search(emitter, ranges + 2, count - 2);
		const label found = emit_range(emitter, &ranges[1]);

		return jump(emitter->out, BPF_JEQ, ranges[1].first, found, others);
	}

	const size_t split = count <= CHAIN_MAX ? 1 : count / 2;
	const label high = emit_search(emitter, ranges + split, count - split);
	const label low = emit_search(emitter, ranges, split);

	return jump(emitter->out, BPF_JGE, ranges[split].first, high, low);
}

void policy_emit(const struct policy *policy, const struct policy *under, struct program *out)
{
	struct program backwards = { 0 };
	const struct emitter emitter = { .policy = policy, .under = under, .out = &backwards };
	struct range ranges[SYSCALL_NUMBERS];

	emit_search(&emitter, ranges, list_ranges(&emitter, ranges));

	const label native = load(&backwards, offsetof(struct seccomp_data, nr));
	if (!under) {
		const label foreign = emit_return(&backwards, SECCOMP_RET_KILL_PROCESS);

		jump(&backwards, BPF_JEQ, TARGET_ARCH, native, foreign);
		load(&backwards, offsetof(struct seccomp_data, arch));
	}
	for (out->count = 0; backwards.count;)
		out->steps[out->count++] = backwards.steps[--backwards.count];
}
