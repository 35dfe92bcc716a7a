#include "guest/agent/boot.h"

#include <fcntl.h>
#include <linux/random.h>
#include <net/if.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <time.h>

#include <linux/vm_sockets.h>

#include "base/fd.h"
#include "guest/agent/builtins/workspace_overlay.h"

#define ROOT_DEVICE "/dev/vda"
#define NEW_ROOT "/root"
#define OPEN_FILES_MAX 8192
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t) /* in the headers only from Linux 6.4 */
#define NOTHING_TO_RUN (MS_NOSUID | MS_NODEV | MS_NOEXEC)

/* The host's time is old by the time it arrives, so a guest that is a little ahead is right. */
#define CLOCK_LEAD_ALLOWED_NS (250 * NS_PER_MS)

static const struct mount_point {
	const char *type, *path;
	unsigned long flags;
	const char *options;
} mount_points[] = {
	{ "devtmpfs", "/dev", MS_NOSUID },
	{ "devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666" },
	{ "tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV },
	{ "mqueue", "/dev/mqueue", NOTHING_TO_RUN },
	{ "proc", "/proc", NOTHING_TO_RUN },
	{ "sysfs", "/sys", NOTHING_TO_RUN },
	{ "cgroup2", "/sys/fs/cgroup", NOTHING_TO_RUN },
};

static const char *const links[][2] = {
	{ "/dev/fd", "/proc/self/fd" },
	{ "/dev/stdin", "fd/0" },
	{ "/dev/stdout", "fd/1" },
	{ "/dev/stderr", "fd/2" },
};

/* Held open, since a command may delete the node. */
static int random_fd = -1;
static struct rlimit usual_open_files;

static int mount_at(const char *source, const struct mount_point *at, struct err *e)
{
	mkdir(at->path, 0755);
	if (mount(source, at->path, at->type, at->flags, at->options) < 0)
		return fail_errno(e, "mount %s on %s", source, at->path);
	return 0;
}

/* A damaged file system is mounted as well as it can be, so that its files can be fetched. */
static int mount_image(struct err *e)
{
	/* The tables of a sparse image read as zero already. */
	static const struct mount_point ways[] = {
		{ "ext4", NEW_ROOT, MS_NOATIME, "noinit_itable" },
		{ "ext4", NEW_ROOT, MS_NOATIME | MS_RDONLY, "noinit_itable" },
		{ "ext4", NEW_ROOT, MS_NOATIME | MS_RDONLY, "noinit_itable,norecovery" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
		if (mount_at(ROOT_DEVICE, &ways[i], e) == 0)
			return 0;
	}
	return advise(e, "give the VM an ext4 image as its first drive");
}

static int enter_image(struct err *e)
{
	if (mount_at("devtmpfs", &mount_points[0], e) < 0 || mount_image(e) < 0)
		return -1;
	if (umount2("/dev", MNT_DETACH) < 0 || chdir(NEW_ROOT) < 0 ||
	    mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0)
		return fail_errno(e, "switch to the image");
	return 0;
}

static int start_loopback(struct err *e)
{
	struct ifreq request = { .ifr_name = "lo",
				 .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING };
	scoped_fd fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &request) < 0)
		return fail_errno(e, "bring up the loopback interface");
	return 0;
}

/* Linux refuses to grow one that has errors, or is read-only, and its files are still of use. */
static int grow_file_system(struct err *e)
{
	scoped_fd device = open(ROOT_DEVICE, O_RDONLY | O_CLOEXEC);
	scoped_fd root = open("/", O_RDONLY | O_CLOEXEC);
	struct statfs fs;
	uint64_t bytes;

	if (device < 0 || root < 0 || ioctl(device, BLKGETSIZE64, &bytes) < 0 ||
	    fstatfs(root, &fs) < 0)
		return fail_errno(e, "measure the disk");
	if (ioctl(root, EXT4_IOC_RESIZE_FS, &(uint64_t){ bytes / fs.f_bsize }) == 0 ||
	    errno == EPERM || errno == EROFS)
		return 0;
	return fail_errno(e, "grow the file system");
}

/* Container images leave this file to their runtime. A read-only one does without. */
static void provide_hosts(void)
{
	static const char hosts[] = "127.0.0.1 localhost " SYSTEM_HOSTNAME "\n::1 localhost\n";
	struct stat st;

	if (stat("/etc/hosts", &st) == 0 && st.st_size > 0)
		return;
	mkdir("/etc", 0755);

	scoped_fd fd = open("/etc/hosts", O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0644);
	(void)!write(fd, hosts, strlen(hosts));
}

int system_boot(struct err *e)
{
	if (enter_image(e) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(mount_points); i++) {
		if (mount_at(mount_points[i].type, &mount_points[i], e) < 0)
			return -1;
	}
	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		if (symlink(links[i][1], links[i][0]) < 0)
			return fail_errno(e, "create %s", links[i][0]);
	}
	if (getenv(AGENT_GROW) && grow_file_system(e) < 0)
		return -1;
	provide_hosts();
	if (stock_has_overlay()) /* if this fails, the next sync says so */
		(void)!stock_mount(e);
	if (fd_reserve_stdio() < 0)
		return fail_errno(e, "open /dev/null");
	random_fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
	if (random_fd < 0)
		return fail_errno(e, "open /dev/urandom");
	if (sethostname(SYSTEM_HOSTNAME, strlen(SYSTEM_HOSTNAME)) < 0)
		return fail_errno(e, "set the host name");
	if (prlimit(0, RLIMIT_NOFILE, &(struct rlimit){ OPEN_FILES_MAX, OPEN_FILES_MAX },
		    &usual_open_files) < 0)
		return fail_errno(e, "raise the limit on open files");
	return start_loopback(e);
}

void system_restore_limits(void)
{
	setrlimit(RLIMIT_NOFILE, &usual_open_files);
}

int system_listen_for_host(struct watch *watch, uint32_t port, struct err *e)
{
	const struct sockaddr_vm address = { AF_VSOCK, .svm_port = port,
					     .svm_cid = VMADDR_CID_ANY };

	watch->fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (watch->fd < 0 ||
	    bind(watch->fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(watch->fd, SOMAXCONN) < 0 || watch_set(watch, EPOLLIN) < 0)
		return fail_errno(e, "listen on vsock port %u", port);
	return 0;
}

int system_accept_host(int listener)
{
	struct sockaddr_vm peer = { 0 };
	scoped_fd fd = accept4(listener, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) },
			       SOCK_NONBLOCK | SOCK_CLOEXEC);

	/* A process in the guest could call too, and would get a root shell. */
	return peer.svm_cid == VMADDR_CID_HOST ? fd_take(&fd) : -1;
}

static int set_clock(uint64_t host_ns)
{
	const struct timespec host = to_timespec(host_ns);
	const uint64_t guest_ns = realtime_ns();

	if (guest_ns >= host_ns && guest_ns - host_ns < CLOCK_LEAD_ALLOWED_NS)
		return 0;
	return clock_settime(CLOCK_REALTIME, &host);
}

int system_sync(const struct agent_sync *sync, struct err *e)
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
