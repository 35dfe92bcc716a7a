#include "tests/fuzz/files/requests.h"

#include <fcntl.h>

#include "fs/nodes.h"
#include "proto/mount_changes.h"
#include "tests/fuzz/files/host.h"
#include "tests/fuzz/files/replies.h"
#include "tests/fuzz/rig/fuzz.h"

#define TIMES_15(text) text text text text text text text text text text text text text text text
#define LONGEST_NAME TIMES_15("seventeen-letters")
#define DATA_MAX (68 * KiB)

/*
 * After its node, a request takes from the input what the letters of its format say:
 *   4, 8  a number of that many bytes       . _  nothing; these are 4 and 8 zero bytes
 *   i     a node's id                       h    nothing; this is the node's last handle
 *   m     a mode                            o    the flags of an open
 *   n     a name                            t    a link's target
 *   s     the size of the data              d    nothing; this is that data
 *   >     the variable for the reply's node
 */
static const char *const formats[STEP_RAW] = {
	[FUSE_INIT] = "4.4.________",
	[FUSE_LOOKUP] = "n>",
	[FUSE_FORGET] = "8",
	[FUSE_BATCH_FORGET] = "4.i8i8",
	[FUSE_READDIRPLUS] = "h84.__",
	[FUSE_SETATTR] = "4.h8_88_...m.44.",
	[FUSE_MKNOD] = "m4_n>",
	[FUSE_MKDIR] = "m.n>",
	[FUSE_SYMLINK] = "nt>",
	[FUSE_CREATE] = "om_n>",
	[FUSE_LINK] = "in>",
	[FUSE_UNLINK] = "n",
	[FUSE_RMDIR] = "n",
	[FUSE_RENAME] = "inn",
	[FUSE_RENAME2] = "i4.nn",
	[FUSE_OPEN] = "o4",
	[FUSE_OPENDIR] = "_",
	[FUSE_RELEASE] = "h__",
	[FUSE_RELEASEDIR] = "h__",
	[FUSE_FLUSH] = "h_8",
	[FUSE_READ] = "h84.__",
	[FUSE_WRITE] = "h8s4_o.d",
	[FUSE_FSYNC] = "h4.",
	[FUSE_FSYNCDIR] = "h4.",
	[FUSE_FALLOCATE] = "h884.",
	[FUSE_LSEEK] = "h84.",
	[FUSE_GETLK] = "h8884.4.",
	[FUSE_SETLK] = "h8884.4.",
	[FUSE_SETLKW] = "h8884.4.",
};

/* These and the targets are the guest's only texts with a slash. None goes up more than twice. */
/* clang-format off */
static const char *const names[NAMES] = {
	"file", "dir", "new", "other", "big", "link", "out", "setuid", "sub", (LONGEST_NAME),
	".env", "key.pem", "certificate.pem", "tracked.key", INCLUDES, ".aws", "private", "a.log",
	"token", ".git", "bare", "HEAD", "objects", "refs", "config", "hooks", "pre-commit",
	"a.sample", "tABCDEF", ".envrc", ".vscode", "tasks.json", "scripts", ".GIT", "canary",
	MOUNT_CHANGES, (LONGEST_NAME), ".", "..", "../../outside/canary", "", (LONGEST_NAME "s"),
};
static const char *const targets[TARGETS] = {
	"file", "dir/./file", "..", "../file", "../../outside", NULL, "dir/..", "out/canary",
	"link", "new/file", ".git/hooks", ".envrc", "testing",
};
static const uint32_t modes[MODES] = {
	S_IFREG | 0644, S_IFDIR | 0755, S_IFREG | 04755, S_IFREG | 02775, S_IFREG,
	S_IFIFO | 0644, S_IFSOCK | 0644, S_IFCHR | 0666, S_IFBLK | 0666, UINT32_MAX,
};
/* clang-format on */
static const uint32_t open_flags[OPEN_FLAGS] = { O_RDONLY, O_RDWR, O_WRONLY | O_APPEND,
						 O_RDWR | O_TRUNC, O_RDWR | O_EXCL };

static uint64_t unique, numbered;
static struct disguise {
	bool has[DISGUISES];
	uint64_t numbers[DISGUISES];
} disguise;

void requests_begin(void)
{
	unique = numbered = 0;
	disguise = (struct disguise){ 0 };
	known = (struct known){
		.nodes = { [ROOT] = { .id = NODE_ROOT }, [CHANGES] = { .id = NODE_CHANGES } }
	};
	for (int i = 0; i < MOUNTS; i++) {
		struct call call = request_make(FUSE_LOOKUP, NODE_ROOT);

		known.nodes[i].id = NODE_FIRST_MOUNT + i;
		buffer_printf(&call.body, "%d%c", i, '\0');
		guest_send(&call);
	}
}

