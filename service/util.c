#include "service/util.h"

#include <ctype.h>
#include <sodium/randombytes.h>
#include <stdio.h>

#include "base/thread.h"
#include "sandbox/audit.h"

#define ID_LETTERS "abcdefghijklmnopqrstuvwxyz234567"

void log_event(const char *level, const char *event, json_t *details)
{
	json_auto_t *json = json_pack("{so ss ss}", "time", json_time(now_ms()), "level", level,
				      "event", event);

	json_object_update_new(json, details);

	scoped_heap char *line = json_dumps(json, JSON_COMPACT | JSON_ENSURE_ASCII);
	(void)fprintf(stderr, "%s\n", line);
}

void log_failure(const char *event, const char *sandbox, const struct err *e)
{
	log_event("error", event,
		  json_pack("{ss* so}", "sandbox", sandbox, "error", json_printable(e->text)));
}

json_int_t now_ms(void)
{
	return (json_int_t)(realtime_ns() / NS_PER_MS);
}

json_t *json_time(json_int_t unix_ms)
{
	char text[AUDIT_TIME_SIZE];

	audit_format_time(text, unix_ms * NS_PER_MS);
	return json_string(text);
}

bool time_parse(const char *text, json_int_t *unix_ms)
{
	struct tm time = { 0 };
	const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &time);
	char *end = (char *)rest;
	const double fraction = rest && *rest == '.' ? strtod(rest, &end) : 0;

	rest = rest ? strptime(end, "%z", &time) : NULL;
	if (!rest || *rest || fraction >= 1)
		return false;

	const long offset_s = time.tm_gmtoff;
	const json_int_t us = (json_int_t)(fraction * 1e6 + 0.5);
	*unix_ms = (timegm(&time) - offset_s) * 1000 + us / 1000;
	return true;
}

void random_id(char id[ID_SIZE])
{
	static const char letters[] = ID_LETTERS;

	randombytes_buf(id, ID_SIZE);
	for (size_t i = 0; i < ID_SIZE - 1; i++)
		id[i] = letters[(uint8_t)id[i] % (sizeof(letters) - 1)];
	id[ID_SIZE - 1] = '\0';
}

bool id_is_valid(const char *id)
{
	return strlen(id) == ID_SIZE - 1 && strspn(id, ID_LETTERS) == ID_SIZE - 1;
}

bool is_alnum_or(const char *text, const char *punctuation)
{
	while (*text && (isalnum((unsigned char)*text) || strchr(punctuation, *text)))
		text++;
	return !*text;
}

bool has_control_character(const char *text)
{
	while (*text && !iscntrl((unsigned char)*text))
		text++;
	return *text;
}

json_int_t counter_add(json_t *counters, const char *key, json_int_t change)
{
	const json_int_t sum = number_at(counters, key) + change;

	json_object_set_new(counters, key, json_integer(sum));
	return sum;
}

int start_thread(void *(*run)(void *), void *argument, struct err *e)
{
	pthread_t thread;

	if (thread_start(&thread, run, argument, e) < 0)
		return -1;
	return pthread_detach(thread);
}

int poll_until(struct pollfd *fds, size_t count, uint64_t deadline)
{
	const struct timespec left = to_timespec(deadline - min_u64(deadline, monotonic_ns()));

	return (int)TEMP_FAILURE_RETRY(ppoll(fds, count, deadline ? &left : NULL, NULL));
}
