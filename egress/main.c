/* wick-egress: a sandbox's only way out. protocol.h is its interface. */
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/unix_socket.h"
#include "egress/ca.h"
#include "egress/confine.h"
#include "egress/connection_manager.h"
#include "egress/host_addresses.h"
#include "egress/report.h"
#include "egress/resolver.h"
#include "egress/tls_intercept.h"
#include "egress/upstream_proxy.h"

#define INPUT_MAX (32 * MiB)
#define HEAP_KEPT (4 * MiB)

static struct policy policy = { .is_own = address_is_own };
static struct secrets secrets;

/* They were not in our environment at first, where other processes of the user could read them. */
static int take_env(struct err *e)
{
	static struct buffer text;

	if (file_read_whole(EGRESS_ENV_FD, INPUT_MAX, &text) < 0)
		return fail_errno(e, "read the secrets");
	close(EGRESS_ENV_FD);
	for (size_t at = 0; at < text.len; at += strlen((char *)text.bytes + at) + 1)
		putenv((char *)text.bytes + at);
	return 0;
}

/* Returns 0 once the keeper sends no more. Secrets are taken only from the first. */
static int take_rules(bool is_first, struct err *e)
{
	scoped(passed_fds_close) struct passed_fds passed = { 0 };
	scoped_buffer text = { 0 };

	if (unix_receive(EGRESS_CONTROL_FD, &(char){ 0 }, 1, &passed) <= 0)
		return 0;
	if (!passed.count || file_read_whole(passed.fds[0], INPUT_MAX, &text) < 0)
		return fail_errno(e, "read the rules");

	json_auto_t *network = json_loadb((char *)text.bytes, text.len, 0, NULL);
	if (policy_load(&policy, network, e) < 0 ||
	    (is_first &&
	     (secrets_load(&secrets, json_object_get(network, "secrets"), e) < 0 ||
	      secrets_load_headers(&secrets, json_object_get(network, "headers"), e) < 0)))
		return -1;
	return 1;
}

static void mask_proxy_credentials(void)
{
	scoped_heap char *credentials = chain_plain_credentials();

	if (credentials && strlen(credentials) >= SECRET_VALUE_MIN)
		needles_add(&secrets.needles, credentials);
}

static int complain(const struct err *e)
{
	(void)fprintf(stderr, "%s\n", e->text);
	return EXIT_FAILURE;
}

static void on_control(struct watch *watch, uint32_t events)
{
	struct err e;
	const int result = take_rules(false, &e);

	if (result < 0)
		complain(&e);
	if (result <= 0)
		connection_manager_close();
	connection_manager_review();
	report_rules_hold();
}

static int serve(struct err *e)
{
	static struct watch control;
	static struct loop loop;

	/* Each piece of a stream has a buffer, which must not cost a system call. */
	mallopt(M_MMAP_THRESHOLD, HEAP_KEPT);
	mallopt(M_TRIM_THRESHOLD, HEAP_KEPT);
	json_object_seed(0);
	if (loop_init(&loop, e) < 0 || resolver_start(&loop, e) < 0 || take_env(e) < 0)
		return -1;
	policy.usage_counters = usage_counters_map(EGRESS_USAGE_COUNTERS_FD, e);
	if (!policy.usage_counters)
		return -1;
	close(EGRESS_USAGE_COUNTERS_FD); /* or it could be made to fill the disk */
	mask_proxy_credentials();
	tls_prepare(EGRESS_CA_FD);
	control = watch_make(&loop, EGRESS_CONTROL_FD, on_control);
	if (watch_set(&control, EPOLLIN) < 0)
		return fail_errno(e, "watch the keeper");
	if (confine_privileges(e) < 0 || own_addresses_open(e) < 0 ||
	    connection_manager_open(&loop, &policy, &secrets, e) < 0 || confine_calls(e) < 0 ||
	    take_rules(true, e) < 0)
		return -1;
	loop_run(&loop);
}

int main(int argc, char **argv)
{
	const char *mode = argc == 2 ? argv[1] : "";
	struct err e;

	(void)signal(SIGPIPE, SIG_IGN);
	prctl(PR_SET_NAME, "wick-egress"); /* older kernels name it after a descriptor's number */
	if (strcmp(mode, EGRESS_SERVE) == 0)
		serve(&e);
	else if (strcmp(mode, EGRESS_MAKE_CA) != 0)
		(void)fail(&e, "wick-egress: this is a helper that wick starts; run 'wick'");
	else if (authority_create(STDOUT_FILENO, EGRESS_KEY_FD, &e) == 0)
		return EXIT_SUCCESS;
	return complain(&e);
}
