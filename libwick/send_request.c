/* Writes a request, and sends it to the fork server. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "libwick/internal.h"

static void keep_first_error(struct request *request, int result)
{
	if (result < 0 && !request->error)
		request->error = errno;
}

void wickp_begin(struct request *request, const char *action)
{
	*request = (struct request){ .fd_count = REQUEST_FILE + 1, .working_dir = -1 };
	request->fds[REQUEST_FILE] = memfd_create("wick-request", MFD_CLOEXEC);
	keep_first_error(request, request->fds[REQUEST_FILE]);
	wickp_text(request, "action", action);
}

void wickp_end(struct request *request)
{
	const int saved_errno = errno;

	if (request->fds[REQUEST_FILE] >= 0)
		close(request->fds[REQUEST_FILE]);
	if (request->working_dir >= 0)
		close(request->working_dir);
	errno = saved_errno;
}

void wickp_text(struct request *request, const char *key, const char *text)
{
	if (text && !request->error)
		keep_first_error(request,
				 dprintf(request->fds[REQUEST_FILE], "%s=%s%c", key, text, '\0'));
}

void wickp_list(struct request *request, const char *key, const char *const *strings)
{
	while (strings && *strings)
		wickp_text(request, key, *strings++);
}

void wickp_number(struct request *request, const char *key, uint64_t number)
{
	if (number && !request->error)
		keep_first_error(request, dprintf(request->fds[REQUEST_FILE], "%s=%" PRIu64 "%c",
						  key, number, '\0'));
}

void wickp_fd(struct request *request, const char *key, int fd)
{
	if (fd < 0)
		return;
	wickp_number(request, key, request->fd_count);
	request->fds[request->fd_count++] = fd;
}

void wickp_working_dir(struct request *request)
{
	request->working_dir = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);
	wickp_fd(request, "cwd", request->working_dir);
}

void wickp_copy_struct(struct request *request, void *ours, size_t size, const void *theirs)
{
	const size_t their_size = theirs ? *(const size_t *)theirs : 0;

	memset(ours, 0, size);
	if (!theirs)
		return;
	memcpy(ours, theirs, their_size < size ? their_size : size);
	if (their_size < sizeof(size_t))
		request->error = EINVAL;
	/* A later release's setting must not be ignored, since it may be a limit. */
	for (size_t at = size; at < their_size && !request->error; at++)
		request->error = ((const char *)theirs)[at] ? E2BIG : 0;
}

void wickp_spec(struct request *request, const struct wick_spec *given)
{
	struct wick_spec spec;

	wickp_copy_struct(request, &spec, sizeof(spec), given);
	wickp_text(request, "name", spec.name);
	wickp_text(request, "image", spec.image);
	wickp_text(request, "template", spec.template_name);
	wickp_number(request, "cpus", spec.cpus);
	wickp_number(request, "memory_mib", spec.memory_mib);
	wickp_number(request, "disk_mib", spec.disk_mib);
	wickp_number(request, "max_processes", spec.max_processes);
	wickp_number(request, "io_mib_per_s", spec.io_mib_per_s);
	wickp_number(request, "iops", spec.iops);
	wickp_number(request, "lifetime_s", spec.lifetime_s);
	wickp_number(request, "audit_bytes", spec.audit_bytes);
	wickp_list(request, "env", spec.env);
	wickp_list(request, "label", spec.labels);
	wickp_text(request, "user", spec.user);
	wickp_text(request, "workdir", spec.workdir);
	wickp_list(request, "allow", spec.allow);
	wickp_list(request, "secret", spec.secrets);
	wickp_list(request, "publish", spec.publish);
	wickp_number(request, "max_connections", spec.max_connections);
	wickp_number(request, "net_bytes_per_s", spec.net_bytes_per_s);
	wickp_number(request, "max_traffic", spec.max_traffic);
	wickp_text(request, "cpu_baseline", spec.cpu_baseline);
	wickp_list(request, "volume", spec.mounts);
	wickp_list(request, "exclude", spec.excludes);
	wickp_list(request, "include", spec.includes);
	if (spec.mounts && *spec.mounts)
		wickp_working_dir(request);
}

int wickp_send(struct wick *wick, const struct request *request, int reply_socket)
{
	const size_t fds_size = request->fd_count * sizeof(int);
	union {
		char bytes[CMSG_SPACE(sizeof(request->fds))];
		struct cmsghdr header;
	} control = { { 0 } };
	const struct msghdr message = { .msg_iov = &(struct iovec){ "j", 1 },
					.msg_iovlen = 1,
					.msg_control = &control,
					.msg_controllen = CMSG_SPACE(fds_size) };

	if (request->error) {
		errno = request->error;
		return -1;
	}
	control.header = (struct cmsghdr){ CMSG_LEN(fds_size), SOL_SOCKET, SCM_RIGHTS };
	memcpy(&control.bytes[CMSG_LEN(0)], request->fds, fds_size);
	memcpy(&control.bytes[CMSG_LEN(REQUEST_SOCKET * sizeof(int))], &reply_socket, sizeof(int));
	return TEMP_FAILURE_RETRY(sendmsg(wick->fork_server, &message, MSG_NOSIGNAL)) < 0 ? -1 : 0;
}
