/* Starts, signals and waits for a struct wick_job, which is a request that has been sent. */
#include "libwick/internal.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

struct wick_job {
	struct wick *wick;
	int socket;
};

static const char *remedy(int code)
{
	switch (code) {
	case EINVAL:
		return "; check the arguments, and each struct's size";
	case E2BIG:
		return "; a struct has a setting that this release lacks; upgrade libwick";
	case EPIPE:
		return "; wick-keeper has ended; see whether it was killed";
	default:
		return "";
	}
}

int wickp_fail(struct wick_error *error, const char *action)
{
	const int code = errno;
	char cause[128];

	if (error) {
		error->code = code;
		(void)snprintf(error->message, sizeof(error->message), "%s: %s%s", action,
			       strerror_r(code, cause, sizeof(cause)), remedy(code));
	}
	errno = code;
	return -1;
}

struct wick_job *wickp_start(struct wick *wick, struct request *request)
{
	struct wick_job *job = malloc(sizeof(*job));
	int ends[2];

	if (!job || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
		wickp_end(request);
		free(job);
		return NULL;
	}
	*job = (struct wick_job){ .wick = wick, .socket = ends[0] };

	const int cause = wickp_send(wick, request, ends[1]) < 0 ? errno : 0;
	wickp_end(request);
	close(ends[1]);
	if (!cause)
		return job;
	wick_cancel(job);
	errno = cause;
	return NULL;
}

int wick_job_fd(const struct wick_job *job)
{
	return job ? job->socket : -1;
}

void wick_cancel(struct wick_job *job)
{
	if (job)
		close(job->socket);
	free(job);
}

static int send_signal(struct wick_job *job, int signal, uint32_t value)
{
	const struct signalfd_siginfo info = { .ssi_signo = signal, .ssi_int = (int32_t)value };

	if (!job || signal < 1 || signal >= NSIG) {
		errno = EINVAL;
		return -1;
	}
	return send(job->socket, &info, sizeof(info), MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? -1 : 0;
}

int wick_signal(struct wick_job *job, int signal)
{
	return send_signal(job, signal, 0);
}

int wick_resize(struct wick_job *job, uint16_t rows, uint16_t columns)
{
	return send_signal(job, SIGWINCH, rows | (uint32_t)columns << 16);
}

/* A worker that left signals unread causes one ECONNRESET, ahead of its reply. */
static ssize_t receive(int fd, struct reply *reply, int fds[REPLY_FDS_MAX])
{
	union {
		char bytes[CMSG_SPACE(REPLY_FDS_MAX * sizeof(int))];
		struct cmsghdr header;
	} control = { { 0 } };
	struct msghdr message = { .msg_iov = &(struct iovec){ reply, sizeof(*reply) - 1 },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	const ssize_t got = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (got < 0 && errno == ECONNRESET)
		errno = EAGAIN;
	if (got > 0 && control.header.cmsg_len > CMSG_LEN(0))
		memcpy(fds, &control.bytes[CMSG_LEN(0)], control.header.cmsg_len - CMSG_LEN(0));
	if (got < 0 || (got > 0 && !(message.msg_flags & MSG_CTRUNC)))
		return got;
	errno = got ? EMFILE : EPIPE;
	return -1;
}

static void close_sandbox(const struct wick_sandbox *sandbox)
{
	const int saved_errno = errno;

	/* The folder is closed first, so that the keeper finds it unlocked and removes it. */
	if (sandbox->dir >= 0)
		close(sandbox->dir);
	if (sandbox->lease >= 0)
		close(sandbox->lease);
	errno = saved_errno;
}

void wick_sandbox_close(struct wick_sandbox *sandbox)
{
	if (!sandbox)
		return;

	const bool has_keeper = faccessat(sandbox->dir, SANDBOX_SOCKET, F_OK, 0) == 0;
	close_sandbox(sandbox);
	if (!has_keeper)
		(void)send(sandbox->wick->fork_server, "s", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
	free(sandbox);
}

int wickp_receive(struct wick *wick, int fd, struct wick_result *result, struct wick_error *error)
{
	struct reply reply = { 0 };
	int fds[REPLY_FDS_MAX] = { -1, -1 };
	const ssize_t got = receive(fd, &reply, fds);
	const struct wick_sandbox received = { .wick = wick,
					       .dir = fds[REPLY_DIR],
					       .lease = fds[REPLY_LEASE] };
	struct wick_sandbox *sandbox = NULL;

	if (got >= 0 && received.dir >= 0)
		sandbox = malloc(sizeof(received));
	if (got < 0 || (received.dir >= 0 && !sandbox)) {
		close_sandbox(&received);
		return errno == EAGAIN ? 0 : wickp_fail(error, "take a job's reply");
	}
	if (sandbox) {
		*sandbox = received;
		memcpy(sandbox->id, reply.id, sizeof(reply.id));
	}
	*result = (struct wick_result){ .size = sizeof(*result),
					.sandbox = sandbox,
					.exit_status = reply.exit_status,
					.duration_us = reply.duration_us,
					.peak_memory_bytes = reply.peak_memory_bytes,
					.state = reply.state,
					.has_booted = reply.has_booted,
					.host_port = reply.host_port };
	memcpy(result->reason, reply.reason, sizeof(reply.reason));
	if (!reply.has_failed)
		memcpy(result->withheld, reply.message, sizeof(reply.message));
	if (reply.has_failed && error) {
		error->code = reply.error_code;
		memcpy(error->message, reply.message, sizeof(reply.message));
	}
	return reply.has_failed ? -1 : 1;
}

int wick_wait(struct wick_job *job, struct wick_result *theirs, struct wick_error *error)
{
	struct wick_result result = { 0 };
	int status = job ? 0 : wickp_fail(error, "start a job");

	if (theirs && theirs->size < offsetof(struct wick_result, reason)) {
		errno = EINVAL;
		status = wickp_fail(error, "give a job's result");
		theirs = NULL;
	}
	while (status == 0) {
		poll(&(struct pollfd){ job->socket, POLLIN }, 1, -1);
		status = wickp_receive(job->wick, job->socket, &result, error);
	}
	wick_cancel(job);
	if (theirs) {
		result.size = theirs->size;
		memset(theirs, 0, result.size);
		memcpy(theirs, &result,
		       result.size < sizeof(result) ? result.size : sizeof(result));
	} else {
		wick_sandbox_close(result.sandbox);
	}
	return status < 0 ? -1 : 0;
}