void requests_end(void)
{
	buffer_free(&known.changes);
}

struct call request_make(uint32_t opcode, uint64_t node_id)
{
	const bool reads = opcode == FUSE_READ || opcode == FUSE_READDIRPLUS;

	return (struct call){
		.header = { .opcode = opcode, .unique = ++unique, .nodeid = node_id, .pid = 1 },
		.room = reads ? ROOM_MAX : 2 * PATH_MAX,
	};
}

/* A forged id mostly has the right generation, which a guest could guess. */
static uint64_t take_id(struct input *in, uint8_t choice)
{
	if (choice != FORGED)
		return known.nodes[choice].id;

	const uint64_t number = take_number(in);
	return number < table->header.node_count ? node_id(&table->nodes[number]) : number;
}

static void add_number(struct call *call, uint64_t number, size_t len)
{
	buffer_append(&call->body, &number, len);
}

static void add_text(struct call *call, const char *text)
{
	buffer_append(&call->body, text, strlen(text) + 1);
}

static void add_name(struct call *call, uint8_t choice)
{
	call->has_bad_name |= choice >= N_DOT;
	add_text(call, names[choice]);
	if (choice == N_NUMBERED)
		call->body.bytes[call->body.len - 2] = 'A' + numbered++ % NUMBERED_NAMES;
}

/* The first byte may be the id of a thread. */
static void add_data(struct call *call, size_t len)
{
	memset(buffer_reserve(&call->body, len + 1), 0, len + 1);
	call->body.bytes[call->body.len] = 1;
	call->body.len += len;
}

static void add_fields(struct call *call, const char *format, uint64_t handle, struct input *in)
{
	uint64_t size = 0;

	for (const char *at = format; *at; at++) {
		if (*at == '4' || *at == '8')
			add_number(call, take_number(in), *at - '0');
		else if (*at == '.' || *at == '_')
			add_number(call, 0, *at == '.' ? 4 : 8);
		else if (*at == 'i')
			add_number(call, take_id(in, take_u8(in) % NODES), 8);
		else if (*at == 'h')
			add_number(call, handle, 8);
		else if (*at == 'm')
			add_number(call, take_one_of(in, modes), 4);
		else if (*at == 'o')
			add_number(call, take_one_of(in, open_flags), 4);
		else if (*at == 'n')
			add_name(call, take_u8(in) % NAMES);
		else if (*at == 't')
			add_text(call, take_one_of(in, targets) ?: host_outside());
		else if (*at == 's')
			add_number(call, size = take_number(in), 4);
		else if (*at == 'd')
			add_data(call, size % DATA_MAX);
		else
			call->variable = A + (uint8_t)(take_u8(in) - A) % (NODES - A);
	}
}

static void send_disguised(struct call *call)
{
	const uint64_t *numbers = disguise.numbers;

	if (disguise.has[AS_REPEAT])
		call->header.unique = table->header.unique - numbers[AS_REPEAT] / 0x80;
	if (disguise.has[AS_REPLAY])
		call->header.gid = REPLAY_CREATION + numbers[AS_REPLAY] % 8;
	if (disguise.has[AS_THREAD])
		call->header.pid = call->header.uid = numbers[AS_THREAD];
	if (disguise.has[WITH_ROOM])
		call->room = numbers[WITH_ROOM] % ROOM_MAX;
	if (disguise.has[CUT_SHORT])
		call->missing = numbers[CUT_SHORT];
	guest_send(call);
	if (disguise.has[TOO_LONG] && !numbers[TOO_LONG])
		guest_send_oversized_frame();
	disguise = (struct disguise){ 0 };
}

const char *request_format(uint32_t opcode)
{
	return formats[opcode] ?: "";
}

void request_send(uint32_t opcode, struct input *in)
{
	const uint8_t node = take_u8(in) % NODES;
	struct call call = request_make(opcode, take_id(in, node));

	add_fields(&call, request_format(opcode), known.nodes[node].handle, in);
	send_disguised(&call);
}

void request_send_raw(struct input *in)
{
	const uint32_t opcode = take_number(in);
	struct call call = request_make(opcode, take_id(in, take_u8(in) % NODES));
	const struct input bytes = take_bytes(in, take_u8(in));

	for (size_t i = 0; i < bytes.len; i++)
		buffer_append_u8(&call.body, bytes.at[i] == '/' ? 0 : bytes.at[i]);
	call.variable = D;
	send_disguised(&call);
}

void request_disguise_next(struct input *in)
{
	const uint8_t kind = take_u8(in) % DISGUISES;

	disguise.has[kind] = true;
	disguise.numbers[kind] = take_number(in);
}
