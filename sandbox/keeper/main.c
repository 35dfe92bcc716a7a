/*
 * wick-keeper supervises one running sandbox, and serves the requests of sandbox/keeper/client.h.
 * The same program is also libwick's fork server, and trims the audit trail.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include "base/child.h"
#include "base/json.h"
#include "base/timer.h"
#include "libwick/protocol.h"
#include "libwick/worker/fork_server.h"
#include "sandbox/audit/limit.h"
#include "sandbox/audit/writer.h"
#include "sandbox/exec/command_lock.h"
#include "sandbox/exec/job_file.h"
#include "sandbox/keeper/cgroup_limits.h"
#include "sandbox/keeper/client.h"
#include "sandbox/keeper/job_watch.h"
#include "sandbox/keeper/port_listeners.h"
#include "sandbox/keeper/save_restore.h"
#include "sandbox/store/disk_reserve.h"
#include "sandbox/store/lifetime.h"
#include "sandbox/workspace/secrets.h"
#include "sandbox/workspace/unsaved_work.h"

#define SCAN_DELAY_NS NS_PER_S
#define NETWORK_MAX (32 * MiB)

static const struct keeper_mode modes[] = {
	{ KEEPER_RESUME, .may_boot = true },
	{ KEEPER_FIRST_RESUME, .may_boot = true, .prefaults = true },
	{ KEEPER_CLONE, .prefaults = true },
	{ KEEPER_BRIEF_CLONE, .prefaults = true, .is_brief = true },
	{ KEEPER_BUILD, .may_boot = true, .is_brief = true, .is_build = true },
	{ KEEPER_TRIAL, .is_brief = true, .records_working_set = true },
};

static struct guest guest = { .record = RECORD_INIT,
			      .vm = { .monitor = MONITOR_INIT, .calls = -1 } };
static struct loop loop;
static struct proxy proxy;
static struct job_watch jobs = { .record = &guest.record, .loop = &loop };
static struct watch listener, lease, monitor_end, signals;
static struct timer lifetime, scan_timer;
static size_t client_count;
static int cgroup_parent = -1;

static void reply(int fd, enum keeper_reply status, const char *text)
{
	scoped_heap char *message = xasprintf("%c%s", status, text);

	(void)send(fd, message, strlen(message), MSG_NOSIGNAL);
}

/* A client sees its connection end only after this, when the folder no longer changes. */
static _Noreturn void clean_up_and_exit(void)
{
	ports_close_others(NULL);
	file_server_ask_to_end(&guest.files);
	monitor_stop(&guest.vm.monitor);
	file_server_close(&guest.files);
	cgroup_remove(&guest.vm.monitor.cgroup);
	proxy_stop(&proxy);
	unlinkat(guest.record.dir, KEEPER_VSOCK, 0);
	unlinkat(guest.record.dir, KEEPER_CONTROL, 0);
	close(KEEPER_LISTENER_FD);
	record_close(&guest.record);
	reserve_release();
	store_collect_garbage();
	_exit(EXIT_SUCCESS);
}

/* Stores the reason for the clients whose commands end with the guest. */
static void record_ending(const char *text)
{
	struct err ignored;

	json_object_set_new(guest.record.json, "ending", json_printable(text));
	(void)!record_save(&guest.record, lifetime_durability(&guest.record), &ignored);
}

static void end_lifetime(const char *reason)
{
	struct err ignored; /* a failure leaves a stopped sandbox */

	job_watch_flush(&jobs);
	(void)!lifetime_end(&guest.record, reason, &ignored);
}

static _Noreturn void stop_with(const char *why, json_t *details)
{
	record_ending(why);
	job_watch_flush(&jobs);
	jobs_record_killed(&guest.record, JOB_STOPPED);
	audit_try_write(&guest.record, "stop", details);
	clean_up_and_exit();
}

static _Noreturn void stop(const char *why)
{
	stop_with(why, json_pack("{so}", "error", json_printable(why)));
}

static void on_monitor_end(struct watch *watch, uint32_t events)
{
	struct err e;

	monitor_explain_end(&guest.vm.monitor, &e);
	stop(e.text);
}

