#include "api/metrics_sink.h"

#include <string.h>

#include "base/architecture.h"
#include "base/fd.h"
#include "base/file_ref.h"
#include "base/metrics.h"
#include "base/text.h"
#include "base/timer.h"

#define PERIOD_S 60
#define PROPERTIES_MAX (16 * KiB)
#define GROUP_KEYS_MAX 32

/* Holds every group and device with the largest numbers, and ids that are all escapes. */
#define COUNTERS_TEXT_MAX (128 * KiB)

const struct schema metrics_schema = {
	.size = sizeof(struct metrics_config),
	.fields = FIELDS(PATH_FIELD(metrics_config, metrics_path, .required = true),
			 FIELD(metrics_config, emit_id, FIELD_BOOL),
			 FIELD(metrics_config, properties, FIELD_STRING_MAP, .nullable = true,
			       .max = PROPERTIES_MAX)),
	.ignores_unknown = true,
};

struct group {
	const char *name;
	const char *keys; /* separated by ", " */
	size_t count;
	struct metric *values;
};

#define KEY_COUNT(group) (sizeof(struct group##_metrics) / sizeof(struct metric))
#define SHARED(group, ...) \
	{ #group, #__VA_ARGS__, KEY_COUNT(group), (struct metric *)&metrics.group },
#define PER_DEVICE(group, ...) { #group, #__VA_ARGS__, KEY_COUNT(group) },
#define CHECK_SIZE(group, ...) _Static_assert(KEY_COUNT(group) <= GROUP_KEYS_MAX, #group);

COUNTED_METRICS(CHECK_SIZE)
DEVICE_METRICS(CHECK_SIZE)

static const struct group counted[] = { COUNTED_METRICS(SHARED) RTC_METRICS(SHARED) };
static const size_t counted_here = ARRAY_SIZE(counted) - (OWN_MACHINE != EM_AARCH64);
static const struct group lasting[] = { LASTING_METRICS(SHARED) };
static const struct group per_device[] = { DEVICE_METRICS(PER_DEVICE) };
static const enum device_kind kinds[ARRAY_SIZE(per_device)] = { DEVICE_DRIVE, DEVICE_NET,
								DEVICE_PMEM };

static struct {
	int fd;
	struct vmm *vmm;
	struct timer timer;
	struct watch writable; /* for a FIFO that took only a part of a line */
	char *labels;	       /* the members that never change */
	char *device_names[ARRAY_SIZE(per_device)][VIRTIO_DEVICES_MAX + 1]; /* escaped */
	bool is_locked, has_failed;
	char *line, *unsent, *end;
} sink = { .fd = -1 };

static char *put_member(char *at, const char *opening, uint64_t value)
{
	return text_put_number(stpcpy(at, opening), value);
}

static char *put_group(char *at, const char *name, const char *keys, const struct metric *values)
{
	at = stpcpy(stpcpy(stpcpy(at, ",\""), name), "\":{");
	for (; *keys; values++) {
		const size_t len = strcspn(keys, ",");

		at = mempcpy(stpcpy(at, "\""), keys, len);
		if (memcmp(at - 4, "_agg", 4) == 0) {
			at = put_member(at, "\":{\"min_us\":", values->least);
			at = put_member(at, ",\"max_us\":", values->greatest);
			at = stpcpy(put_member(at, ",\"sum_us\":", values->value), "}");
		} else {
			at = put_member(at, "\":", values->value);
		}
		keys += len + strspn(keys + len, ", ");
		*at++ = *keys ? ',' : '}';
	}
	return at;
}

static void take_all(struct metric *taken, struct metric *values, size_t count)
{
	for (size_t i = 0; i < count; i++)
		taken[i] = metric_take(&values[i]);
}

static void add_up(struct metric *sum, const struct metric *part)
{
	sum->value += part->value;
	sum->least = sum->least && part->least ? min_u64(sum->least, part->least) :
						 sum->least + part->least;
	sum->greatest = max_u64(sum->greatest, part->greatest);
}

/* Each device of a kind, and then their sum. */
static char *put_devices(char *at, size_t index)
{
	const struct group *group = &per_device[index];
	struct metric sums[GROUP_KEYS_MAX] = { 0 }, taken[GROUP_KEYS_MAX] = { 0 };

	for (size_t i = 0; sink.device_names[index][i]; i++) {
		take_all(taken, sink.vmm->devices[kinds[index]][i]->metrics, group->count);
		at = put_group(at, sink.device_names[index][i], group->keys, taken);
		for (size_t key = 0; key < group->count; key++)
			add_up(&sums[key], &taken[key]);
	}
	return put_group(at, group->name, group->keys, sums);
}

static char *put_line(char *at)
{
	struct metric taken[GROUP_KEYS_MAX] = { 0 };

	at = stpcpy(put_member(at, "{\"utc_timestamp_ms\":", realtime_ns() / NS_PER_MS),
		    sink.labels);
	for (size_t i = 0; i < ARRAY_SIZE(lasting); i++)
		at = put_group(at, lasting[i].name, lasting[i].keys, lasting[i].values);
	for (size_t i = 0; i < counted_here; i++) {
		take_all(taken, counted[i].values, counted[i].count);
		at = put_group(at, counted[i].name, counted[i].keys, taken);
	}
	for (size_t i = 0; i < ARRAY_SIZE(per_device); i++)
		at = put_devices(at, i);
	return stpcpy(at, "}\n");
}

static bool send_unsent(void)
{
	const size_t len = sink.end - sink.unsent;
	const ssize_t sent = len ? write(sink.fd, sink.unsent, len) : 0;

	sink.has_failed = sent < 0 && errno != EAGAIN;
	metric_add(&metrics.logger.metrics_fails, sink.has_failed);
	sink.unsent += sent > 0 ? sent : 0;
	return sink.unsent == sink.end;
}

/* While a full FIFO holds up the last line no new one is made, so no count is lost. */
static void write_line(void)
{
	if (send_unsent()) {
		sink.unsent = sink.line;
		sink.end = put_line(sink.line);
		send_unsent();
	} else {
		metric_count(&metrics.logger.missed_metrics_count);
	}
}

static bool try_lock(void)
{
	return sink.fd >= 0 && !__atomic_exchange_n(&sink.is_locked, true, __ATOMIC_ACQUIRE);
}

static void unlock(void)
{
	watch_set(&sink.writable, sink.unsent < sink.end && !sink.has_failed ? EPOLLOUT : 0);
	__atomic_store_n(&sink.is_locked, false, __ATOMIC_RELEASE);
}

void metrics_sink_flush(void)
{
	if (!try_lock())
		return;
	write_line();
	unlock();
}

void metrics_sink_flush_last(void)
{
	if (try_lock())
		write_line();
}

static void on_writable(struct watch *watch, uint32_t events)
{
	if (!try_lock())
		return;
	send_unsent();
	unlock();
}

static void on_timer(struct watch *watch, uint32_t events)
{
	(void)timer_expired(watch);
	if (sink.vmm->state == VMM_RUNNING)
		metrics_sink_flush();
}

/* Takes @json, and returns its text without the quotes or braces around it. */
static char *inside_of(json_t *json)
{
	scoped_heap char *text = json_dumps(json, JSON_COMPACT | JSON_ENCODE_ANY);

	json_decref(json);
	return xasprintf("%.*s", (int)strlen(text) - 2, text + 1);
}

void metrics_sink_start(void)
{
	if (sink.fd < 0)
		return;
	for (size_t index = 0; index < ARRAY_SIZE(per_device); index++) {
		const struct vm_config *config = &sink.vmm->config;
		const enum device_kind kind = kinds[index];

		for (size_t i = 0; i < config_count(config, kind); i++)
			sink.device_names[index][i] = inside_of(json_sprintf(
				"%s_%s", per_device[index].name,
				config_device_id(kind, config_device(config, kind, i))));
	}
	timer_repeat(&sink.timer, PERIOD_S);
	metrics_sink_flush();
}

int metrics_sink_open(const struct metrics_config *config, const char *instance_id, struct vmm *vmm,
		      const struct passed_fds *passed, struct err *e)
{
	if (sink.fd >= 0)
		return fail(e, "they are set up already; do it once, by flag, file or request");

	scoped_fd fd = file_ref_open_sink(config->metrics_path, passed, e);
	if (fd < 0)
		return -1;
	sink.timer = TIMER_INIT;
	if (timer_open(&sink.timer, &vmm->host.control_loop, on_timer) < 0)
		return fail_errno(e, "create their timer");

	scoped_heap char *labels = inside_of(json_pack("{ss* sO*}", "id",
						       config->emit_id ? instance_id : NULL,
						       "properties", config->properties));
	sink.labels = xasprintf("%s%s", *labels ? "," : "", labels);
	sink.line = sink.unsent = sink.end = xrealloc(NULL, strlen(labels) + COUNTERS_TEXT_MAX);
	sink.vmm = vmm;
	sink.writable = watch_make(&vmm->host.control_loop, fd, on_writable);
	sink.fd = fd_take(&fd);
	metrics.are_read = true;
	return 0;
}
