#include "guest/agent/boot.h"

#include <fcntl.h>
#include <net/if.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "base/fd.h"
#include "guest/agent/builtins/workspace.h"
#include "guest/agent/defaults.h"

#define ROOT_DEVICE "/dev/vda"
#define NEW_ROOT "/root"
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t) /* in the headers only from Linux 6.4 */
#define NO_EXEC_FLAGS (MS_NOSUID | MS_NODEV | MS_NOEXEC)

static const struct mount_point {
	const char *type, *path;
	unsigned long flags;
	const char *options;
} mount_points[] = {
	{ "devtmpfs", "/dev", MS_NOSUID },
	{ "devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666" },
	{ "tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV },
	{ "mqueue", "/dev/mqueue", NO_EXEC_FLAGS },
	{ "proc", "/proc", NO_EXEC_FLAGS },
	{ "sysfs", "/sys", NO_EXEC_FLAGS },
	{ "cgroup2", "/sys/fs/cgroup", NO_EXEC_FLAGS },
};

static const char *const links[][2] = {
	{ "/dev/fd", "/proc/self/fd" },
	{ "/dev/stdin", "/proc/self/fd/0" },
	{ "/dev/stdout", "/proc/self/fd/1" },
	{ "/dev/stderr", "/proc/self/fd/2" },
};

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
	/* The inode tables of a sparse image read as zeros already. */
	static const struct mount_point attempts[] = {
		{ "ext4", NEW_ROOT, MS_NOATIME, "noinit_itable" },
		{ "ext4", NEW_ROOT, MS_NOATIME | MS_RDONLY, "noinit_itable" },
		{ "ext4", NEW_ROOT, MS_NOATIME | MS_RDONLY, "noinit_itable,norecovery" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(attempts); i++) {
		if (mount_at(ROOT_DEVICE, &attempts[i], e) == 0)
			return 0;
	}
	return advise(e, "give the VM an ext4 image as its first drive");
}

static int switch_root(struct err *e)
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

/* Linux refuses to grow a damaged or read-only file system, whose files are still of use. */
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

/* Container images leave /etc/hosts to their runtime. A read-only image does without. */
static void provide_hosts(void)
{
	static const char hosts[] = "127.0.0.1 localhost " GUEST_HOSTNAME "\n::1 localhost\n";
	struct stat st;

	if (stat("/etc/hosts", &st) == 0 && st.st_size > 0)
		return;
	mkdir("/etc", 0755);

	scoped_fd fd = open("/etc/hosts", O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0644);
	(void)!write(fd, hosts, strlen(hosts));
}

int boot_guest(struct err *e)
{
	if (switch_root(e) < 0)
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
	if (overlay_exists()) /* if this fails, the next sync says so */
		(void)!overlay_mount(e);
	if (fd_reserve_stdio() < 0)
		return fail_errno(e, "open /dev/null");
	if (sethostname(GUEST_HOSTNAME, strlen(GUEST_HOSTNAME)) < 0)
		return fail_errno(e, "set the host name");
	if (defaults_apply(e) < 0)
		return -1;
	return start_loopback(e);
}
