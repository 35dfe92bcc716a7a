/*
 * Takes the place of engine.c and of the keeper, at link time. The store is real. A guest is only
 * its keeper's listening socket, which is how the sandbox layer tells that one runs.
 */
#include <sys/socket.h>
#include <sys/stat.h>

#include "sandbox/store/lifetime.h"
#include "sandbox/store/staging.h"
#include "service/core/engine.h"
#include "service/core/shell.h"
#include "tests/unit/service/harness.h"

_Atomic int guests_running, guests_booted;
bool pauses_fail, exits_before_keep;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct keeper {
	ino_t dir;
	int listener;
} keepers[32];

static struct keeper *keeper_of(const struct record *record)
{
	struct keeper *keeper = keepers;
	struct stat st;

	scoped_lock(&lock);
	fstat(record->dir, &st);
	while (keeper->dir && keeper->dir != st.st_ino)
		keeper++;
	if (!keeper->dir)
		*keeper = (struct keeper){ .dir = st.st_ino, .listener = -1 };
	return keeper;
}

static int start_guest(struct record *record, struct err *e)
{
	struct keeper *keeper = keeper_of(record);

	ck_assert_int_lt(keeper->listener, 0);
	keeper->listener = keeper_listen(record, KEEPER_CONTROL, e);
	listen(keeper->listener, SOMAXCONN); /* nothing accepts */
	guests_running++;
	record->state = RECORD_RUNNING;
	return record_save(record, IN_CACHE, e);
}

static void stop_guest(const struct record *record)
{
	fd_drop(&keeper_of(record)->listener);
	guests_running--;
}

void crash_guest(const struct instance *inst)
{
	stop_guest(&inst->sandbox.record);
}

int engine_create(struct service *service, struct sandbox *made, const char *template,
		  const char *image, struct vm_size size, struct err *e)
{
	struct staging staging = STAGING_INIT;
	struct record *record = &made->record;

	assert_ok(staging_begin(&staging, e));
	fd_drop(&staging.tmp);
	*record = (struct record){ .dir = staging.dir,
				   .json = json_object(),
				   .identity = staging.number,
				   .size = size,
				   .layers = { .numbers = { 1 }, .count = 1 } };
	random_id(record->id);
	made->lease = lifetime_lease(record, e);
	assert_ok(file_replace(record->dir, GUEST_FILE, record->id, strlen(record->id), IN_CACHE));
	return start_guest(record, e);
}

int engine_resume(const struct record *given, bool *has_booted, struct err *e)
{
	scoped_record record = { .dir = dup(given->dir) };

	assert_ok(record_load(&record, e));
	*has_booted = record.state != RECORD_PAUSED || !record.memories.count;
	guests_booted += *has_booted;
	return start_guest(&record, e);
}

void engine_discard(struct sandbox *sandbox)
{
	struct err e;

	if (sandbox->record.json && !lifetime_is_kept(&sandbox->record))
		ck_assert_int_eq(sandbox_remove(sandbox, &e), 0);
	sandbox_close(sandbox);
}

int engine_fork(struct service *service, struct sandbox *made, const struct record *source,
		bool *has_booted, struct err *e)
{
	abort();
}

int engine_snapshot(struct service *service, struct sandbox *made, const struct record *source,
		    struct err *e)
{
	abort();
}

int engine_build(const struct template_spec *spec, struct err *e)
{
	abort();
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
typeof(keeper_ask) __wrap_keeper_ask;
typeof(sandbox_keep) __wrap_sandbox_keep, __real_sandbox_keep;
typeof(shell_warm_up) __wrap_shell_warm_up;

int __wrap_keeper_ask(const struct record *given, enum keeper_request request, int file,
		      struct err *e)
{
	scoped_record record = { .dir = dup(given->dir) };

	if (keeper_of(given)->listener < 0)
		return 0;
	if (request == KEEPER_PAUSE && pauses_fail) {
		err_set(e, ERR_OTHER, ENOSPC, "save the guest");
		return -1;
	}
	if (request == KEEPER_PAUSE) {
		assert_ok(record_load(&record, e));
		record.state = RECORD_PAUSED;
		record.memories = (struct chain){ .numbers = { ++record.next_number }, .count = 1 };
		assert_ok(record_save(&record, IN_CACHE, e));
	}
	if (request == KEEPER_PAUSE || request == KEEPER_STOP || request == KEEPER_REMOVE)
		stop_guest(given);
	return 1;
}

int __wrap_sandbox_keep(struct sandbox *sandbox, struct err *e)
{
	if (exits_before_keep)
		_exit(EXIT_SUCCESS);
	return __real_sandbox_keep(sandbox, e);
}

int __wrap_shell_warm_up(const struct record *record, struct err *e)
{
	return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
