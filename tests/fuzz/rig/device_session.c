#include "tests/fuzz/rig/device_session.h"

#include "snapshot/state_file.h"
#include "tests/fuzz/rig/clock.h"
#include "tests/fuzz/rig/faults.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/hostile_driver.h"
#include "tests/fuzz/rig/peer.h"
#include "tests/fuzz/rig/wrap.h"

#define TURNS_MAX 20000
#define ROUNDS_MAX 16
#define STEPS_MAX 400
#define COSTLY_STEP 25 /* a snapshot or a restart counts as this many */

static const struct peer *const peers[DEVICE_KINDS] = {
	[DEVICE_BALLOON] = &balloon_peer, [DEVICE_DRIVE] = &block_peer,
	[DEVICE_NET] = &net_peer,	  [DEVICE_PMEM] = &pmem_peer,
	[DEVICE_VSOCK] = &vsock_peer,	  [DEVICE_ENTROPY] = &rng_peer,
	[DEVICE_FS] = &fs_peer,
};

static struct session {
	const struct peer *peer;
	struct loop io_loop, control_loop;
	struct virtio_wiring wiring;
	bool may_misbehave;
	int steps_left;
} session;

static void plug(struct virtio_device *replaced)
{
	driver.dev = session.peer->create(replaced);
	require(driver.dev);
	virtio_destroy(replaced);
	require_ok(virtio_attach(driver.dev, &session.wiring, &last_error));
	if (session.peer->attached)
		session.peer->attached();
}

static void unplug(void)
{
	virtio_destroy(driver.dev);
	if (session.peer->destroyed)
		session.peer->destroyed();
}

void session_begin(enum device_kind kind, const void *config)
{
	session = (struct session){
		.peer = peers[kind],
		.wiring = { .memory = &ram,
			    .io_loop = &session.io_loop,
			    .control_loop = &session.control_loop,
			    .kick_fd = event_create(),
			    .irq_fd = event_create() },
		.steps_left = STEPS_MAX,
	};
	driver = (struct driver){ .is_honest = true };
	ram_reset();
	require_ok(loop_init(&session.io_loop, &last_error));
	require_ok(loop_init(&session.control_loop, &last_error));
	session.peer->open(config);
	plug(NULL);
}

void session_reconfigure(void)
{
	virtio_detach(driver.dev);
	plug(driver.dev);
	guest_memory_set_file_backed(&ram);
}

static bool run_loops_once(int timeout_ms)
{
	faults_enable(true);

	const int due = loop_turn(&session.io_loop, timeout_ms) +
			loop_turn(&session.control_loop, 0);
	faults_enable(false);
	return due;
}

/* A reset waits for the I/O thread to finish what is in flight. This thread plays that one. */
WRAP(int, pthread_cond_wait, pthread_cond_t *condition, pthread_mutex_t *lock)
{
	require(condition == &driver.dev->stopped);
	pthread_mutex_unlock(lock);
	run_loops_once(-1);
	return pthread_mutex_lock(lock);
}

static bool waits_for_kernel(void)
{
	return driver.dev->requests_in_flight && !session.peer->answer_all;
}

void session_settle(void)
{
	for (int turns = 0; run_loops_once(waits_for_kernel() ? -1 : 0) || waits_for_kernel();)
		require(++turns < TURNS_MAX);
}

static bool collect(void)
{
	const struct answer *answer;
	bool took_any = false;

	for (unsigned queue = 0; queue < driver.dev->type->queue_count; queue++) {
		for (; (answer = driver_take(queue)); took_any = true) {
			if (session.peer->answered)
				session.peer->answered(queue, answer);
		}
	}
	driver_acknowledge();
	return took_any;
}

static void catch_up(void)
{
	int rounds = 0;

	do
		session_settle();
	while (collect() && ++rounds < ROUNDS_MAX);
}

void session_save(struct visitor *v)
{
	virtio_drain(driver.dev);
	if (driver.dev->type->sync)
		require_ok(driver.dev->type->sync(driver.dev, &last_error));
	virtio_visit(v, driver.dev);
	ram_audit(driver.is_honest);
}

