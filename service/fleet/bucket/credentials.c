#include "service/fleet/bucket/credentials.h"

#include "service/fleet/bucket/credential_sources.h"

#define EXPIRY_MARGIN_MS (5 * 60 * 1000LL) /* EC2 has the next ones this long before */
#define REREAD_MS 10000LL		   /* for those without an expiry, and after a failure */
#define RENEWAL_INTERVAL_MS_MIN 1000LL

static credential_source_fn *const chain[] = {
	credentials_from_environment, credentials_from_web_identity, credentials_from_profile,
	credentials_from_container,   credentials_from_instance,
};

/*
 * Only the source that gave the first credentials is asked again. Otherwise a file that is empty
 * while it is being rewritten would make the program act as the machine's role.
 */
static credential_source_fn *source;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *current;

/* One thread renews, while the others go on with the current credentials. */
static pthread_mutex_t renewal_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	json_int_t next_ms;
	uint64_t ended_ns;
	struct err failure; /* of the last renewal; or an empty text */
} renewal;

static void install(json_t *credentials)
{
	json_int_t expiry_ms, wait_ms = REREAD_MS;

	if (time_parse(text_at(credentials, CREDENTIAL_EXPIRY), &expiry_ms)) {
		const json_int_t left_ms = expiry_ms - now_ms();

		wait_ms = left_ms > 2 * EXPIRY_MARGIN_MS ? left_ms - EXPIRY_MARGIN_MS : left_ms / 2;
		if (wait_ms < RENEWAL_INTERVAL_MS_MIN)
			wait_ms = RENEWAL_INTERVAL_MS_MIN;
	}
	renewal.next_ms = now_ms() + wait_ms;

	scoped_lock(&lock);
	json_decref(current);
	current = json_incref(credentials);
}

/* After a failure the old credentials stay, since they may be good for some time yet. */
static void renew(void)
{
	json_auto_t *fresh = NULL;
	struct err e;
	const int found = source(&fresh, &e);

	renewal.ended_ns = monotonic_ns();
	if (found > 0) {
		renewal.failure = (struct err){ 0 };
		install(fresh);
		return;
	}
	if (!found)
		(void)fail(&e, "no credentials come from %s any more; restore them",
			   text_at(current, CREDENTIAL_ORIGIN));
	if (!renewal.failure.text[0])
		log_failure("credentials", NULL, &e);
	renewal.failure = e;
	renewal.next_ms = now_ms() + REREAD_MS;
}

int credentials_open(struct err *e)
{
	for (size_t i = 0; i < ARRAY_SIZE(chain); i++) {
		json_auto_t *first = NULL;
		const int found = chain[i](&first, e);

		if (found < 0)
			return -1;
		if (found) {
			source = chain[i];
			install(first);
			return 0;
		}
	}
	return fail(e,
		    "the bucket needs credentials, and there are none in the environment, in "
		    "AWS's shared files, or from a container's or an instance's role; set "
		    "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SHARED_CREDENTIALS_FILE");
}

json_t *credentials_get(void)
{
	if (pthread_mutex_trylock(&renewal_lock) == 0) {
		if (now_ms() >= renewal.next_ms)
			renew();
		pthread_mutex_unlock(&renewal_lock);
	}

	scoped_lock(&lock);
	return json_incref(current);
}

int credentials_replace(json_t *refused, struct err *e)
{
	const uint64_t arrival_ns = monotonic_ns();

	/* A renewal that ended while we waited serves us too, so a burst of refusals makes one. */
	scoped_lock(&renewal_lock);
	if (json_equal(current, refused) && renewal.ended_ns < arrival_ns)
		renew();
	if (!json_equal(current, refused))
		return 1;
	if (!renewal.failure.text[0])
		return 0;
	*e = renewal.failure;
	return -1;
}
