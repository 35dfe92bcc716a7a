/* Record locks, open file description locks and flock(), all on the file "f". */
#include <signal.h>
#include <sys/file.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "tests/posix/check.h"

#define INTERRUPT_US 50000

/* For the checks that each kind of lock has in common. Children inherit it. */
static enum kind { RECORD, DESCRIPTION, FLOCK } kind;

#define CHECK_EACH_KIND(name)          \
	static void name(void);        \
	CHECK(record_lock_##name)      \
	{                              \
		kind = RECORD;         \
		name();                \
	}                              \
	CHECK(description_lock_##name) \
	{                              \
		kind = DESCRIPTION;    \
		name();                \
	}                              \
	CHECK(flock_##name)            \
	{                              \
		kind = FLOCK;          \
		name();                \
	}                              \
	static void name(void)

static int open_file(void)
{
	return OK(open("f", O_RDWR | O_CREAT, 0644));
}

static int lock_range(int fd, int command, short type, off_t start, off_t len)
{
	return fcntl(fd, command, &(struct flock){ type, SEEK_SET, start, len });
}

static int lock(int fd, short type, bool waits)
{
	static const int commands[][2] = {
		[RECORD] = { F_SETLK, F_SETLKW }, [DESCRIPTION] = { F_OFD_SETLK, F_OFD_SETLKW }
	};
	static const int operations[] = {
		[F_RDLCK] = LOCK_SH, [F_WRLCK] = LOCK_EX, [F_UNLCK] = LOCK_UN
	};

	if (kind == FLOCK)
		return flock(fd, operations[type] | (waits ? 0 : LOCK_NB));
	return lock_range(fd, commands[kind][waits], type, 0, 0);
}

static int open_locked(short type)
{
	const int fd = open_file();

	OK(lock(fd, type, false));
	return fd;
}

static void expect_free(void)
{
	open_locked(F_WRLCK);
}

static void expect_shared(void)
{
	FAILS(EAGAIN, lock(open_file(), F_WRLCK, false));
	open_locked(F_RDLCK);
}

static void expect_exclusive(void)
{
	FAILS(EAGAIN, lock(open_file(), F_WRLCK, false));
	FAILS(EAGAIN, lock(open_file(), F_RDLCK, false));
}

/* Runs @run in a child, which has called say_ready() and gone to sleep when this returns. */
static pid_t start_sleeper(void (*run)(void))
{
	sigset_t ready;
	char stat[64] = "";

	sigemptyset(&ready);
	sigaddset(&ready, SIGUSR1);
	OK(sigprocmask(SIG_BLOCK, &ready, NULL));

	const pid_t pid = start_child(run);
	OK(sigwaitinfo(&ready, NULL));

	scoped_fd process = OK(open(xasprintf("/proc/%d/stat", pid), O_RDONLY));
	do {
		usleep(1000);
		OK(pread(process, stat, sizeof(stat) - 1, 0));
	} while (strstr(stat, ") R"));
	status("f"); /* a file server has now seen what the child sent it */
	EQUAL(waitpid(pid, NULL, WNOHANG), 0);
	return pid;
}

static void say_ready(void)
{
	OK(kill(getppid(), SIGUSR1));
}

static void wait_for_lock(void)
{
	const int fd = open_file();

	say_ready();
	OK(lock(fd, F_WRLCK, true));
	TRUE(exists("released"));
}

static void hold_lock(void)
{
	open_locked(F_WRLCK);
	say_ready();
	pause();
}

static void kill_child(pid_t pid)
{
	OK(kill(pid, SIGKILL));
	OK(waitpid(pid, NULL, 0));
}

CHECK_EACH_KIND(is_shared_or_exclusive)
{
	const int fd = open_locked(F_RDLCK);

	in_child(expect_shared);
	OK(lock(fd, F_WRLCK, false));
	in_child(expect_exclusive);
	OK(lock(fd, F_RDLCK, false));
	in_child(expect_shared);
	OK(lock(fd, F_UNLCK, false));
	in_child(expect_free);
}

CHECK_EACH_KIND(ends_at_close)
{
	OK(close(open_locked(F_WRLCK)));
	in_child(expect_free);
}

CHECK_EACH_KIND(of_a_reader_ends_at_close)
{
	put("f", "");

	const int fd = OK(open("f", O_RDONLY));
	OK(lock(fd, F_RDLCK, false));
	in_child(expect_shared);
	OK(close(fd));
	in_child(expect_free);
}

CHECK_EACH_KIND(ends_when_its_holder_is_killed)
{
	const pid_t holder = start_sleeper(hold_lock);

	expect_exclusive();
	kill_child(holder);
	expect_free();
}

CHECK_EACH_KIND(belongs_to_the_file_and_not_its_name)
{
	open_locked(F_WRLCK);
	OK(link("f", "g"));
	OK(unlink("f"));
	in_child(expect_free);
	OK(rename("g", "f"));
	in_child(expect_exclusive);
}

CHECK_EACH_KIND(wakes_those_who_wait)
{
	const int fd = open_locked(F_RDLCK);
	const pid_t first = start_sleeper(wait_for_lock), second = start_sleeper(wait_for_lock);

	put("released", "");
	OK(lock(fd, F_UNLCK, false));
	await_child(first);
	await_child(second);
}

CHECK_EACH_KIND(passes_from_a_killed_holder_to_a_waiter)
{
	const pid_t holder = start_sleeper(hold_lock), waiter = start_sleeper(wait_for_lock);

	put("released", "");
	kill_child(holder);
	await_child(waiter);
}

static void on_alarm(int signal)
{
}

CHECK_EACH_KIND(wait_is_interrupted_by_a_signal)
{
	const struct timeval interval = { 0, INTERRUPT_US };
	const pid_t holder = start_sleeper(hold_lock);
	const int fd = open_file();

	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm }, NULL));
	OK(setitimer(ITIMER_REAL, &(struct itimerval){ interval, interval }, NULL));
	FAILS(EINTR, lock(fd, F_WRLCK, true));
	OK(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
	kill_child(holder);
	in_child(expect_free); /* the interrupted wait has not taken the lock after all */
}

CHECK_EACH_KIND(waiter_can_be_killed)
{
	const int fd = open_locked(F_WRLCK);

	kill_child(start_sleeper(wait_for_lock));
	OK(lock(fd, F_UNLCK, false));
	in_child(expect_free);
}

/* Asks as an open file description, with which even this process's record locks conflict. */
static struct flock conflict_at(int fd, off_t start, off_t len)
{
	struct flock found = { F_WRLCK, SEEK_SET, start, len };

	OK(fcntl(fd, F_OFD_GETLK, &found));
	return found;
}

static void expect_range(int fd, short type, off_t start, off_t len)
{
	const struct flock found = conflict_at(fd, start, 1);

	EQUAL(found.l_type, type);
	EQUAL(found.l_start, start);
	EQUAL(found.l_len, len);
}

CHECK(record_locks_split_and_merge)
{
	const int fd = open_file();

	OK(lock_range(fd, F_SETLK, F_WRLCK, 10, 30));
	OK(lock_range(fd, F_SETLK, F_UNLCK, 20, 5));
	OK(lock_range(fd, F_SETLK, F_RDLCK, 35, 0));
	expect_range(fd, F_WRLCK, 10, 10);
	expect_range(fd, F_WRLCK, 25, 10);
	expect_range(fd, F_RDLCK, 35, 0);
	EQUAL(conflict_at(fd, 0, 10).l_type, F_UNLCK);
	EQUAL(conflict_at(fd, 20, 5).l_type, F_UNLCK);
	OK(lock_range(fd, F_SETLK, F_WRLCK, 20, 5));
	expect_range(fd, F_WRLCK, 10, 25);
}

static void lock_beside_parent(void)
{
	const int fd = open_file();

	OK(lock_range(fd, F_SETLK, F_WRLCK, 0, 10));
	OK(lock_range(fd, F_SETLK, F_WRLCK, 20, 0));
	FAILS(EAGAIN, lock_range(fd, F_SETLK, F_RDLCK, 19, 1));
}

CHECK(record_locks_conflict_only_where_they_overlap)
{
	OK(lock_range(open_file(), F_SETLK, F_WRLCK, 10, 10));
	in_child(lock_beside_parent);
}

CHECK(a_query_names_the_holder_of_a_record_lock)
{
	const pid_t holder = start_sleeper(hold_lock);
	struct flock found = { F_RDLCK };

	OK(fcntl(open_file(), F_GETLK, &found));
	EQUAL(found.l_type, F_WRLCK);
	EQUAL(found.l_pid, holder);
}

CHECK(the_record_locks_of_one_process_never_conflict)
{
	struct flock found = { F_WRLCK };

	open_locked(F_WRLCK);
	OK(fcntl(open_locked(F_WRLCK), F_GETLK, &found));
	EQUAL(found.l_type, F_UNLCK);
	OK(lock(open_file(), F_UNLCK, false));
	in_child(expect_free);
}

CHECK(a_record_lock_needs_the_matching_access_mode)
{
	put("f", "");
	FAILS(EBADF, lock(OK(open("f", O_RDONLY)), F_WRLCK, false));
	FAILS(EBADF, lock(OK(open("f", O_WRONLY)), F_RDLCK, false));
	OK(lock(OK(open("f", O_WRONLY)), F_WRLCK, false));
	in_child(expect_exclusive);
}

CHECK(closing_any_writable_descriptor_ends_record_locks)
{
	open_locked(F_WRLCK);
	OK(close(open_file()));
	in_child(expect_free);
}

CHECK(closing_any_read_only_descriptor_ends_record_locks)
{
	open_locked(F_WRLCK);
	OK(close(OK(open("f", O_RDONLY))));
	in_child(expect_free);
}

static void wait_for_first_byte(void)
{
	const int fd = open_file();

	OK(lock_range(fd, F_SETLK, F_WRLCK, 1, 1));
	say_ready();
	OK(lock_range(fd, F_SETLKW, F_WRLCK, 0, 1));
}

/* Without detection the wait never ends, so the child is killed to free it. */
static pid_t deadlocked_child;

static void end_deadlock(int signal)
{
	kill(deadlocked_child, SIGKILL);
}

CHECK(a_deadlock_of_record_locks_is_detected)
{
	const int fd = open_file();

	OK(lock_range(fd, F_SETLK, F_WRLCK, 0, 1));
	deadlocked_child = start_sleeper(wait_for_first_byte);
	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = end_deadlock }, NULL));
	alarm(1);
	FAILS(EDEADLK, lock_range(fd, F_SETLKW, F_WRLCK, 1, 1));
}

