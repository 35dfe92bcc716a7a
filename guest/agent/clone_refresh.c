#include "guest/agent/clone_refresh.h"

#include <fcntl.h>
#include <linux/random.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/fd.h"

#define KERNEL_BOOT_ID "/proc/sys/kernel/random/boot_id"
#define RANDOM_UUID "/proc/sys/kernel/random/uuid"
#define ID_DIR "/dev/.identity"
#define BOOT_ID ID_DIR "/boot_id"
#define UNCOVERED_PROC ID_DIR "/proc"
#define UUID_LINE_LEN 37
#define MACHINE_ID_LEN 32
/* The host's time is old when it arrives, so a guest that is a little ahead is right. */
#define CLOCK_LEAD_ALLOWED_NS (250 * NS_PER_MS)

static const char *const machine_id_paths[] = { "/etc/machine-id", "/var/lib/dbus/machine-id" };
static int boot_id_fd = -1;
static int random_fd = -1; /* held open, since a command may delete the device node */

int clone_refresh_init(struct err *e)
{
	random_fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
	return random_fd < 0 ? fail_errno(e, "open /dev/urandom") : 0;
}

static int set_clock(uint64_t host_ns)
{
	const struct timespec host = to_timespec(host_ns);
	const uint64_t guest_ns = realtime_ns();

	if (guest_ns >= host_ns && guest_ns - host_ns < CLOCK_LEAD_ALLOWED_NS)
		return 0;
	return clock_settime(CLOCK_REALTIME, &host);
}

int clone_sync(const struct agent_sync *sync, struct err *e)
{
	struct {
		int bits, len;
		uint8_t bytes[sizeof(sync->entropy)];
	} pool = { .bits = 8 * sizeof(pool.bytes), .len = sizeof(pool.bytes) };

	if (set_clock(sync->realtime_ns) < 0)
		return fail_errno(e, "set the clock");
	/* Added entropy would otherwise wait in the pool for the next periodic reseed. */
	memcpy(pool.bytes, sync->entropy, sizeof(pool.bytes));
	if (ioctl(random_fd, RNDADDENTROPY, &pool) < 0 || ioctl(random_fd, RNDRESEEDCRNG) < 0)
		return fail_errno(e, "reseed the random generator");
	return 0;
}

static bool generate_uuid(char line[UUID_LINE_LEN])
{
	scoped_fd fd = open(RANDOM_UUID, O_RDONLY | O_CLOEXEC);

	return read(fd, line, UUID_LINE_LEN) == UUID_LINE_LEN;
}

/*
 * Linux generates its boot id only once, so a file is mounted over it. A second /proc stays
 * uncovered, since a user namespace may mount its own /proc only while such a mount exists.
 */
static int mount_boot_id(const char line[UUID_LINE_LEN])
{
	mkdir(ID_DIR, 0700);
	mkdir(UNCOVERED_PROC, 0555);

	scoped_fd fd = open(BOOT_ID, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	if (fd < 0 || write_all(fd, line, UUID_LINE_LEN) < 0)
		return -1;
	if (mount("proc", UNCOVERED_PROC, "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
		return -1;
	if (mount(BOOT_ID, KERNEL_BOOT_ID, NULL, MS_BIND, NULL) < 0)
		return -1;
	return fd_take(&fd);
}

void clone_renew_boot_id(void)
{
	char line[UUID_LINE_LEN];

	if (!generate_uuid(line))
		return;
	if (boot_id_fd < 0)
		boot_id_fd = mount_boot_id(line);
	else
		(void)!pwrite_all(boot_id_fd, line, sizeof(line), 0);
}

/* A missing, empty or "uninitialized" file asks for an id at a later boot, and is left alone. */
static bool holds_machine_id(const char *path)
{
	struct stat st;

	return stat(path, &st) == 0 && S_ISREG(st.st_mode) &&
	       (st.st_size == MACHINE_ID_LEN || st.st_size == MACHINE_ID_LEN + 1);
}

static bool generate_machine_id(char id[MACHINE_ID_LEN])
{
	char line[UUID_LINE_LEN];

	if (!generate_uuid(line))
		return false;
	for (size_t from = 0, to = 0; from < UUID_LINE_LEN && to < MACHINE_ID_LEN; from++) {
		if (line[from] != '-')
			id[to++] = line[from];
	}
	return true;
}

void clone_renew_machine_id(void)
{
	char id[MACHINE_ID_LEN] = "";

	for (size_t i = 0; i < ARRAY_SIZE(machine_id_paths); i++) {
		if (!holds_machine_id(machine_id_paths[i]))
			continue;
		if (!id[0] && !generate_machine_id(id))
			return;

		scoped_fd fd = open(machine_id_paths[i], O_WRONLY | O_NONBLOCK | O_CLOEXEC);
		(void)!write(fd, id, sizeof(id));
	}
}
