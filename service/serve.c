#include "service/serve.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sodium/core.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/fd.h"
#include "sandbox/store.h"
#include "service/catalog.h"
#include "service/database.h"
#include "service/engine.h"
#include "service/housekeeper.h"
#include "service/http.h"
#include "service/pool.h"
#include "service/tenants.h"
#include "service/vault.h"

#define DRAIN_POLL_MS 20
#define HEAP_KEPT (8 * MiB)

int service_open_store(struct err *e)
{
	return sodium_init() < 0 ? fail(e, "start libsodium; check /dev/urandom") :
				   database_open(e);
}

static int be_the_only_one(struct err *e)
{
	const int folder = store_open(SERVICE_FOLDER, e); /* held until the end */

	if (folder >= 0 && flock(folder, LOCK_EX | LOCK_NB) < 0)
		return fail(e, "another 'wick serve' has this store; stop it, or set WICK_HOME");
	return folder < 0 ? -1 : 0;
}

static int provide_first_key(struct err *e)
{
	json_auto_t *keys = keys_list(e);
	char key[KEY_SIZE];

	if (!keys || json_array_size(keys) || *(getenv("WICK_API_KEY") ?: ""))
		return keys ? 0 : -1;
	if (key_add(DEFAULT_TENANT, key, e) < 0)
		return -1;
	printf("export E2B_API_KEY=%s # shown only once\n", key);
	return 0;
}

static void tell_systemd(const char *state)
{
	const char *path = getenv("NOTIFY_SOCKET") ?: "";
	struct sockaddr_un address = { AF_UNIX };
	scoped_fd fd = *path ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
	const size_t len = min_u64(strlen(path), sizeof(address.sun_path));

	memcpy(address.sun_path, path, len);
	if (*path == '@')
		address.sun_path[0] = '\0';
	if (fd >= 0)
		sendto(fd, state, strlen(state), 0, (struct sockaddr *)&address,
		       offsetof(struct sockaddr_un, sun_path) + len);
}

static int prepare_process(struct err *e)
{
	struct rlimit files;
	sigset_t stops;

	mallopt(M_ARENA_MAX, 1);	/* malloc_trim() leaves the top of any other arena */
	mallopt(M_MMAP_THRESHOLD, MiB); /* a stream's windows must not cost system calls */
	mallopt(M_TRIM_THRESHOLD, HEAP_KEPT);
	json_object_seed(0);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	(void)signal(SIGPIPE, SIG_IGN);
	sigemptyset(&stops);
	sigaddset(&stops, SIGTERM);
	sigaddset(&stops, SIGINT);
	sigaddset(&stops, SIGHUP);
	sigprocmask(SIG_BLOCK, &stops, NULL);

	const int fd = signalfd(-1, &stops, SFD_CLOEXEC);
	return fd < 0 ? fail_errno(e, "watch for signals") : fd;
}

static int start(struct err *e)
{
	char *bound;

	network_policy = network_make(&settings.network, e);

	const int listener = !network_policy || be_the_only_one(e) < 0 ?
				     -1 :
				     http_listen(settings.listen, &bound, e);
	if (listener < 0)
		return -1;
	/* Browsers and curl take any name under localhost for this machine. */
	settings.domain = settings.domain ?: xasprintf("localhost%s", strrchr(bound, ':'));
	capacity_open();
	if (pools_open(e) < 0 || service_open_store(e) < 0 || vault_open(e) < 0 ||
	    engine_open(e) < 0 || life_recover(e) < 0 || catalog_recover(e) < 0 ||
	    http_start(listener, e) < 0 || provide_first_key(e) < 0 || housekeeper_start(e) < 0 ||
	    pools_start(e) < 0)
		return -1;

	scoped_heap char *url = xasprintf("http%s://%s", settings.certificate ? "s" : "", bound);
	printf("export E2B_API_URL=%s E2B_SANDBOX_URL=%s\n", url, url);
	(void)fflush(stdout);
	note("info", "listen",
	     json_pack("{ss sI}", "url", url, "memory_mib", (json_int_t)capacity_mib()));
	tell_systemd("READY=1");
	return 0;
}

/* What is under way may finish, and sandboxes can still be used. A second signal cuts it short. */
static void drain(int signal_fd)
{
	const uint64_t deadline = monotonic_ns() + settings.drain_s * NS_PER_S;

	is_draining = true;
	tell_systemd("STOPPING=1");
	note("info", "drain", json_pack("{sI}", "requests", (json_int_t)http_calls_open()));
	pools_close();
	while (http_calls_open() && monotonic_ns() < deadline &&
	       poll(&(struct pollfd){ signal_fd, POLLIN }, 1, DRAIN_POLL_MS) == 0)
		continue;
	capacity_settle();
	note("info", "stop", json_pack("{sI}", "requests", (json_int_t)http_calls_open()));
}

int service_run(struct err *e)
{
	const int signal_fd = prepare_process(e);

	if (signal_fd < 0 || start(e) < 0)
		return -1;

	struct pollfd fds[] = { { signal_fd, POLLIN }, { engine_fd() } };
	TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1));
	if (fds[0].revents)
		(void)!read(signal_fd, &(struct signalfd_siginfo){ 0 },
			    sizeof(struct signalfd_siginfo));
	else
		note("error", "helper",
		     json_pack("{ss}", "error", "wick-keeper has ended; start the service again"));
	drain(signal_fd);
	/* Other threads still run, so nothing may be torn down. */
	_exit(fds[0].revents ? EXIT_SUCCESS : EXIT_FAILURE);
}