/* The sync is for a later boot from the disk, so a guest that refuses it is paused anyway. */
static int save_guest(struct err *e)
{
	if (!guest.vm.mode->is_build)
		guest_sync(&guest);
	unsaved_work_on_disk_synced(&guest.record);
	job_watch_flush(&jobs);
	if (guest_save(&guest, e) < 0)
		return -1;
	proxy_stop(&proxy);
	audit_try_write(&guest.record, "pause", NULL);
	return 0;
}

/* The sandbox is paused and listed, so that its workspace's changes can still be had. */
static _Noreturn void keep_and_pause(void)
{
	struct err e;

	if (lifetime_keep(&guest.record, &e) < 0 || save_guest(&e) < 0)
		stop(e.text);
	clean_up_and_exit();
}

/* A run has this flag from when its command may begin. */
static bool is_run_with_unsaved_work(void)
{
	return record_has_flag(&guest.record, RECORD_UNSAVED_WORK);
}

static bool has_unsaved_work(void)
{
	const struct keeper_exec keeper = { .monitor = guest.vm.monitor.api_fd,
					    .meanwhile = file_server_loop(&guest.files) };

	return unsaved_work_exists(&guest.record, &keeper);
}

static void on_lease_end(struct watch *watch, uint32_t events)
{
	if (lifetime_is_kept(&guest.record)) {
		watch_close(&lease);
		return;
	}
	if (is_run_with_unsaved_work() && has_unsaved_work())
		keep_and_pause();
	end_lifetime("closed");
	clean_up_and_exit();
}

static void on_lifetime_over(struct watch *watch, uint32_t events)
{
	scoped_heap char *text = xasprintf("it had run for %u s; raise --lifetime",
					   guest.record.limits.lifetime_s);

	audit_try_write(&guest.record, "limit", json_pack("{ss}", "limit", "lifetime"));
	if (unsaved_work_may_exist(&guest.record) && has_unsaved_work())
		keep_and_pause();
	record_ending(text);
	end_lifetime("lifetime");
	clean_up_and_exit();
}

/* A host that shuts down sends these signals. */
static void on_signal(struct watch *watch, uint32_t events)
{
	if (!lifetime_is_kept(&guest.record) && !is_run_with_unsaved_work())
		stop("the sandbox's keeper was told to end");
	keep_and_pause();
}

/* Kills the commands of dead clients. Any other event interrupts this, so no guest can stall us. */
static void release_orphans(void)
{
	struct command_locks locks = command_locks_scan(&guest.record);

	while (locks.orphan && guest_release(&guest, locks.orphan, loop.epoll_fd)) {
		command_lock_remove(&guest.record, locks.orphan);
		audit_try_write(&guest.record, "release",
				audit_command_details(locks.orphan, NULL, NULL));
		locks = command_locks_scan(&guest.record);
	}
	if (locks.has_jobs)
		job_watch_update(&jobs);
	/* A client that is not connected may die unseen, or be dying now. */
	if (locks.orphan || locks.held > client_count)
		timer_fire_by(&scan_timer, monotonic_ns() + SCAN_DELAY_NS);
}

static void on_scan_timer(struct watch *watch, uint32_t events)
{
	(void)timer_expired(watch);
	reserve_claim(guest.record.size.memory_mib);
	release_orphans();
}

static int fork_guest(int dir, struct err *e)
{
	uint64_t paused_us;

	job_watch_flush(&jobs);
	if (guest_fork(&guest, dir, &paused_us, e) < 0)
		return -1;
	audit_try_write(&guest.record, "save",
			json_pack("{sI}", "paused_us", (json_int_t)paused_us));
	return 0;
}

static int change_network(int file, struct err *e)
{
	json_t *description = guest.record.json;
	json_auto_t *old = json_incref(json_object_get(description, "network"));
	scoped_buffer text = { 0 };
	json_t *new = NULL;

	if (file_read(file, NETWORK_MAX, &text) == 0)
		new = json_loadb((char *)text.bytes, text.len, 0, NULL);
	if (json_object_set_new(description, "network", new) < 0)
		return fail(e, "its keeper could not read the rules");

	json_auto_t *headers = json_incref(json_object_get(new, "headers"));
	json_object_del(new, "headers");

	int result = ports_open(&proxy, new, e);
	if (result == 0)
		result = record_save(&guest.record, lifetime_durability(&guest.record), e);
	if (result < 0)
		json_object_set(description, "network", old);
	ports_close_others(json_object_get(description, "network"));
	proxy_update(&proxy, result < 0 ? NULL : headers);
	return result;
}