bool session_load(struct visitor *v)
{
	virtio_visit(v, driver.dev);
	if (v->failed) {
		driver_write(VIRTIO_MMIO_STATUS, 0); /* the monitor would end, and never run it */
		return false;
	}
	driver_adopt_queues();
	virtio_forked(driver.dev);
	return true;
}

static struct buffer save(void)
{
	struct buffer state = { 0 };
	struct visitor v = { .version = STATE_VERSION, .body = &state, .e = &last_error };

	session_save(&v);
	require_ok(visit_finish(&v));
	return state;
}

/* Whatever a guest has done, its snapshot loads, and gives the same snapshot again. */
static void snapshot(struct input *in)
{
	scoped_buffer state = save();
	struct visitor v = {
		.loading = true, .version = STATE_VERSION, .body = &state, .e = &last_error
	};

	if (take_u8(in) % 2) {
		unplug();
		plug(NULL);
		virtio_visit(&v, driver.dev);
		require_ok(visit_finish(&v));

		scoped_buffer again = save();
		require(again.len == state.len && memcmp(again.bytes, state.bytes, state.len) == 0);
	}
	virtio_forked(driver.dev);
	session.steps_left -= COSTLY_STEP;
}

static void restart(struct input *in)
{
	const uint64_t declined = take_number(in);

	collect();
	driver_start(~declined, VIRTQ_SIZE_MAX >> take_u8(in) % 9);
	driver_write(VIRTIO_MMIO_STATUS, STATUS_LIVE);
	require(driver_read(VIRTIO_MMIO_STATUS) == STATUS_LIVE);
	session.steps_left -= COSTLY_STEP;
}

static void step(struct input *in);

static void repeat(struct input *in)
{
	const struct input start = *in;

	for (uint64_t count = take_number(in); count && session.steps_left > 0; count--) {
		*in = start;
		take_number(in);
		step(in);
	}
}

static void act(unsigned kind, struct input *in)
{
	if (kind == STEP_HOST && session.peer->act_as_host) {
		session.peer->act_as_host(in);
	} else if (kind == STEP_LAYOUT) {
		driver.cut = take_number(in);
		driver.uses_indirect = take_u8(in) % 2;
	} else if (kind == STEP_WAIT) {
		clock_advance(take_number(in));
	} else if (kind == STEP_RESTART) {
		restart(in);
	} else if (kind == STEP_SNAPSHOT) {
		snapshot(in);
	} else if (kind == STEP_FAULT) {
		faults_plan(in);
	} else if (kind == STEP_REPEAT) {
		repeat(in);
	} else if (kind == STEP_MISBEHAVE && session.may_misbehave) {
		misbehave(in);
	} else {
		session.peer->request(in);
	}
}

static void step(struct input *in)
{
	static const uint8_t most_wanted[] = { STEP_REQUEST, STEP_HOST, STEP_MISBEHAVE };
	const uint8_t byte = take_u8(in), kind = byte % 16;

	session.steps_left--;
	act(kind < STEP_KINDS ? kind : most_wanted[kind % ARRAY_SIZE(most_wanted)], in);
	if (!(byte & AT_ONCE))
		catch_up();
	else if ((byte & AFTER_A_TURN) == AFTER_A_TURN)
		run_loops_once(0);
}

void session_run(struct input script, bool may_misbehave)
{
	session.may_misbehave = may_misbehave;
	while (script.len && session.steps_left > 0)
		step(&script);
}

/* Only a rate limiter may hold an honest request back, and then its timer must be running. */
static void require_no_lost_request(void)
{
	if (!driver.is_honest || driver_read(VIRTIO_MMIO_STATUS) != STATUS_LIVE ||
	    clock_has_alarm())
		return;
	for (unsigned i = 0; i < driver.dev->type->queue_count; i++)
		require(!(session.peer->answered_queues & BIT(i)) || !driver.queues[i].pending);
}

void session_end(void)
{
	if (session.peer->answer_all)
		session.peer->answer_all();
	catch_up();
	require_no_lost_request();
	driver_write(VIRTIO_MMIO_STATUS, 0);
	ram_audit(driver.is_honest);
	unplug();
	if (session.peer->close)
		session.peer->close();
	fd_drop(&session.wiring.kick_fd);
	fd_drop(&session.wiring.irq_fd);
	loop_destroy(&session.io_loop);
	loop_destroy(&session.control_loop);
}
