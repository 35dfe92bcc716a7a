/*
 * A pool is a socket on which many workers reply, each with a sandbox. The kernel's queue holds the
 * warm sandboxes, hands each to one caller, and drops their leases when the socket is closed.
 */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "libwick/internal.h"

struct wick_pool {
	struct wick *wick;
	struct request request;
	int claim_end, fill_end;
	int events;		 /* an epoll of claim_end, and of the fork server's death */
	unsigned missed_refills; /* refills that could not be asked for yet */
};

static int refill(struct wick_pool *pool, unsigned count)
{
	for (count += __atomic_exchange_n(&pool->missed_refills, 0, __ATOMIC_RELAXED); count;
	     count--) {
		if (wickp_send(pool->wick, &pool->request, pool->fill_end) < 0) {
			__atomic_add_fetch(&pool->missed_refills, count, __ATOMIC_RELAXED);
			return -1;
		}
	}
	return 0;
}

static int watch(struct wick_pool *pool)
{
	pool->events = epoll_create1(EPOLL_CLOEXEC);
	if (pool->events < 0 || epoll_ctl(pool->events, EPOLL_CTL_ADD, pool->claim_end,
					  &(struct epoll_event){ EPOLLIN }) < 0)
		return -1;
	return epoll_ctl(pool->events, EPOLL_CTL_ADD, pool->wick->fork_server,
			 &(struct epoll_event){ 0 });
}

struct wick_pool *wick_pool_open(struct wick *wick, const struct wick_spec *spec, unsigned size,
				 struct wick_error *error)
{
	struct wick_pool *pool = malloc(sizeof(*pool));
	int ends[2];

	if (!pool || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
		wickp_fail(error, "open a pool");
		free(pool);
		return NULL;
	}
	*pool = (struct wick_pool){
		.wick = wick, .claim_end = ends[0], .fill_end = ends[1], .events = -1
	};
	wickp_begin(&pool->request, "warm");
	wickp_spec(&pool->request, spec);
	errno = EINVAL;
	if (size >= 1 && size <= WICK_POOL_SIZE_MAX && watch(pool) == 0 && refill(pool, size) == 0)
		return pool;
	wickp_fail(error, "open a pool of 1 to 256 sandboxes");
	wick_pool_close(pool);
	return NULL;
}

int wick_pool_fd(const struct wick_pool *pool)
{
	return pool->events;
}

static int64_t now_ms(void)
{
	struct timespec now;

	(void)clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Fails once the time is over, or no sandbox can come any more. */
static int await(struct wick_pool *pool, int64_t deadline)
{
	struct pollfd fds[] = { { pool->claim_end, POLLIN }, { pool->wick->fork_server, 0 } };
	const int64_t left = deadline - now_ms();

	if (deadline >= 0 && left <= 0) {
		errno = ETIMEDOUT;
		return -1;
	}
	if (refill(pool, 0) < 0 ||
	    (poll(fds, 2, deadline < 0 ? -1 : (int)left) < 0 && errno != EINTR))
		return -1;
	errno = EPIPE;
	return fds[1].revents && !fds[0].revents ? -1 : 0;
}

struct wick_sandbox *wick_pool_claim(struct wick_pool *pool, int timeout_ms,
				     struct wick_error *error)
{
	const int64_t deadline = timeout_ms < 0 ? -1 : now_ms() + timeout_ms;
	struct wick_result result = { 0 };

	while (wickp_receive(pool->wick, pool->claim_end, &result, error) == 0) {
		if (await(pool, deadline) < 0) {
			wickp_fail(error, "claim a sandbox");
			return NULL;
		}
	}
	refill(pool, 1);
	return result.sandbox;
}

void wick_pool_close(struct wick_pool *pool)
{
	if (!pool)
		return;
	if (pool->events >= 0)
		close(pool->events);
	close(pool->claim_end);
	close(pool->fill_end);
	wickp_end(&pool->request);
	free(pool);
}