static int check_file_for_secrets(int file, struct err *e)
{
	scoped_secrets secrets = { 0 };

	if (secrets_from_env(&secrets, json_object_get(guest.record.json, "network"), e) < 0)
		return -1;
	return secrets_are_in_file(&secrets, file) ? fail(e, "it holds a secret's value") : 0;
}

static int handle_request(enum keeper_request request, int file, struct err *e)
{
	switch (request) {
	case KEEPER_NOTHING:
		return 0;
	case KEEPER_PAUSE:
		return save_guest(e);
	case KEEPER_STOP:
		if (record_has_flag(&guest.record, RECORD_FETCHED))
			stop_with("its run has ended, and its changes wait for review", NULL);
		stop("it was stopped, as it could not be paused");
	case KEEPER_CHECK_FILE:
		return check_file_for_secrets(file, e);
	case KEEPER_REMOVE:
		proxy_stop(&proxy);
		job_watch_flush(&jobs);
		return lifetime_end(&guest.record, "asked", e);
	case KEEPER_ALLOW_SYNC:
		return guest_allow_sync(&guest, e);
	case KEEPER_NETWORK:
		return change_network(file, e);
	case KEEPER_SAVE_WORKING_SET:
		if (vm_pause(&guest.vm, e) < 0)
			return -1;
		return vm_save_working_set(&guest.vm, file, e);
	case KEEPER_SNAPSHOT:
		guest_sync(&guest);
		__attribute__((fallthrough));
	case KEEPER_FORK:
		return fork_guest(file, e);
	default:
		return fail(e, "its keeper is from an older release; pause and resume it");
	}
}

static void on_client(struct watch *watch, uint32_t events)
{
	struct passed_fds passed = { 0 };
	struct err e;
	char request;
	const ssize_t got = unix_receive(watch->fd, &request, 1, &passed);

	if (got < 0 && errno == EAGAIN)
		return;
	if (got > 0) {
		const bool is_done = handle_request(request, passed.count ? passed.fds[0] : -1,
						    &e) == 0;

		passed_fds_close(&passed);
		reply(watch->fd, is_done ? KEEPER_DONE : KEEPER_FAILED, is_done ? "" : e.text);
		if (is_done && (request == KEEPER_PAUSE || request == KEEPER_REMOVE))
			clean_up_and_exit();
	}
	watch_close(watch);
	free(watch);
	client_count--;
	release_orphans();
}

static void on_connection(struct watch *watch, uint32_t events)
{
	const int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0)
		return;

	struct watch *client = xzalloc(sizeof(*client));
	*client = watch_make(&loop, fd, on_client);
	watch_set(client, EPOLLIN);
	client_count++;
}

static int start_watch(struct watch *watch, int fd, uint32_t events, watch_fn *ready)
{
	*watch = watch_make(&loop, fd, ready);
	return watch_set(watch, events);
}

static void prepare_cgroups(void)
{
	cgroup_parent = cgroup_prepare_parent();
	if (cgroup_parent < 0)
		return;

	const struct cgroup_limits limits = monitor_limits(&guest.record);
	guest.vm.monitor.cgroup = cgroup_create(cgroup_parent, "monitor", guest.record.id, &limits);
}

/* This precedes the guest's start, so that a port that is taken changes nothing. */
static int prepare_network(struct err *e)
{
	json_t *network = json_object_get(guest.record.json, "network");

	if (guest.vm.mode->is_build && proxy_make_ca(guest.record.dir, e) < 0)
		return -1;
	if (!network && strcmp(guest.record.id, AUDIT_BUILD_ID) == 0)
		return 0; /* so the monitor refuses the guest's calls */
	if (proxy_open(&proxy, &guest.record, &loop, cgroup_parent, e) < 0)
		return -1;
	guest.vm.calls = proxy.callers_end;
	return ports_open(&proxy, network, e);
}

