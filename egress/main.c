/* wick-egress: the proxy that is a sandbox's only way out. proto/egress.h is its interface. */
#include <grp.h>
#include <linux/capability.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/capabilities.h"
#include "base/file.h"
#include "base/net/unix_socket.h"
#include "egress/ca.h"
#include "egress/connection_manager.h"
#include "egress/host_addresses.h"
#include "egress/resolver.h"
#include "egress/tls_intercept.h"
#include "egress/upstream_proxy.h"
#include "proto/egress.h"
#include "seccomp/install.h"

#define INPUT_MAX (32 * MiB)
#define HEAP_KEPT (4 * MiB)
#define FIRST_UID 0x78000000 /* above those of the monitors */

static struct policy policy = { .is_host_address = host_has_address };
static struct secrets secrets;

/* Secrets come in a file, since the user's other processes can read the initial environment. */
static int load_env(struct err *e)
{
	static struct buffer text;

	if (file_read_whole(EGRESS_ENV_FD, INPUT_MAX, &text) < 0)
		return fail_errno(e, "read the secrets");
	close(EGRESS_ENV_FD);
	for (size_t at = 0; at < text.len; at += strlen((char *)text.bytes + at) + 1)
		putenv((char *)text.bytes + at);
	return 0;
}

/* Returns 1 with new rules, and 0 once the keeper has stopped sending. Secrets load only once. */
static int receive_rules(bool is_first, struct err *e)
{
	scoped(passed_fds_close) struct passed_fds passed = { 0 };
	scoped_buffer text = { 0 };

	if (unix_receive(EGRESS_CONTROL_FD, &(char){ 0 }, 1, &passed) <= 0)
		return 0;
	if (!passed.count || file_read_whole(passed.fds[0], INPUT_MAX, &text) < 0)
		return fail_errno(e, "read the rules");

	json_auto_t *network = json_loadb((char *)text.bytes, text.len, 0, NULL);
	if (policy_load(&policy, network, e) < 0)
		return -1;
	return is_first && secrets_load(&secrets, network, e) < 0 ? -1 : 1;
}

static void mask_proxy_credentials(void)
{
	scoped_heap char *credentials = upstream_proxy_http_credentials();

	if (credentials && strlen(credentials) >= SECRET_VALUE_MIN)
		needles_add(&secrets.needles, credentials);
}

static int print_error(const struct err *e)
{
	(void)fprintf(stderr, "%s\n", e->text);
	return EXIT_FAILURE;
}

static void on_control(struct watch *watch, uint32_t events)
{
	struct err e;
	const int result = receive_rules(false, &e);

	if (result < 0)
		print_error(&e);
	if (result <= 0)
		connection_manager_close();
	connection_manager_apply_policy();
}

/* Root switches to an id that no other process has. */
static int drop_privileges(struct err *e)
{
	const uid_t id = FIRST_UID + (uid_t)getpid();
	/* A container's root may lack one of these. Its keeper does too, and must be able to kill
	 * us. */
	const bool changes_ids = geteuid() == 0 &&
				 has_capabilities(BIT(CAP_SETUID) | BIT(CAP_SETGID) |
						  BIT(CAP_KILL));
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	/* Root in a container's user namespace has no such id, and only loses its capabilities. */
	if (changes_ids && setresgid(id, id, id) == 0) {
		if (setgroups(0, NULL) < 0 || setresuid(id, id, id) < 0)
			return fail_errno(e, "change to uid %u", id);
	} else if (changes_ids && errno != EINVAL && errno != EPERM) {
		return fail_errno(e, "change to gid %u", id);
	}
	if (syscall(SYS_capset, &header, none) < 0)
		return fail_errno(e, "drop the capabilities");
	/* Neither a core dump nor a debugger gets the secrets. */
	return prctl(PR_SET_DUMPABLE, 0) < 0 ? fail_errno(e, "forbid core dumps") : 0;
}

static int serve(struct err *e)
{
	static struct watch control;
	static struct loop loop;

	/* Each chunk of a stream allocates a buffer, which must not cost a system call. */
	mallopt(M_MMAP_THRESHOLD, HEAP_KEPT);
	mallopt(M_TRIM_THRESHOLD, HEAP_KEPT);
	json_object_seed(0);
	if (loop_init(&loop, e) < 0 || resolver_start(&loop, e) < 0 || load_env(e) < 0)
		return -1;
	policy.usage = usage_counters_map(EGRESS_USAGE_COUNTERS_FD, e);
	if (!policy.usage)
		return -1;
	close(EGRESS_USAGE_COUNTERS_FD); /* a compromised proxy could fill the disk through it */
	mask_proxy_credentials();
	tls_prepare(EGRESS_CA_FD);
	control = watch_make(&loop, EGRESS_CONTROL_FD, on_control);
	if (watch_set(&control, EPOLLIN) < 0)
		return fail_errno(e, "watch the keeper");
	/* Seccomp leaves the proxy its descriptors and IP sockets, but no files or programs. */
	if (drop_privileges(e) < 0 || host_addresses_open(e) < 0 ||
	    connection_manager_open(&loop, &policy, &secrets, e) < 0 ||
	    seccomp_install(&seccomp_egress, e) < 0 || receive_rules(true, e) < 0)
		return -1;
	loop_run(&loop);
}

int main(int argc, char **argv)
{
	const char *mode = argc == 2 ? argv[1] : "";
	struct err e;

	(void)signal(SIGPIPE, SIG_IGN);
	prctl(PR_SET_NAME, "wick-egress"); /* older kernels name the process after a descriptor */
	if (strcmp(mode, EGRESS_SERVE) == 0)
		serve(&e);
	else if (strcmp(mode, EGRESS_MAKE_CA) != 0)
		(void)fail(&e, "wick-egress: this is a helper that wick starts; run 'wick'");
	else if (ca_create(STDOUT_FILENO, EGRESS_KEY_FD, &e) == 0)
		return EXIT_SUCCESS;
	return print_error(&e);
}