static void expect_lock_to_last_as_its_description(void)
{
	const int fd = open_locked(F_WRLCK), copy = OK(dup(fd));

	expect_exclusive();
	OK(close(fd));
	OK(close(open_file()));
	in_child(expect_exclusive);
	OK(lock(copy, F_WRLCK, false));
	OK(close(copy));
	expect_free();
}

CHECK(a_description_lock_lasts_until_the_last_close)
{
	kind = DESCRIPTION;
	expect_lock_to_last_as_its_description();
}

CHECK(an_flock_lasts_until_the_last_close)
{
	kind = FLOCK;
	expect_lock_to_last_as_its_description();
}

CHECK(record_locks_conflict_with_description_locks_but_not_with_flock)
{
	const int fd = open_locked(F_WRLCK);

	FAILS(EAGAIN, lock_range(fd, F_OFD_SETLK, F_RDLCK, 0, 0));
	OK(flock(open_file(), LOCK_EX | LOCK_NB));
}

CHECK(flock_takes_a_read_only_file_or_a_folder)
{
	put("f", "");
	OK(flock(OK(open("f", O_RDONLY)), LOCK_EX));
	OK(flock(OK(open(".", O_RDONLY)), LOCK_EX));
	FAILS(EAGAIN, flock(OK(open("f", O_RDONLY)), LOCK_SH | LOCK_NB));
	FAILS(EAGAIN, flock(OK(open(".", O_RDONLY)), LOCK_SH | LOCK_NB));
}
