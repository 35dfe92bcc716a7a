/* The state file, and the visitor that fills it. */
#include <elf.h>

#include "snapshot/state_file.h"
#include "tests/unit/suites.h"

struct sample {
	uint8_t u8;
	uint16_t u16;
	uint32_t u32;
	uint64_t u64;
	bool flag;
	const void *blob;
	uint32_t blob_len;
};

/* Spelled out, since files that were written by earlier releases must still load. */
static const char body[] = "NUMS\x10\0\0\0\1\2\3\4\5\6\7\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f\1"
			   "BLOB\7\0\0\0\3\0\0\0xyz";
#define BODY_LEN (sizeof(body) - 1)

static struct sample loaded;

static int visit_sample(struct state_file *file, bool loading, struct sample *sample)
{
	struct visitor v = state_file_visitor(file, loading, &last_error);

	visit_begin(&v, "NUMS");
	visit_u8(&v, &sample->u8);
	visit_u16(&v, &sample->u16);
	visit_u32(&v, &sample->u32);
	visit_u64(&v, &sample->u64);
	visit_bool(&v, &sample->flag);
	visit_end(&v);
	visit_begin(&v, "BLOB");
	visit_blob(&v, &sample->blob, &sample->blob_len);
	visit_end(&v);
	return visit_finish(&v);
}

static void save(uint32_t version, uint32_t machine)
{
	struct sample sample = { .u8 = 1,
				 .u16 = 0x0302,
				 .u32 = 0x07060504,
				 .u64 = 0x0f0e0d0c0b0a0908,
				 .flag = true,
				 .blob = "xyz",
				 .blob_len = 3 };
	scoped_state_file file = { .version = version, .machine = machine };
	scoped_fd fd = open("state", O_WRONLY | O_CREAT | O_TRUNC, 0600);

	assert_ok(visit_sample(&file, false, &sample));
	assert_ok(state_file_write(&file, fd, &last_error));
}

static int read_back(struct state_file *file)
{
	scoped_fd fd = open("state", O_RDONLY);

	ck_assert_int_ge(fd, 0);
	state_file_free(file);
	return state_file_read(file, fd, lseek(fd, 0, SEEK_END), EM_X86_64, &last_error);
}

static void expect_refusal(enum err_code kind, const char *words)
{
	scoped_state_file file = { 0 };

	assert_fails(read_back(&file), words);
	ck_assert_int_eq(last_error.code, kind);
}

/* The copy has no slack, so that ASan sees a read past its end. */
static int load_body(const void *bytes, size_t len)
{
	scoped_state_file file = {
		.body = { .bytes = memcpy(xzalloc(len), bytes, len), .len = len, .capacity = len }
	};

	return visit_sample(&file, true, &loaded);
}

START_TEST(state_survives_a_round_trip)
{
	scoped_state_file file = { 0 };

	save(STATE_VERSION, EM_X86_64);
	assert_ok(read_back(&file));
	ck_assert_uint_eq(file.body.len, BODY_LEN);
	ck_assert_mem_eq(file.body.bytes, body, BODY_LEN);
	assert_ok(visit_sample(&file, true, &loaded));
	ck_assert(loaded.u8 == 1 && loaded.u16 == 0x0302 && loaded.u32 == 0x07060504);
	ck_assert(loaded.u64 == 0x0f0e0d0c0b0a0908 && loaded.flag && loaded.blob_len == 3);
	ck_assert_mem_eq(loaded.blob, "xyz", 3);
}

START_TEST(file_cut_at_any_length_is_refused)
{
	save(STATE_VERSION, EM_X86_64);
	for (off_t len = 32 + BODY_LEN; len-- > 0;) {
		ck_assert_int_eq(truncate("state", len), 0);
		expect_refusal(ERR_CORRUPT, "truncated");
	}
}

START_TEST(file_with_any_bit_altered_is_refused)
{
	save(STATE_VERSION, EM_X86_64);
	scoped_buffer good = file_get("state");

	for (size_t at = 0; at < good.len; at++) {
		const bool in_length = at >= 16 && at < 24;

		for (int bit = 0; bit < 8; bit++) {
			file_patch("state", at, &(uint8_t){ good.bytes[at] ^ BIT(bit) }, 1);
			expect_refusal(ERR_CORRUPT, at < 8    ? "not a Wick state file" :
						    in_length ? "take a new snapshot" :
								"checksum");
		}
		file_patch("state", at, &good.bytes[at], 1);
	}
}

START_TEST(sound_file_for_another_release_or_host_is_incompatible)
{
	save(STATE_VERSION + 1, EM_X86_64);
	expect_refusal(ERR_INCOMPATIBLE, "upgrade Wick");
	save(0, EM_X86_64);
	expect_refusal(ERR_INCOMPATIBLE, "format version 0");
	save(STATE_VERSION, EM_AARCH64);
	expect_refusal(ERR_INCOMPATIBLE, "taken on aarch64, and this host is x86-64");
}

START_TEST(huge_file_is_refused)
{
	save(STATE_VERSION, EM_X86_64);
	file_patch("state", 16, &(uint64_t){ STATE_FILE_MAX + 1 }, 8);
	ck_assert_int_eq(truncate("state", 2 * STATE_FILE_MAX), 0);
	expect_refusal(ERR_CORRUPT, "larger than 64 MiB");
}

START_TEST(visitor_refuses_a_body_of_another_length)
{
	for (size_t len = 0; len < BODY_LEN; len++)
		assert_fails(load_body(body, len), "is damaged");
	assert_fails(load_body(body, BODY_LEN + 1), "goes on past its end");
}

START_TEST(visitor_keeps_the_first_error)
{
	static const struct {
		size_t at;
		char value;
		const char *error;
	} cases[] = {
		{ 0, 'X', "NUMS is damaged: it is missing" },
		{ 4, 15, "NUMS is damaged: it ends early" },
		{ 4, 17, "NUMS is damaged: it is too long" },
		{ 7, -1, "NUMS is damaged: it runs past the end" },
		{ 23, 2, "NUMS is damaged: a flag has the value 2" },
		{ 32, 4, "BLOB is damaged: it ends early" },
		{ 35, -1, "BLOB is damaged: it ends early" },
	};
	char altered[BODY_LEN];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		memcpy(altered, body, sizeof(altered));
		altered[cases[i].at] = cases[i].value;
		assert_fails(load_body(altered, BODY_LEN), cases[i].error);
		ck_assert_ptr_null(loaded.blob);
	}
}

void state_file_tests(TCase *tests)
{
	tcase_add_test(tests, state_survives_a_round_trip);
	tcase_add_test(tests, file_cut_at_any_length_is_refused);
	tcase_add_test(tests, file_with_any_bit_altered_is_refused);
	tcase_add_test(tests, sound_file_for_another_release_or_host_is_incompatible);
	tcase_add_test(tests, huge_file_is_refused);
	tcase_add_test(tests, visitor_refuses_a_body_of_another_length);
	tcase_add_test(tests, visitor_keeps_the_first_error);
}
