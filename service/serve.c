#include "service/serve.h"

#include <sodium/core.h>
#include <stdio.h>
#include <sys/file.h>

#include "service/core/housekeeping.h"
#include "service/core/recovery.h"
#include "service/core/template_catalog.h"
#include "service/core/warm_pool.h"
#include "service/daemon.h"
#include "service/e2b/router.h"
#include "service/fleet/migration.h"
#include "service/fleet/node_record.h"

#define FIRST_KEY_FILE "first-key"

struct database *service_open_store(bool is_node, struct err *e)
{
	if (sodium_init() < 0)
		return fail_null(e, ERR_OTHER, "start libsodium; check /dev/urandom");
	if (!is_node && store_is_of_node())
		return fail_null(e, ERR_OTHER,
				 "this store is a fleet node's; serve it with --node, and set "
				 "WICK_BUCKET for the fleet's keys, or set another WICK_HOME");
	return db_open(e);
}

static int lock_store(struct err *e)
{
	const int dir = store_open(SERVICE_DIR, e); /* held until the end */

	if (dir >= 0 && flock(dir, LOCK_EX | LOCK_NB) < 0)
		return fail(e, "another 'wick serve' has this store; stop it, or set WICK_HOME");
	return dir < 0 ? -1 : 0;
}

static int save_first_key(const char *key, struct err *e)
{
	scoped_heap char *path = store_path(SERVICE_DIR "/" FIRST_KEY_FILE);
	scoped_heap char *line = xasprintf("%s\n", key);
	scoped_fd dir = store_open(SERVICE_DIR, e);

	if (dir < 0)
		return -1;
	unlinkat(dir, FIRST_KEY_FILE, 0); /* from a start that crashed before its commit */
	if (file_create(dir, FIRST_KEY_FILE, line, strlen(line)) < 0 || fsync(dir) < 0)
		return fail_errno(e, "write the first key to %s", path);
	printf("# The first API key is in %s. Delete that file once you have the key.\n", path);
	return 0;
}

static int add_first_key(struct database *db, struct err *e)
{
	json_auto_t *keys = keys_list(db, e);
	char key[KEY_SIZE];

	if (!keys || json_array_size(keys) || getenv_or_null("WICK_API_KEY"))
		return keys ? 0 : -1;
	if (key_add(db, DEFAULT_TENANT, key, e) < 0)
		return -1;
	if (daemon_is_under_systemd())
		return save_first_key(key, e);
	printf("export E2B_API_KEY=%s # shown only once\n", key);
	return 0;
}

/* A key that could not be saved is not stored either, so the next start makes another. */
static int provide_first_key(struct database *db, struct err *e)
{
	if (db_begin(db, e) < 0)
		return -1;
	return db_end(db, add_first_key(db, e), e);
}

static int start(struct service *service, struct http_server *server, const char *node_name,
		 struct err *e)
{
	if (spawn_thread_start(e) < 0 || lock_store(e) < 0 || http_listen(server, e) < 0)
		return -1;
	cgroups_prepare();
	router_install(server, service);
	service->accounts.connections_max = connections_max();
	service->db = service_open_store(node_name, e);
	if (!service->db || (node_name ? node_open(service, server, node_name, e) :
					 master_key_open(service->db, e)) < 0)
		return -1;
	/* Browsers and curl take any name under localhost for this machine. */
	if (!server->domain)
		server->domain = xasprintf("localhost%s", strrchr(server->address, ':'));
	if (pools_open(service, e) < 0 || recovery_run(service, e) < 0 ||
	    catalog_recover(service, e) < 0)
		return -1;

	struct node *node = service->fleet.node;
	if (node)
		capacity_flush(service); /* which learns of the keys that were revoked meanwhile */
	if (http_start(server, e) < 0 ||
	    (node ? node_start(node, e) : provide_first_key(service->db, e)) < 0 ||
	    housekeeper_start(service, e) < 0 || pools_start(service, e) < 0)
		return -1;
	daemon_announce(server, json_pack("{sI}", "memory_mib", (json_int_t)service->host.max_mib));
	return 0;
}

int service_run(const struct service_settings *settings, struct http_server *server,
		const char *node_name, struct err *e)
{
	const int signal_fd = daemon_prepare(e);

	if (signal_fd < 0)
		return -1;

	struct service *service = service_new(settings, e);
	if (!service || start(service, server, node_name, e) < 0)
		return -1;

	struct node *node = service->fleet.node;
	daemon_await_stop(signal_fd);

	/* Open requests may finish, and sandboxes can still be used. */
	service->is_draining = true;

	const uint64_t deadline = daemon_begin_drain(server, signal_fd);
	pools_close(service);
	if (node)
		migration_evacuate(node, signal_fd, deadline);
	daemon_await_requests(server, signal_fd, deadline);

	/* A request that was open may have added a sandbox since. */
	const bool are_safe = !node || migration_evacuate(node, signal_fd, monotonic_ns());
	capacity_flush(service);
	daemon_exit(server, are_safe ? EXIT_SUCCESS : EXIT_FAILURE);
}
