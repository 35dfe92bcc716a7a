#include "sandbox/keeper/monitor_api.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include "base/buffer.h"
#include "base/json.h"

#define REPLY_MAX (64 * KiB)
#define CALL_TIMEOUT_MS (600 * 1000) /* saving a large guest to a slow disk takes minutes */

static int await(struct monitor *monitor, short event, struct err *e)
{
	struct pollfd api = { .fd = monitor->api_fd, .events = event };

	if (TEMP_FAILURE_RETRY(poll(&api, 1, CALL_TIMEOUT_MS)) > 0)
		return 0;
	/* The monitor must not finish a request later that its caller takes to have failed. */
	if (monitor->pid > 0 && kill(monitor->pid, SIGKILL) == 0)
		TEMP_FAILURE_RETRY(
			waitid(P_PID, monitor->pid, &(siginfo_t){ 0 }, WEXITED | WNOWAIT));
	return fail(
		e,
		"the monitor did not answer in %d s, and was ended; check the host's load and disk",
		CALL_TIMEOUT_MS / 1000);
}

static int send_request(struct monitor *monitor, const struct buffer *request,
			const struct passed_fds *passed, struct err *e)
{
	for (size_t done = 0; done < request->len;) {
		const bool with_fds = passed && done == 0;
		ssize_t sent = unix_send(monitor->api_fd, request->bytes + done,
					 request->len - done, with_fds ? passed->fds : NULL,
					 with_fds ? passed->count : 0);

		if (sent < 0 && errno != EAGAIN)
			return monitor_explain_end(monitor, e);
		if (sent < 0 && await(monitor, POLLOUT, e) < 0)
			return -1;
		done += sent > 0 ? sent : 0;
	}
	return 0;
}

/* Returns the body if the whole reply has arrived. */
static const char *find_body(const char *reply, size_t len)
{
	const char *end_of_head = strstr(reply, "\r\n\r\n");
	const char *header = strstr(reply, "\r\nContent-Length: ");
	size_t body_len = header ? strtoul(strchr(header, ' '), NULL, 10) : 0;

	if (!end_of_head)
		return NULL;

	const char *body = end_of_head + strlen("\r\n\r\n");
	return len - (body - reply) >= body_len ? body : NULL;
}

static int fail_with_fault(const char *body, struct err *e)
{
	json_auto_t *json = json_loads(body, 0, NULL);
	const char *text = text_or_null_at(json, "fault_message");
	const char *code = text_at(json, "fault_code");

	(void)fail(e, "%s", text ?: "the monitor gave an answer that makes no sense");
	if (strcmp(code, "corrupt") == 0)
		e->code = ERR_CORRUPT;
	if (strcmp(code, "incompatible") == 0)
		e->code = ERR_INCOMPATIBLE;
	return -1;
}

static int receive_reply(struct monitor *monitor, json_t **result, struct err *e)
{
	scoped_heap char *reply = xrealloc(NULL, REPLY_MAX + 1);
	const char *body = NULL;

	for (size_t len = 0; !body;) {
		if (await(monitor, POLLIN, e) < 0)
			return -1;

		ssize_t got = read(monitor->api_fd, reply + len, REPLY_MAX - len);
		if (got <= 0)
			return monitor_explain_end(monitor, e);
		len += got;
		reply[len] = '\0';
		body = find_body(reply, len);
	}
	if (strncmp(reply, "HTTP/1.1 2", strlen("HTTP/1.1 2")) != 0)
		return fail_with_fault(body, e);
	if (result)
		*result = json_loads(body, 0, NULL);
	return 0;
}

int monitor_call(struct monitor *monitor, const char *method, const char *path, json_t *body,
		 const struct passed_fds *passed, struct err *e)
{
	return monitor_ask(monitor, method, path, body, passed, NULL, e);
}

int monitor_ask(struct monitor *monitor, const char *method, const char *path, json_t *body,
		const struct passed_fds *passed, json_t **result, struct err *e)
{
	scoped_heap char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
	scoped_buffer request = { 0 };

	json_decref(body);
	buffer_printf(&request, "%s %s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", method, path,
		      text ? strlen(text) : 0, text ?: "");
	if (send_request(monitor, &request, passed, e) < 0)
		return -1;
	return receive_reply(monitor, result, e);
}
