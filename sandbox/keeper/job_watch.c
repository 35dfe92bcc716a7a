#include "sandbox/keeper/job_watch.h"

#include "sandbox/exec/job_file.h"
#include "sandbox/keeper/client.h"

#define BACKOFF_MIN_NS (100 * NS_PER_MS)
#define BACKOFF_MAX_NS (10 * NS_PER_S)
#define RECHECK_NS NS_PER_S
#define FLUSH_TIMEOUT_NS NS_PER_S
#define FLUSH_DIALS_MAX 2
/* No job has this id, so the agent answers at once, after all that it had to say before. */
#define BARRIER_ID 0

static size_t count_awaited(const struct job_watch *watch)
{
	return watch->awaited.len / sizeof(uint64_t);
}

static uint64_t *awaited_ids(const struct job_watch *watch)
{
	return (uint64_t *)watch->awaited.bytes;
}

/* Returns the count if the job is not awaited. */
static size_t find(const struct job_watch *watch, uint64_t id)
{
	size_t index = 0;

	while (index < count_awaited(watch) && awaited_ids(watch)[index] != id)
		index++;
	return index;
}

static bool is_awaited(const struct job_watch *watch, uint64_t id)
{
	return find(watch, id) < count_awaited(watch);
}

static void await(struct job_watch *watch, uint64_t id)
{
	if (!is_awaited(watch, id))
		buffer_append(&watch->awaited, &id, sizeof(id));
}

static void disconnect(struct job_watch *watch)
{
	watch_set(&watch->socket, 0);
	agent_connection_free(&watch->agent);
	watch->asked = 0;
}

static void dial(struct job_watch *watch)
{
	scoped_heap char *path = path_at_fd(watch->record->dir, KEEPER_VSOCK);

	disconnect(watch);
	agent_connection_init_for_jobs(&watch->agent, watch->record->identity);
	agent_connection_connect(&watch->agent, path);
	watch->socket.fd = watch->agent.fd;
	watch->next_dial = monotonic_ns() + watch->backoff_ns;
	watch->backoff_ns = min_u64(2 * watch->backoff_ns, BACKOFF_MAX_NS);
}

/* Returns false for an answer that was not asked for. */
static bool handle_end(struct job_watch *watch, const struct agent_job_end *end)
{
	const size_t index = find(watch, end->id);
	uint64_t *ids = awaited_ids(watch);

	if (index >= watch->asked)
		return false;
	watch->asked--;
	watch->awaited.len -= sizeof(*ids);
	memmove(ids + index, ids + index + 1, watch->awaited.len - index * sizeof(*ids));
	watch->backoff_ns = BACKOFF_MIN_NS;
	if (end->id != BARRIER_ID && !job_record_end(watch->record, end))
		timer_fire_by(&watch->timer, monotonic_ns() + RECHECK_NS);
	return true;
}

/* The trail has no end for these jobs, which is better than a guess. */
static void give_up(struct job_watch *watch)
{
	for (size_t i = 0; i < count_awaited(watch); i++)
		job_file_remove(watch->record, awaited_ids(watch)[i]);
	watch->awaited.len = 0;
	disconnect(watch);
}

static void receive(struct job_watch *watch)
{
	struct buffer *ends = &watch->agent.job_ends;
	struct err ignored;

	watch_set(&watch->socket, 0); /* since the connection closes a socket that has ended */

	bool is_valid = agent_connection_receive(&watch->agent, &ignored) == 0;
	for (size_t at = 0; is_valid && at < ends->len; at += sizeof(struct agent_job_end))
		is_valid = handle_end(watch, (struct agent_job_end *)(ends->bytes + at));
	ends->len = 0;
	if (!is_valid)
		disconnect(watch);
	else if (watch->agent.state == CONNECTION_UP &&
		 !(watch->agent.features & AGENT_REPORTS_JOB_ENDS))
		give_up(watch);
}

static void send_questions(struct job_watch *watch)
{
	while (watch->agent.state == CONNECTION_UP && watch->asked < count_awaited(watch))
		agent_connection_await_job(&watch->agent, awaited_ids(watch)[watch->asked++]);
	agent_connection_send(&watch->agent);
}

/* Connects if need be, sends the questions, and sets the events or the timer to wait for. */
static void update_connection(struct job_watch *watch)
{
	if (!count_awaited(watch)) {
		disconnect(watch);
		return;
	}
	if (watch->agent.state == CONNECTION_DOWN && monotonic_ns() >= watch->next_dial)
		dial(watch);
	if (watch->agent.state == CONNECTION_DOWN) {
		timer_fire_by(&watch->timer, watch->next_dial);
		return;
	}
	send_questions(watch);
	watch_set(&watch->socket, agent_connection_events(&watch->agent));
}

static void on_socket(struct watch *socket, uint32_t events)
{
	struct job_watch *watch = container_of(socket, struct job_watch, socket);

	receive(watch);
	update_connection(watch);
}

/* Returns how many jobs their clients still hold. */
static size_t await_unlocked_jobs(struct job_watch *watch)
{
	scoped_buffer ids = { 0 };
	const size_t held = job_files_list(watch->record, &ids);

	for (size_t i = 0; i < ids.len / sizeof(uint64_t); i++)
		await(watch, ((uint64_t *)ids.bytes)[i]);
	return held;
}

static void on_timer(struct watch *timer, uint32_t events)
{
	struct job_watch *watch = container_of(timer_expired(timer), struct job_watch, timer);

	await_unlocked_jobs(watch);
	update_connection(watch);
}

void job_watch_update(struct job_watch *watch)
{
	if (!watch->is_open) {
		watch->timer = TIMER_INIT;
		watch->socket = watch_make(watch->loop, -1, on_socket);
		watch->backoff_ns = BACKOFF_MIN_NS;
		agent_connection_init_for_jobs(&watch->agent, 0);
		if (timer_open(&watch->timer, watch->loop, on_timer) < 0)
			return;
		watch->is_open = true;
	}
	/* A client that is killed may lose its connection to us before it loses its lock. */
	if (await_unlocked_jobs(watch))
		timer_fire_by(&watch->timer, monotonic_ns() + RECHECK_NS);
	update_connection(watch);
}

void job_watch_flush(struct job_watch *watch)
{
	const uint64_t deadline = monotonic_ns() + FLUSH_TIMEOUT_NS;
	int dials = 0;

	if (!count_awaited(watch))
		return;
	await(watch, BARRIER_ID);
	for (uint64_t now; is_awaited(watch, BARRIER_ID) && (now = monotonic_ns()) < deadline;) {
		if (watch->agent.state == CONNECTION_DOWN && dials++ < FLUSH_DIALS_MAX)
			dial(watch);
		if (watch->agent.state == CONNECTION_DOWN)
			break;
		send_questions(watch);

		struct pollfd socket = { .fd = watch->agent.fd,
					 .events = agent_connection_events(&watch->agent) };
		if (poll(&socket, 1, (int)((deadline - now) / NS_PER_MS) + 1) > 0)
			receive(watch);
	}
	update_connection(watch);
}
