/*
 * The file server, without its jail, between a hostile guest and a host that keeps changing its
 * folders. files/script.h describes an input.
 */
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/syscall.h>

#include "tests/fuzz/files/agent.h"
#include "tests/fuzz/files/audit.h"
#include "tests/fuzz/files/calls.h"
#include "tests/fuzz/files/host.h"
#include "tests/fuzz/files/keeper.h"
#include "tests/fuzz/files/process.h"
#include "tests/fuzz/files/requests.h"
#include "tests/fuzz/files/script.h"
#include "tests/fuzz/rig/clock.h"
#include "tests/fuzz/rig/fuzz.h"

#define FDS_WATCHED 100
#define STEPS_MAX 120
#define COSTLY_STEP 4 /* a new server, or the agent's work, counts as this many */

static int steps_left;

/* The server has none, and root's would let it write to a set-uid file and keep the bit. */
static void use_capabilities(bool uses)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	require_ok(syscall(SYS_capget, &header, sets));
	for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
		sets[i].effective = uses ? sets[i].permitted : 0;
	require_ok(syscall(SYS_capset, &header, sets));
}

/* The rig's own count uses poll(), which overlooks O_PATH descriptors. */
static int count_fds(void)
{
	int count = 0;

	for (int fd = 0; fd < FDS_WATCHED; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static void step(struct input *in);

static void repeat(struct input *in)
{
	const uint8_t count = take_u8(in) % 40;
	const struct input start = *in;

	for (int i = 0; i < count && steps_left > 0; i++) {
		*in = start;
		step(in);
	}
}

static void act(uint8_t kind, struct input *in)
{
	if (kind < STEP_RAW) {
		request_send(kind, in);
	} else if (kind == STEP_RAW) {
		request_send_raw(in);
	} else if (kind == STEP_DISGUISE) {
		request_disguise_next(in);
	} else if (kind == STEP_AGENT) {
		agent_replay();
	} else if (kind == STEP_KEEPER) {
		fake_keeper_set_refusals(take_u8(in));
	} else if (kind == STEP_WAIT) {
		clock_advance(take_number(in) * 10);
	} else if (kind == STEP_INTERRUPT) {
		calls_plan_interruption(in);
	} else if (kind == STEP_KILL) {
		process_kill();
		process_settle();
	} else if (kind == STEP_SAVE) {
		process_save(in);
	} else if (kind == STEP_REPEAT) {
		repeat(in);
	} else {
		process_before_host_change();
		host_act(in);
		process_after_host_change();
	}
}

static void step(struct input *in)
{
	const uint8_t byte = take_u8(in), kind = byte % STEP_KINDS;

	steps_left -= kind == STEP_AGENT || kind == STEP_KILL || kind == STEP_SAVE ? COSTLY_STEP :
										     1;
	act(kind, in);
	if (!(byte & AT_ONCE))
		process_settle();
}

void fuzz_one(struct input *in)
{
	const int fds_before = count_fds();

	use_capabilities(false);
	host_begin();
	audit_begin();
	process_begin(take_u8(in));
	requests_begin();
	process_settle();
	for (steps_left = STEPS_MAX; in->len && steps_left > 0;)
		step(in);
	process_settle();
	guest_require_replies();
	process_end();
	guest_end();
	requests_end();
	audit_end();
	use_capabilities(true);
	host_end();
	require(count_fds() == fds_before);
}
