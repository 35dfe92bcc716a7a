/* What a monitor costs in memory, and whether many slow the next. */
#include <err.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/file.h"
#include "bench/rows.h"

#define CLONES 256
#define IDLE_US 1000000
#define STARTS 5

static char *read_text(const char *path)
{
	struct buffer text = { 0 };

	if (file_read_at(AT_FDCWD, path, 16 * MiB, &text) < 0)
		err(1, "read %s", path);
	return (char *)text.bytes;
}

static double number_after(const char *text, const char *key)
{
	return strtod(strstr(text, key) + strlen(key), NULL);
}

/* Its anonymous pages, in every mapping but that of guest RAM, after a command has run. */
double measure_private_memory(const struct program *program, const struct row *row)
{
	struct monitor monitor;
	double kib = 0;

	launch(&monitor, program);
	call(&monitor, "PUT", "/snapshot/load", load_request(false));
	run_echo(VSOCK_SOCKET);
	settle();

	scoped_heap char *path = xasprintf("/proc/%d/smaps", monitor.pid), *maps = read_text(path);
	for (const char *at = maps; (at = strstr(at, "\nSize:")); at++) {
		if (number_after(at, "Size:") != row->guest.memory_mib * 1024)
			kib += number_after(at, "\nAnonymous:");
	}
	retire(&monitor);
	return kib;
}

static double free_mib(void)
{
	scoped_heap char *text = read_text("/proc/meminfo");

	return number_after(text, "MemFree:") / 1024;
}

static double time_one_start(const struct program *program)
{
	double least = 0;

	for (int i = 0; i < STARTS; i++) {
		const double ms = time_start_to_echo(program, &(struct row){ 0 });

		least = i && least < ms ? least : ms;
	}
	return least;
}

static double start_ratio;

double measure_clone_memory(const struct program *program, const struct row *row)
{
	static struct monitor clones[CLONES];
	const double first_ms = time_one_start(program), before = free_mib();

	for (size_t i = 0; i < CLONES; i++) {
		launch(&clones[i], program);
		call(&clones[i], "PUT", "/snapshot/load", load_request(false));
		unlink(API_SOCKET);
		unlink(VSOCK_SOCKET);
	}
	usleep(IDLE_US);

	const double mib = (before - free_mib()) / CLONES;
	start_ratio = time_one_start(program) / first_ms;
	for (size_t i = 0; i < CLONES; i++)
		monitor_stop(&clones[i]);
	usleep(IDLE_US);
	return mib;
}

/* It is taken from the crowd of the row above. */
double measure_crowded_start(const struct program *program, const struct row *row)
{
	return start_ratio;
}
