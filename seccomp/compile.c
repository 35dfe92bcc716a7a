/*
 * Runs at build time: compiles policies/ with libseccomp, and prints the filters as C source. In a
 * cross build it runs on the building machine, with the target's <asm/> headers.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/if_tun.h>
#include <linux/io_uring.h>
#include <linux/kvm.h>
#include <linux/mman.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/kvm_newer.h"
#include "seccomp/install.h"
#include "target.h" /* in the folder of the target's policies */

#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102 /* glibc 2.42 guards stacks with it */
#endif

#define SYSCALL_NUMBERS 512
#define BINARY_SEARCH 2

/* The filtered arguments are all 32 bits wide, or flags of which only those bits count. */
#define ARG_MASKED(index, mask, value) \
	{ index, SCMP_CMP_MASKED_EQ, (uint32_t)(mask), (uint32_t)(value) }
#define ARG(index, value) ARG_MASKED(index, UINT32_MAX, value)

#define ALLOW(call) add_rule(policy, SCMP_ACT_ALLOW, #call, NULL, 0);
#define REFUSE(call, errnum) add_rule(policy, SCMP_ACT_ERRNO(errnum), #call, NULL, 0);
#define ALLOW_IF(call, ...)                                                             \
	add_rule(policy, SCMP_ACT_ALLOW, #call, (struct scmp_arg_cmp[]){ __VA_ARGS__ }, \
		 ARRAY_SIZE(((struct scmp_arg_cmp[]){ __VA_ARGS__ })));

static void check(int result, const char *object)
{
	if (result < 0) {
		(void)fprintf(stderr, "compile the seccomp policies: %s: %s\n", object,
			      strerror(-result));
		exit(1);
	}
}

static void add_rule(scmp_filter_ctx policy, uint32_t action, const char *call,
		     const struct scmp_arg_cmp *conditions, unsigned count)
{
	int number = seccomp_syscall_resolve_name(call);

	check(number == __NR_SCMP_ERROR ? -ENOSYS : 0, call);
	check(seccomp_rule_add_array(policy, action, number, count, conditions), call);
}

static void setup_rules(scmp_filter_ctx policy)
{
#include "seccomp/policies/setup.policy"
}

static void control_rules(scmp_filter_ctx policy)
{
#include "seccomp/policies/control.policy"
}

static void io_rules(scmp_filter_ctx policy)
{
#include "seccomp/policies/io.policy"
}

static void disk_rules(scmp_filter_ctx policy)
{
#include "seccomp/policies/disk.policy"
}

static void pages_rules(scmp_filter_ctx policy)
{
#include "seccomp/policies/pages.policy"
}

static void vcpu_rules(scmp_filter_ctx policy)
{
#include "seccomp/policies/vcpu.policy"
}

static void egress_rules(scmp_filter_ctx policy)
{
#include "seccomp/policies/egress.policy"
}

/* libseccomp tests an argument's upper half even against an empty mask, which always holds. */
static bool is_empty_test(const struct sock_filter *step)
{
	return step[0].code == (BPF_LD | BPF_W | BPF_ABS) &&
	       step[1].code == (BPF_ALU | BPF_AND | BPF_K) && step[1].k == 0 &&
	       step[2].code == (BPF_JMP | BPF_JEQ | BPF_K) && step[2].k == 0 && step[2].jt == 0 &&
	       step[3].code == (BPF_LD | BPF_W | BPF_ABS);
}

/* The kernel takes as long to install a step as to run it thousands of times. */
static size_t drop_empty_tests(struct sock_filter *steps, size_t count)
{
	enum { TEST_STEPS = 3, DROPPED = -1 };
	int moved_to[BPF_MAXINSNS], kept = 0; /* a jump may lead to a test's first step only */
	bool is_dropped[BPF_MAXINSNS] = { false };

	for (size_t i = 0; i < count; i++) {
		moved_to[i] = kept;
		if (i + TEST_STEPS < count && is_empty_test(&steps[i])) {
			is_dropped[i] = is_dropped[i + 1] = is_dropped[i + 2] = true;
			moved_to[++i] = DROPPED;
			moved_to[++i] = DROPPED;
		} else {
			kept++;
		}
	}
	for (size_t i = 0; i < count; i++) {
		struct sock_filter step = steps[i];

		if (is_dropped[i])
			continue;
		if (BPF_CLASS(step.code) == BPF_JMP) {
			const bool is_plain = BPF_OP(step.code) == BPF_JA;
			const int taken = moved_to[i + 1 + (is_plain ? step.k : step.jt)] -
					  moved_to[i] - 1;
			const int other = moved_to[i + 1 + step.jf] - moved_to[i] - 1;

			check(taken < 0 || other < 0 ? -EINVAL : 0, "a jump into a test");
			step = is_plain ? (struct sock_filter){ step.code, .k = taken } :
					  (struct sock_filter){ step.code, taken, other, step.k };
		}
		steps[moved_to[i]] = step;
	}
	return kept;
}

static void print_filter(const char *name, void (*add_rules)(scmp_filter_ctx), uint32_t otherwise)
{
	scmp_filter_ctx policy = seccomp_init(otherwise);
	int program = memfd_create(name, 0);
	struct sock_filter steps[BPF_MAXINSNS];

	check(policy && program >= 0 ? 0 : -ENOMEM, name);
	check(seccomp_arch_remove(policy, SCMP_ARCH_NATIVE), name);
	check(seccomp_arch_add(policy, TARGET_ARCH), name);
	check(seccomp_attr_set(policy, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS), name);
	check(seccomp_attr_set(policy, SCMP_FLTATR_CTL_OPTIMIZE, BINARY_SEARCH), name);
	add_rules(policy);
	check(seccomp_export_bpf(policy, program), name);

	const ssize_t len = pread(program, steps, sizeof(steps), 0);
	check(len > 0 ? 0 : -EIO, name);

	const size_t count = drop_empty_tests(steps, len / sizeof(steps[0]));
	printf("\nstatic const struct sock_filter %s[] = {\n", name);
	for (const struct sock_filter *step = steps; step < steps + count; step++)
		printf("\t{ %#x, %u, %u, %#x },\n", step->code, step->jt, step->jf, step->k);
	check(count <= SECCOMP_STEPS_MAX ? 0 : -E2BIG, name);
	printf("};\nconst struct seccomp_filter seccomp_%s = {\n"
	       "\t\"%s\", { %zu, (struct sock_filter *)%s }\n};\n",
	       name, name, count, name);
	seccomp_release(policy);
	close(program);
}

static void print_syscall_names(void)
{
	printf("\nconst char seccomp_syscall_names[] =");
	for (int number = 0; number < SYSCALL_NUMBERS; number++) {
		scoped_heap char *name = seccomp_syscall_resolve_num_arch(TARGET_ARCH, number);

		printf("\n\t\"%s\\0\"", name ?: "?");
	}
	printf(";\n");
}

int main(void)
{
	printf("/* Made by seccomp/compile.c. */\n#include \"seccomp/install.h\"\n");
	print_filter("setup", setup_rules, SCMP_ACT_TRAP);
	print_filter("control", control_rules, SCMP_ACT_TRAP);
	print_filter("io", io_rules, SCMP_ACT_TRAP);
	print_filter("disk", disk_rules, SCMP_ACT_TRAP);
	print_filter("pages", pages_rules, SCMP_ACT_TRAP);
	print_filter("vcpu", vcpu_rules, SCMP_ACT_TRAP);
	print_filter("egress", egress_rules, SCMP_ACT_ERRNO(EPERM));
	print_syscall_names();
	return fflush(stdout) != 0;
}
