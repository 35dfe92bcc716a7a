#include "service/splice.h"

#include "base/fd.h"
#include "base/wire.h"
#include "service/http.h"

#define PIECE (64 * KiB)

struct side {
	struct wire wire;
	struct side *other;
};

static void end(struct splice *splice)
{
	for (size_t i = 0; i < ARRAY_SIZE(splice->unsent); i++)
		buffer_free(&splice->unsent[i]);
	fd_drop(&splice->sockets[1]);
	stay_end(&splice->stay);
	http_end_upgrade(splice->handle);
	free(splice);
}

static void on_ready(struct watch *watch, uint32_t events)
{
	struct side *side = container_of(watch, struct side, wire.socket);
	uint8_t piece[PIECE];

	wires_relay(&side->wire, &side->other->wire, events, piece, sizeof(piece));
}

static void *run(void *context)
{
	struct splice *splice = context;
	struct side sides[2];
	struct loop loop;
	struct err ignored;

	if (loop_init(&loop, &ignored) == 0) {
		for (size_t i = 0; i < ARRAY_SIZE(sides); i++) {
			sides[i] = (struct side){
				{ watch_make(&loop, splice->sockets[i], on_ready) }, &sides[!i]
			};
			fd_set_nonblocking(splice->sockets[i]);
			wire_send(&sides[i].wire, splice->unsent[i].bytes, splice->unsent[i].len);
		}
		for (size_t i = 0; i < ARRAY_SIZE(sides); i++)
			wire_watch(&sides[i].wire, wire_has_room(&sides[!i].wire));
		/* A WebSocket has no use for a half-close, and TLS cannot pass one on. */
		while (!(sides[0].wire.has_ended && !sides[1].wire.unsent.len) &&
		       !(sides[1].wire.has_ended && !sides[0].wire.unsent.len) &&
		       !sides[0].wire.is_broken && !sides[1].wire.is_broken)
			loop_turn(&loop, -1);
		for (size_t i = 0; i < ARRAY_SIZE(sides); i++)
			buffer_free(&sides[i].wire.unsent);
		loop_destroy(&loop);
	}
	end(splice);
	return NULL;
}

/* The connection's own thread may have TLS to do. */
void splice_start(struct splice *splice)
{
	struct err ignored;

	if (start_thread(run, splice, &ignored) < 0)
		end(splice);
}
