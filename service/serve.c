#include "service/serve.h"

#include <sodium/core.h>
#include <stdio.h>
#include <sys/file.h>

#include "sandbox/store/store.h"
#include "service/core/engine.h"
#include "service/core/housekeeper.h"
#include "service/core/recovery.h"
#include "service/core/template_catalog.h"
#include "service/core/warm_pool.h"
#include "service/daemon.h"
#include "service/e2b/router.h"
#include "service/fleet/migration.h"
#include "service/fleet/node.h"
#include "service/fleet/node_record.h"
#include "service/tenants/api_keys.h"
#include "service/tenants/database.h"
#include "service/tenants/master_key.h"

#define FIRST_KEY_FILE "first-key"

int service_open_store(struct err *e)
{
	if (sodium_init() < 0)
		return fail(e, "start libsodium; check /dev/urandom");
	if (!settings.node && card_is_in_store())
		return fail(e, "this store is a fleet node's; serve it with --node, and set "
			       "WICK_BUCKET for the fleet's keys, or set another WICK_HOME");
	return database_open(e);
}

static int be_the_only_one(struct err *e)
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

static int add_first_key(struct err *e)
{
	json_auto_t *keys = keys_list(e);
	char key[KEY_SIZE];

	if (!keys || json_array_size(keys) || getenv_or_null("WICK_API_KEY"))
		return keys ? 0 : -1;
	if (key_add(DEFAULT_TENANT, key, e) < 0)
		return -1;
	if (daemon_is_under_systemd())
		return save_first_key(key, e);
	printf("export E2B_API_KEY=%s # shown only once\n", key);
	return 0;
}

/* A key that could not be saved is not stored either, so the next start makes another. */
static int provide_first_key(struct err *e)
{
	int result = db_begin(e);

	if (result == 0)
		result = add_first_key(e);
	return db_end(result, e);
}

static int start(struct err *e)
{
	struct front front = { .admit = router_admit,
			       .answer = router_answer,
			       .is_revoked = credential_is_revoked };

	network_policy = network_make(&settings.network, e);

	const int listener = !network_policy || be_the_only_one(e) < 0 ? -1 : http_listen(e);
	if (listener < 0 || service_open_store(e) < 0 ||
	    (settings.node ? node_open(&front, e) : master_key_open(e)) < 0)
		return -1;
	/* Browsers and curl take any name under localhost for this machine. */
	settings.domain = settings.domain ?:
					    xasprintf("localhost%s", strrchr(settings.address, ':'));
	capacity_open();
	if (pools_open(e) < 0 || engine_open(e) < 0 || custody_recover(e) < 0 ||
	    catalog_recover(e) < 0)
		return -1;
	if (settings.node)
		capacity_settle(); /* which learns of the keys that were revoked while it was down
				    */
	if (http_start(listener, front, e) < 0 ||
	    (settings.node ? node_start(e) : provide_first_key(e)) < 0 ||
	    housekeeper_start(e) < 0 || pools_start(e) < 0)
		return -1;
	daemon_announce(json_pack("{sI}", "memory_mib", (json_int_t)capacity_mib()));
	return 0;
}

int service_run(struct err *e)
{
	const int signal_fd = daemon_prepare(e);

	if (signal_fd < 0 || start(e) < 0)
		return -1;

	struct pollfd fds[] = { { signal_fd, POLLIN }, { engine_fd() } };
	poll_until(fds, ARRAY_SIZE(fds), 0);
	if (!fds[0].revents)
		log_event("error", "helper",
			  json_pack("{ss}", "error",
				    "wick-keeper has ended; start the service again"));

	/* What is under way may finish, and sandboxes can still be used. */
	const uint64_t deadline = daemon_begin_drain(signal_fd);
	pools_close();
	if (settings.node)
		migration_evacuate(signal_fd, deadline);
	daemon_await_calls(signal_fd, deadline);

	/* A create that was under way may have added one since. */
	const bool are_safe = !settings.node || migration_evacuate(signal_fd, monotonic_ns());
	capacity_settle();
	daemon_exit(fds[0].revents && are_safe ? EXIT_SUCCESS : EXIT_FAILURE);
}
