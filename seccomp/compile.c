/*
 * Runs at build time: compiles policies/, and prints the filters as C source. In a cross build it
 * runs on the building machine, with the target's <asm/> headers.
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
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/kvm/newer_calls.h"
#include "seccomp/policy.h"

#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102 /* glibc 2.42 guards stacks with it */
#endif

/* The filtered arguments are all 32 bits wide, or flags of which only those bits count. */
#define ARG_MASKED(index, mask, value) \
	{ index, SCMP_CMP_MASKED_EQ, (uint32_t)(mask), (uint32_t)(value) }
#define ARG(index, value) ARG_MASKED(index, UINT32_MAX, value)

#define ALLOW(call) policy_add(policy, SCMP_ACT_ALLOW, #call, NULL, 0);
#define REFUSE(call, errnum) policy_add(policy, SCMP_ACT_ERRNO(errnum), #call, NULL, 0);
#define REFUSE_OTHERS(errnum) policy_set_default(policy, SCMP_ACT_ERRNO(errnum));
#define ALLOW_IF(call, ...)                                                               \
	policy_add(policy, SCMP_ACT_ALLOW, #call, (struct scmp_arg_cmp[]){ __VA_ARGS__ }, \
		   ARRAY_SIZE(((struct scmp_arg_cmp[]){ __VA_ARGS__ })));

static void setup_rules(struct policy *policy)
{
#include "seccomp/policies/setup.policy"
}

static void control_rules(struct policy *policy)
{
#include "seccomp/policies/control.policy"
}

static void io_rules(struct policy *policy)
{
#include "seccomp/policies/io.policy"
}

static void disk_rules(struct policy *policy)
{
#include "seccomp/policies/disk.policy"
}

static void pages_rules(struct policy *policy)
{
#include "seccomp/policies/pages.policy"
}

static void vcpu_rules(struct policy *policy)
{
#include "seccomp/policies/vcpu.policy"
}

static void egress_rules(struct policy *policy)
{
#include "seccomp/policies/egress.policy"
}

static void fs_rules(struct policy *policy)
{
#include "seccomp/policies/fs.policy"
}

/* @under_rules are those of a filter that the thread is sure to have already, or NULL. */
static void print_filter(const char *name, void (*add_rules)(struct policy *),
			 void (*under_rules)(struct policy *))
{
	struct policy policy, under;
	struct program program;

	policy_init(&policy, name);
	policy_init(&under, name);
	add_rules(&policy);
	if (under_rules)
		under_rules(&under);
	policy_verify(&policy, under_rules ? &under : NULL);
	policy_emit(&policy, under_rules ? &under : NULL, &program);

	printf("\nstatic const struct sock_filter %s[] = {\n", name);
	for (const struct sock_filter *step = program.steps; step < program.steps + program.count;
	     step++)
		printf("\t{ %#x, %u, %u, %#x },\n", step->code, step->jt, step->jf, step->k);
	printf("};\nconst struct seccomp_filter seccomp_%s = {\n"
	       "\t\"%s\", { %zu, (struct sock_filter *)%s }\n};\n",
	       name, name, program.count, name);
	seccomp_release(policy.reference);
	seccomp_release(under.reference);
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
	print_filter("setup", setup_rules, NULL);
	print_filter("control", control_rules, setup_rules);
	print_filter("io", io_rules, setup_rules);
	print_filter("disk", disk_rules, setup_rules);
	print_filter("pages", pages_rules, setup_rules);
	print_filter("vcpu", vcpu_rules, setup_rules);
	print_filter("egress", egress_rules, NULL);
	print_filter("fs", fs_rules, NULL);
	print_syscall_names();
	return fflush(stdout) != 0;
}
