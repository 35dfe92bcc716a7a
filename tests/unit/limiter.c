#include "devices/rate_limiter.h"
#include "tests/unit/suites.h"

static struct bucket make(uint64_t size, uint64_t burst, uint64_t refill_ms)
{
	struct bucket bucket;

	bucket_set(&bucket,
		   &(struct bucket_config){
			   .size = size, .one_time_burst = burst, .refill_time = refill_ms },
		   0);
	return bucket;
}

static const struct {
	uint64_t size, refill_ms, request;
} loads[] = {
	{ 1, 1, 1 },	    { 100, 1000, 1 },	    { 7, 3, 2 },
	{ MiB, 100, 4096 }, { 1000, 10, 64 * KiB }, { GiB, 1000, MiB },
};

/* Over 100 refills, a client that always wants more gets 101 buckets, to within one request. */
START_TEST(the_rate_is_held)
{
	const uint64_t size = loads[_i].size, request = loads[_i].request;
	const uint64_t end = 100 * loads[_i].refill_ms * NS_PER_MS;
	struct bucket bucket = make(size, 0, loads[_i].refill_ms);
	uint64_t passed = 0;

	for (uint64_t now = 0; now <= end; now += bucket_wait_ns(&bucket, now)) {
		ck_assert_uint_eq(bucket_wait_ns(&bucket, now), 0);
		bucket_charge(&bucket, request);
		passed += request;
	}
	ck_assert_uint_le(passed, 101 * size + request);
	ck_assert_uint_ge(passed, 101 * size - 101 * size / 1000 - min_u64(request, 100 * size));
}

START_TEST(the_burst_is_spent_first_and_never_returns)
{
	struct bucket bucket = make(10, 100, 1000);

	bucket_charge(&bucket, 109);
	ck_assert_uint_eq(bucket_wait_ns(&bucket, 0), 0);
	bucket_charge(&bucket, 1);
	ck_assert_uint_eq(bucket_wait_ns(&bucket, 0) / NS_PER_MS, 100);
	ck_assert_uint_eq(bucket_wait_ns(&bucket, 1000 * NS_PER_S), 0);
	bucket_charge(&bucket, 10);
	ck_assert_uint_gt(bucket_wait_ns(&bucket, 1000 * NS_PER_S), 0);
}

START_TEST(zero_means_unlimited_and_huge_does_not_overflow)
{
	struct bucket open[] = { make(0, 0, 1), make(1, 0, 0), make(INT64_MAX, INT64_MAX, 1) };
	struct bucket slow = make(1, 0, INT64_MAX);

	for (size_t i = 0; i < ARRAY_SIZE(open); i++) {
		bucket_charge(&open[i], UINT32_MAX);
		ck_assert_uint_eq(bucket_wait_ns(&open[i], INT64_MAX), 0);
	}
	bucket_charge(&slow, UINT32_MAX);
	ck_assert_uint_gt(bucket_wait_ns(&slow, NS_PER_S), BIT(61));
}

void limiter_tests(TCase *tests)
{
	add_table_test(tests, the_rate_is_held, loads);
	tcase_add_test(tests, the_burst_is_spent_first_and_never_returns);
	tcase_add_test(tests, zero_means_unlimited_and_huge_does_not_overflow);
}
