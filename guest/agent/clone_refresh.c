#include "guest/agent/clone_refresh.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/fd.h"

#define KERNELS_BOOT_ID "/proc/sys/kernel/random/boot_id"
#define RANDOM_UUID "/proc/sys/kernel/random/uuid"
#define DIR "/dev/.identity"
#define BOOT_ID DIR "/boot_id"
#define WHOLE_PROC DIR "/proc"
#define UUID_LINE_LEN 37
#define MACHINE_ID_LEN 32

static const char *const machine_id_paths[] = { "/etc/machine-id", "/var/lib/dbus/machine-id" };
static int boot_id_fd = -1;

static bool draw_uuid(char line[UUID_LINE_LEN])
{
	scoped_fd fd = open(RANDOM_UUID, O_RDONLY | O_CLOEXEC);

	return read(fd, line, UUID_LINE_LEN) == UUID_LINE_LEN;
}

/*
 * Linux draws its boot id once, so a file is mounted over it. A user namespace can mount a /proc of
 * its own only while one exists with nothing covered, which is what the second mount is for.
 */
static int cover_boot_id(const char line[UUID_LINE_LEN])
{
	mkdir(DIR, 0700);
	mkdir(WHOLE_PROC, 0555);

	scoped_fd fd = open(BOOT_ID, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	if (fd < 0 || write_all(fd, line, UUID_LINE_LEN) < 0)
		return -1;
	if (mount("proc", WHOLE_PROC, "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
		return -1;
	if (mount(BOOT_ID, KERNELS_BOOT_ID, NULL, MS_BIND, NULL) < 0)
		return -1;
	return fd_take(&fd);
}

static void renew_boot_id(void)
{
	char line[UUID_LINE_LEN];

	if (!draw_uuid(line))
		return;
	if (boot_id_fd < 0)
		boot_id_fd = cover_boot_id(line);
	else
		(void)!pwrite_all(boot_id_fd, line, sizeof(line), 0);
}

/* A file that is missing, empty or "uninitialized" asks for an id to be made later, and stays. */
static bool holds_machine_id(const char *path)
{
	struct stat st;

	return stat(path, &st) == 0 && S_ISREG(st.st_mode) &&
	       (st.st_size == MACHINE_ID_LEN || st.st_size == MACHINE_ID_LEN + 1);
}

static bool draw_machine_id(char id[MACHINE_ID_LEN])
{
	char line[UUID_LINE_LEN];

	if (!draw_uuid(line))
		return false;
	for (size_t from = 0, to = 0; from < UUID_LINE_LEN && to < MACHINE_ID_LEN; from++) {
		if (line[from] != '-')
			id[to++] = line[from];
	}
	return true;
}

void identity_renew_machine_id(void)
{
	char id[MACHINE_ID_LEN] = "";

	for (size_t i = 0; i < ARRAY_SIZE(machine_id_paths); i++) {
		if (!holds_machine_id(machine_id_paths[i]))
			continue;
		if (!id[0] && !draw_machine_id(id))
			return;

		scoped_fd fd = open(machine_id_paths[i], O_WRONLY | O_NONBLOCK | O_CLOEXEC);
		(void)!write(fd, id, sizeof(id));
	}
}

void identity_renew(void)
{
	renew_boot_id();
	identity_renew_machine_id();
}
