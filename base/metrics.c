#include "base/metrics.h"

struct metrics metrics;

/* Two threads that race may lose an extreme between them, but never a part of the sum. */
void metric_add_duration(struct metric *metric, uint64_t start)
{
	if (!start)
		return;

	const uint64_t us = (monotonic_ns() - start) / 1000;
	const uint64_t least = __atomic_load_n(&metric->least, __ATOMIC_RELAXED);

	metric_add(metric, us);
	if (!least || us < least)
		__atomic_store_n(&metric->least, us, __ATOMIC_RELAXED);
	if (us > __atomic_load_n(&metric->greatest, __ATOMIC_RELAXED))
		__atomic_store_n(&metric->greatest, us, __ATOMIC_RELAXED);
}

struct metric metric_take(struct metric *metric)
{
	return (struct metric){
		.value = __atomic_exchange_n(&metric->value, 0, __ATOMIC_RELAXED),
		.least = __atomic_exchange_n(&metric->least, 0, __ATOMIC_RELAXED),
		.greatest = __atomic_exchange_n(&metric->greatest, 0, __ATOMIC_RELAXED),
	};
}