static int start_watching(const sigset_t *stop_signals, struct err *e)
{
	const uint64_t lifetime_ns = guest.record.limits.lifetime_s * NS_PER_S;
	const int lease_fd = lifetime_watch_lease(&guest.record);

	lifetime = scan_timer = TIMER_INIT;
	if (start_watch(&listener, KEEPER_LISTENER_FD, EPOLLIN, on_connection) < 0 ||
	    start_watch(&monitor_end, guest.vm.monitor.api_fd, EPOLLHUP, on_monitor_end) < 0 ||
	    start_watch(&signals, signalfd(-1, stop_signals, SFD_CLOEXEC), EPOLLIN, on_signal) <
		    0 ||
	    (lease_fd >= 0 && start_watch(&lease, lease_fd, EPOLLHUP, on_lease_end) < 0) ||
	    timer_open(&scan_timer, &loop, on_scan_timer) < 0 ||
	    timer_open(&lifetime, &loop, on_lifetime_over) < 0)
		return fail_errno(e, "watch the sandbox");
	if (lifetime_ns)
		timer_fire_by(&lifetime, monotonic_ns() + lifetime_ns);
	if (lease_fd < 0 && !lifetime_is_kept(&guest.record))
		return fail(e, "it has been removed");
	return 0;
}

/* Returns as guest_start() does. */
static int start(struct err *why_booted, struct err *e)
{
	sigset_t stop_signals;

	sigemptyset(&stop_signals);
	sigaddset(&stop_signals, SIGTERM);
	sigaddset(&stop_signals, SIGINT);
	sigaddset(&stop_signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &stop_signals, NULL);

	guest.record.dir = KEEPER_DIR_FD;
	if (record_load(&guest.record, e) < 0)
		return -1;
	record_remove_strays(&guest.record);
	prepare_cgroups();
	if (loop_init(&loop, e) < 0 || prepare_network(e) < 0 ||
	    file_server_open(&guest.files, &guest.record, &guest.vm, &loop, cgroup_parent, e) < 0)
		return -1;

	const int has_booted = guest_start(&guest, why_booted, e);
	if (has_booted < 0 || start_watching(&stop_signals, e) < 0)
		return -1;
	return has_booted;
}

static _Noreturn void supervise(void)
{
	struct err why_booted = { 0 }, e;
	const int has_booted = start(&why_booted, &e);

	if (has_booted < 0) {
		reply(KEEPER_STARTER_FD,
		      err_is_about_stored_file(&e) ? KEEPER_CANNOT_RESTORE : KEEPER_FAILED, e.text);
		clean_up_and_exit();
	}
	if (has_booted)
		jobs_record_killed(&guest.record, JOB_STOPPED);
	reply(KEEPER_STARTER_FD, KEEPER_DONE, why_booted.text);
	shutdown(KEEPER_STARTER_FD, SHUT_WR);
	close(KEEPER_STARTER_FD);
	if (has_booted)
		record_remove_strays(&guest.record);

	/* Most brief sandboxes have ended before the scan, and never need space for a pause. */
	if (guest.vm.mode->is_brief)
		timer_fire_by(&scan_timer, monotonic_ns() + SCAN_DELAY_NS);
	else
		reserve_claim(guest.record.size.memory_mib);
	release_orphans();
	loop_run(&loop);
}

static void raise_file_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

/* Our starter waits for this process at once, and so is left with no child. */
static void continue_in_background(void)
{
	const pid_t pid = fork();

	if (pid < 0)
		dprintf(KEEPER_STARTER_FD, "%cstart wick-keeper: %m", KEEPER_FAILED);
	if (pid != 0)
		_exit(pid < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

int main(int argc, char **argv)
{
	const char *name = argc > 1 ? argv[1] : "";
	const bool is_fork_server = strcmp(name, FORK_SERVER_MODE) == 0;

	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		if (strcmp(name, modes[i].name) == 0)
			guest.vm.mode = &modes[i];
	}
	if (!guest.vm.mode && !is_fork_server && strcmp(name, AUDIT_TRIM_MODE) != 0) {
		(void)fputs(
			"wick-keeper: this is a helper that wick and libwick start; run 'wick'\n",
			stderr);
		return EXIT_FAILURE;
	}
	raise_file_limit();
	children_keep_status(); /* our parent may have had the kernel discard it */
	(void)signal(SIGPIPE, SIG_IGN);
	if (is_fork_server)
		return fork_server_run(argv[2]);
	if (keeper_detaches(name))
		continue_in_background();
	if (guest.vm.mode)
		supervise();
	audit_trim_unattended();
	return EXIT_SUCCESS;
}
