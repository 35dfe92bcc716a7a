/* The times of `wick serve`, for a client that keeps its connection as the SDKs do. */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>

#include "base/base64.h"
#include "base/child.h"
#include "base/fd.h"
#include "base/json.h"
#include "bench/rows.h"

#define KEY "e2b_00"
#define ECHO "echo hello"
#define SHELLS 10
#define TEXT(number) #number
#define TIME_SHELLS(count)                                  \
	"start=$EPOCHREALTIME; for ((i = 0; i < " TEXT(     \
		count) "; i++)); do /bin/bash -l -c '" ECHO \
		       "' >/dev/null; done; echo $((${EPOCHREALTIME/./} - ${start/./}))"

struct client {
	struct monitor service;
	int fd;
	struct buffer reply;
};

/* Returns where @needle begins. */
static char *read_until(int fd, struct buffer *text, const char *needle)
{
	for (;;) {
		char *found = text->len ? memmem(text->bytes, text->len, needle, strlen(needle)) :
					  NULL;

		if (found)
			return found;
		await_ready(fd);

		const ssize_t got = read(fd, buffer_reserve(text, 16 * KiB + 1), 16 * KiB);
		if (got <= 0)
			errx(1, "the service has ended");
		text->len += got;
		text->bytes[text->len] = '\0';
	}
}

/* Takes @body. The reply is read up to @end. */
static void request(struct client *client, const char *line, const char *headers, json_t *body,
		    const char *end)
{
	const bool is_stream = strstr(line, "/process.");
	json_auto_t *owned = body;
	scoped_heap char *text = json_dumps(owned, JSON_COMPACT) ?: xstrdup("");
	const uint32_t len = htonl(strlen(text));
	scoped_buffer message = { 0 };

	buffer_printf(&message,
		      "%s HTTP/1.1\r\nHost: localhost\r\nX-API-Key: " KEY
		      "\r\n%sContent-Length: %zu\r\n\r\n",
		      line, headers, strlen(text) + (is_stream ? 1 + sizeof(len) : 0));
	buffer_append(&message, "", is_stream);
	buffer_append(&message, &len, is_stream ? sizeof(len) : 0);
	buffer_printf(&message, "%s", text);
	client->reply.len = 0;
	if (write_all(client->fd, message.bytes, message.len) < 0)
		err(1, "send to the service");
	read_until(client->fd, &client->reply, end);
}

static void await_warm_pool(struct client *client)
{
	do {
		settle();
		request(client, "GET /metrics", "", NULL, "wick_memory_bytes");
		settle();
		while (recv(client->fd, (char[KiB]){ 0 }, KiB, MSG_DONTWAIT) > 0)
			continue;
	} while (!strstr((char *)client->reply.bytes, "{template=\"base\"} 2"));
}

static json_t *create(struct client *client)
{
	request(client, "POST /v2/sandboxes", "", json_pack("{ss}", "templateID", "base"), "}");

	json_t *handle = json_loads(strchr((char *)client->reply.bytes, '{'), 0, NULL);
	if (!json_object_get(handle, "sandboxID"))
		errx(1, "%s", (char *)client->reply.bytes);
	return handle;
}

static void run(struct client *client, json_t *handle, const char *script)
{
	scoped_heap char *headers = xasprintf("E2b-Sandbox-Id: %s\r\nX-Access-Token: %s\r\n",
					      text_at(handle, "sandboxID"),
					      text_at(handle, "envdAccessToken"));

	request(client, "POST /process.Process/Start", headers,
		json_pack("{s{ss s[sss]} sb}", "process", "cmd", "/bin/bash", "args", "-l", "-c",
			  script, "stdin", false),
		"\r\n0\r\n\r\n");
	if (!memmem(client->reply.bytes, client->reply.len, "exit status 0",
		    strlen("exit status 0")))
		errx(1, "a command failed in the service's sandbox");
}

static void kill_sandbox(struct client *client, json_t *handle)
{
	scoped_heap char *line = xasprintf("DELETE /sandboxes/%s", text_at(handle, "sandboxID"));

	request(client, line, "", NULL, "\r\n\r\n");
	json_decref(handle);
}

/* One sandbox has come and gone, so the service is as it would be in use. */
static void begin(struct client *client)
{
	*client = (struct client){ .fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0) };
	setenv("WICK_API_KEY", KEY, true);

	/* Its log is written, as in use, and kept out of ours. */
	scoped_fd own_log = dup(STDERR_FILENO);
	scoped_fd log = open("service.log", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (own_log < 0 || log < 0)
		err(1, "open the service's log");
	dup2(log, STDERR_FILENO);
	spawn(&client->service,
	      (char *[]){ "wick", "serve", "--listen=127.0.0.1:0", "--pool=base=2", NULL });
	dup2(own_log, STDERR_FILENO);
	read_until(client->service.output_fd, &client->reply, "\n");

	const uint16_t port = strtoul(strrchr((char *)client->reply.bytes, ':') + 1, NULL, 10);
	const struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
	if (connect(client->fd, (const struct sockaddr *)&address, sizeof(address)) < 0)
		err(1, "connect to the service");
	setsockopt(client->fd, SOL_TCP, TCP_NODELAY, &(int){ true }, sizeof(int));
	await_warm_pool(client);

	json_t *handle = create(client);
	run(client, handle, ECHO);
	kill_sandbox(client, handle);
	await_warm_pool(client);
}

static void end(struct client *client, json_t *handle)
{
	kill_sandbox(client, handle);
	close(client->fd);
	buffer_free(&client->reply);
	kill(client->service.pid, SIGTERM);
	child_wait(client->service.pid);
	client->service.pid = 0;
	stop_monitor(&client->service);
}

double time_served_command(const struct program *program, const struct row *row)
{
	struct client client;

	begin(&client);

	const uint64_t began = span_begin();
	json_t *handle = create(&client);
	run(&client, handle, ECHO);

	const double ms = ms_since(began);
	end(&client, handle);
	return ms;
}

double time_login_shell(const struct program *program, const struct row *row)
{
	static const char needle[] = "\"stdout\":\"";
	scoped_buffer us = { 0 };
	struct client client;

	begin(&client);

	json_t *handle = create(&client);
	await_warm_pool(&client);
	run(&client, handle, TIME_SHELLS(SHELLS));

	char *encoded = read_until(client.fd, &client.reply, needle) + strlen(needle);
	if (!base64_decode(strsep(&encoded, "\""), &us))
		errx(1, "the guest gave no time");
	buffer_append_u8(&us, '\0');
	end(&client, handle);
	return strtod((char *)us.bytes, NULL) / 1000 / SHELLS;
}
