#include "sandbox/image/steward.h"

#include <fcntl.h>

#include "base/child.h"
#include "base/fd.h"
#include "sandbox/audit/writer.h"
#include "sandbox/exec/result.h"
#include "sandbox/network/config.h"
#include "sandbox/network/denials.h"

static bool is_dismissed;

static void on_lease_end(struct watch *watch, uint32_t events)
{
	is_dismissed = true;
}

static _Noreturn void serve(struct proxy *proxy, int lease_fd)
{
	struct loop loop;
	struct watch lease = watch_make(&loop, lease_fd, on_lease_end);
	struct err ignored;

	if (loop_init(&loop, &ignored) < 0 || proxy_watch(proxy, &loop, &ignored) < 0 ||
	    watch_set(&lease, EPOLLHUP) < 0)
		_exit(EXIT_FAILURE);
	while (!is_dismissed)
		loop_turn(&loop, -1);
	proxy_stop(proxy);
	_exit(EXIT_SUCCESS);
}

int steward_appoint(struct steward *steward, const struct base *base, int dir, int output_fd,
		    struct err *e)
{
	json_t *network = json_object_get(base->settings, "network");
	struct proxy *proxy = &steward->proxy;
	int ends[2];

	if (!network) /* an image, which runs nothing */
		return 0;
	steward->record = (struct record){ .dir = dir,
					   .json = json_pack("{sO s{so}}", "network", network,
							     "labels", "build",
							     json_printable(base->title)),
					   .id = AUDIT_BUILD_ID };
	steward->output_fd = output_fd;
	proxy->record = &steward->record;
	if (network_proxy_env(network, &proxy->env, e) < 0 || proxy_open(proxy, e) < 0)
		return -1;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(e, "start the proxy's keeper");
	steward->lease = ends[1];
	steward->pid = fork();
	if (steward->pid == 0) {
		close(ends[1]);
		serve(proxy, ends[0]);
	}
	fd_drop(&ends[0]);
	fd_drop(&proxy->calls.fd);
	return steward->pid < 0 ? fail_errno(e, "start the proxy's keeper") : 0;
}

void steward_dismiss(struct steward *steward)
{
	fd_drop(&steward->lease);
	if (steward->pid > 0) {
		child_wait(steward->pid);
		denials_print(&steward->record, 0, steward->output_fd);
		unlinkat(steward->record.dir, RECORD_USAGE_COUNTERS, 0);
	}
	proxy_close(&steward->proxy);
	json_decref(steward->record.json);
}
