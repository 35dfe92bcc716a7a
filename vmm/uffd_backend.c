#include "vmm/uffd_backend.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "base/file_ref.h"
#include "base/log.h"
#include "base/thread.h"
#include "seccomp/install.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77 /* Linux 6.5 */
#endif

/* Our userfaultfd stays open for good: were the last one closed, missing pages would read as 0. */
static struct page_server {
	const struct machine_host *host;
	int fault_fd, socket_fd, process_fd;
	pthread_barrier_t filtered;
} server;

static int open_fault_fd(struct err *e)
{
	const int flags = O_CLOEXEC | O_NONBLOCK;
	scoped_fd device = open("/dev/userfaultfd", O_RDWR | O_CLOEXEC);
	int fd = device >= 0 ? ioctl(device, USERFAULTFD_IOC_NEW, flags) :
			       (int)syscall(SYS_userfaultfd, flags);

	if (fd >= 0)
		return fd;
	(void)fail_errno(e, "create a userfaultfd");
	return advise(e, "give this user access to /dev/userfaultfd, or set the sysctl "
			 "vm.unprivileged_userfaultfd");
}

static int register_memory(int fd, const struct guest_memory *memory, struct err *e)
{
	struct uffdio_api api = { .api = UFFD_API, .features = UFFD_FEATURE_EVENT_REMOVE };
	struct uffdio_register all = { .range = { (uintptr_t)memory->host, memory->size },
				       .mode = UFFDIO_REGISTER_MODE_MISSING };

	if (ioctl(fd, UFFDIO_API, &api) < 0 || ioctl(fd, UFFDIO_REGISTER, &all) < 0)
		return fail_errno(e, "register RAM with userfaultfd");
	return 0;
}

static int send_regions(const struct guest_memory *memory, struct err *e)
{
	json_auto_t *list = json_array();

	for (size_t i = 0; i < memory->region_count; i++) {
		const struct guest_region *region = &memory->regions[i];

		/* The last is in bytes too, in spite of its name. */
		json_array_append_new(list,
				      json_pack("{sI sI sI sI sI}", "base_host_virt_addr",
						(json_int_t)(uintptr_t)region->host, "size",
						(json_int_t)region->size, "offset",
						(json_int_t)(region->host - memory->host),
						"page_size", (json_int_t)memory->page_size,
						"page_size_kib", (json_int_t)memory->page_size));
	}

	scoped_heap char *text = json_dumps(list, JSON_COMPACT);
	if (unix_send(server.socket_fd, text, strlen(text), &server.fault_fd, 1) < 0)
		return fail_errno(e, "send the userfaultfd");
	return 0;
}

/* A process outside our PID namespace has no number here, so only the first way finds it. */
static int open_peer_process(int socket_fd, bool *has_ended)
{
	struct ucred peer = { 0 };
	int fd;

	if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERPIDFD, &fd, &(socklen_t){ sizeof(fd) }) == 0)
		return fd;
	getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	fd = (int)syscall(SYS_pidfd_open, peer.pid, 0);
	*has_ended = fd < 0 && errno == ESRCH;
	return fd;
}

static void await(int fd, short events)
{
	while (ppoll(&(struct pollfd){ fd, events }, 1, NULL, NULL) < 0 && errno == EINTR)
		continue;
}

/*
 * Has a thread of its own, since any other may be stuck on a page. Both the socket and the process
 * must end: some servers close the socket after the handshake, and some leave the work to a child.
 */
static void *watch_server(void *unused)
{
	struct err e;

	thread_set_name("wick_pages");
	if (server.host->use_seccomp && seccomp_install(&seccomp_pages, &e) < 0)
		server.host->abandon("error", e.text);
	pthread_barrier_wait(&server.filtered);
	await(server.socket_fd, POLLHUP);
	if (server.process_fd >= 0)
		await(server.process_fd, POLLIN);
	server.host->abandon("page-server-lost", "its page server has ended");
	return NULL;
}

static int start_watching(const struct machine_host *host, struct err *e)
{
	bool has_ended = false;
	pthread_t thread;

	server.host = host;
	server.process_fd = open_peer_process(server.socket_fd, &has_ended);
	if (server.process_fd < 0 && !has_ended) {
		log_warn("The page server's process cannot be watched from this PID namespace "
			 "before Linux 6.5; if it ends, the microVM will hang");
		return 0;
	}
	pthread_barrier_init(&server.filtered, NULL, 2);
	if (thread_start(&thread, watch_server, NULL, e) < 0)
		return -1;
	pthread_barrier_wait(&server.filtered);
	return 0;
}

int page_server_connect(struct machine *machine, const char *ref, const struct passed_fds *passed,
			struct err *e)
{
	server.fault_fd = open_fault_fd(e);
	if (server.fault_fd < 0 || register_memory(server.fault_fd, &machine->memory, e) < 0)
		return -1;
	server.socket_fd = file_ref_is_passed(ref) ? file_ref_duplicate(ref, passed, e) :
						     unix_connect(ref, e);
	if (server.socket_fd < 0 || send_regions(&machine->memory, e) < 0 ||
	    start_watching(machine->host, e) < 0)
		return wrap(e, "page server");
	return 0;
}
