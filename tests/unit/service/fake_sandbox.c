/*
 * Takes the place of the keeper and of a template's boot, at link time. The store is real. A guest
 * is only its keeper's listening socket, which is how the sandbox layer tells that one runs.
 */
#include <sys/socket.h>
#include <sys/stat.h>

#include "sandbox/exec/builtin.h"
#include "sandbox/exec/command.h"
#include "sandbox/handle.h"
#include "sandbox/keeper/client.h"
#include "tests/unit/service/harness.h"

_Atomic int guests_running, guests_booted, shells_warmed;
uint64_t fake_host_mib = 65536;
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

static void stop_guest(const struct record *record)
{
	fd_drop(&keeper_of(record)->listener);
	guests_running--;
}

void crash_guest(const struct instance *inst)
{
	stop_guest(&(struct record){ .dir = sandbox_dir(inst->sandbox) });
}

static void save_guest(struct record *record)
{
	static const char *const files[] = { RECORD_DISK, RECORD_CA, RECORD_STATE ".2",
					     RECORD_MEMORY ".2" };

	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		record_set_flag(record, files[i]);
	record->state = RECORD_PAUSED;
	record->memories = (struct chain){ .numbers = { 2 }, .count = 1 };
	record->next_number++;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
typeof(builtin_handshake) __wrap_builtin_handshake;
typeof(command_warm_up) __wrap_command_warm_up;
typeof(host_memory_mib) __wrap_host_memory_mib;
typeof(keeper_ask) __wrap_keeper_ask;
typeof(keeper_lock_when_idle) __wrap_keeper_lock_when_idle;
typeof(keeper_start) __wrap_keeper_start;
typeof(sandbox_create) __wrap_sandbox_create;
typeof(sandbox_keep) __wrap_sandbox_keep, __real_sandbox_keep;

struct sandbox *__wrap_sandbox_create(const struct sandbox_spec *spec,
				      const struct progress *progress, struct err *e)
{
	struct sandbox *sandbox = sandbox_new();
	struct record *record = &sandbox->record;
	json_auto_t *labels = json_object();

	assert_ok(sandbox_make_dir(sandbox, e));
	record->json = json_pack("{s{} s{}}", "from", "network");
	record->size = spec->size;
	record->layers = (struct chain){ .numbers = { 1 }, .count = 1 };
	save_guest(record);
	assert_ok(file_replace(record->dir, GUEST_FILE, spec->name, strlen(spec->name), IN_CACHE));
	assert_ok(sandbox_save_new(sandbox, spec->name, labels, &spec->limits, e));
	return sandbox;
}

uint64_t __wrap_host_memory_mib(void)
{
	return fake_host_mib;
}

int __wrap_keeper_start(const struct record *given, const char *mode, struct err *e)
{
	scoped_record record = { .dir = dup(given->dir) };
	struct keeper *keeper = keeper_of(given);

	assert_ok(record_load(&record, e));
	ck_assert_int_lt(keeper->listener, 0);

	const bool boots = record.state != RECORD_PAUSED || !record.memories.count;
	keeper->listener = keeper_listen(&record, KEEPER_CONTROL, e);
	listen(keeper->listener, SOMAXCONN); /* nothing accepts */
	guests_running++;
	guests_booted += boots;
	record.state = RECORD_RUNNING;
	assert_ok(record_save(&record, IN_CACHE, e));
	err_set(e, ERR_OTHER, 0, "it has no memory");
	return boots;
}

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
	if (request == KEEPER_PAUSE || request == KEEPER_SNAPSHOT) {
		assert_ok(record_load(&record, e));
		save_guest(&record);
		assert_ok(file < 0 ? record_save(&record, IN_CACHE, e) :
				     record_link_files(&record, file, e));
	}
	if (request == KEEPER_PAUSE || request == KEEPER_STOP || request == KEEPER_REMOVE)
		stop_guest(given);
	return 1;
}

int __wrap_keeper_lock_when_idle(const struct record *record, struct err *e)
{
	return keeper_lock(record, e);
}

int __wrap_sandbox_keep(struct sandbox *sandbox, struct err *e)
{
	if (exits_before_keep)
		_exit(EXIT_SUCCESS);
	return __real_sandbox_keep(sandbox, e);
}

int __wrap_builtin_handshake(const struct record *record, bool needs_machine_id, struct err *e)
{
	return 0;
}

int __wrap_command_warm_up(const struct record *record, bool is_login, struct err *e)
{
	shells_warmed++;
	return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
