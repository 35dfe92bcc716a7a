/* Runs the emitted filters beside libseccomp's, on every call and at the edges of every rule. */
#include <errno.h>
#include <limits.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "seccomp/policy.h"

#define X32_BIT 0x40000000

struct trial {
	const char *name;
	struct program reference, own, under;
};

static uint32_t run(const struct program *program, const struct seccomp_data *call)
{
	uint32_t word = 0;

	for (size_t at = 0; at < program->count; at++) {
		const struct sock_filter step = program->steps[at];

		switch (step.code) {
		case BPF_LD | BPF_W | BPF_ABS:
			memcpy(&word, (const char *)call + step.k, sizeof(word));
			break;
		case BPF_ALU | BPF_AND:
			word &= step.k;
			break;
		case BPF_JMP | BPF_JA:
			at += step.k;
			break;
		case BPF_JMP | BPF_JEQ:
			at += word == step.k ? step.jt : step.jf;
			break;
		case BPF_JMP | BPF_JGE:
			at += word >= step.k ? step.jt : step.jf;
			break;
		case BPF_JMP | BPF_JGT:
			at += word > step.k ? step.jt : step.jf;
			break;
		case BPF_RET:
			return step.k;
		default:
			check(-EOPNOTSUPP, "a step of a filter");
		}
	}
	return SECCOMP_RET_ALLOW; /* there is no filter */
}

/* Of stacked filters the kernel obeys the action that is lowest as a signed number. */
static uint32_t run_emitted(const struct trial *trial, const struct seccomp_data *call)
{
	const uint32_t own = run(&trial->own, call), under = run(&trial->under, call);

	return (int32_t)own < (int32_t)under ? own : under;
}

static void expect(const struct trial *trial, const struct seccomp_data *call, uint32_t action)
{
	if (run_emitted(trial, call) != action) {
		(void)fprintf(stderr, "call %d gets action %#x, not %#x\n", call->nr,
			      run_emitted(trial, call), action);
		check(-EINVAL, trial->name);
	}
}

static void compare(const struct trial *trial, const struct seccomp_data *call)
{
	expect(trial, call, run(&trial->reference, call));
}

/* A call that meets the rule, and each that differs from it in one bit of an argument. */
static void try_rule(const struct trial *trial, const struct rule *rule)
{
	struct seccomp_data call = { (int)rule->number, TARGET_ARCH };

	for (const struct test *test = rule->tests; test < rule->tests + rule->count; test++)
		memcpy((char *)&call + test->offset, &test->value, sizeof(test->value));
	compare(trial, &call);
	for (size_t bit = 0; bit < sizeof(call.args) * CHAR_BIT; bit++) {
		struct seccomp_data changed = call;

		changed.args[bit / 64] ^= UINT64_C(1) << bit % 64;
		compare(trial, &changed);
	}
}

static void export_reference(const struct policy *policy, struct program *out)
{
	int file = memfd_create(policy->name, 0);

	check(file < 0 ? -errno : seccomp_export_bpf(policy->reference, file), policy->name);

	const ssize_t len = pread(file, out->steps, sizeof(out->steps), 0);
	check(len > 0 ? 0 : -EIO, policy->name);
	out->count = len / sizeof(out->steps[0]);
	close(file);
}

void policy_verify(const struct policy *policy, const struct policy *under)
{
	struct trial trial = { .name = policy->name };

	export_reference(policy, &trial.reference);
	policy_emit(policy, under, &trial.own);
	if (under)
		policy_emit(under, NULL, &trial.under);
	for (int number = -1; number <= SYSCALL_NUMBERS; number++) {
		compare(&trial, &(struct seccomp_data){ number, TARGET_ARCH });
		compare(&trial, &(struct seccomp_data){ number, SCMP_ARCH_X86 });
		expect(&trial, &(struct seccomp_data){ number | X32_BIT, TARGET_ARCH },
		       policy->otherwise);
	}
	for (size_t i = 0; i < policy->count; i++)
		try_rule(&trial, &policy->rules[i]);
	for (size_t i = 0; under && i < under->count; i++)
		try_rule(&trial, &under->rules[i]);
}
