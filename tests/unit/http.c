#include "base/net/http.h"
#include "tests/unit/suites.h"

#define BODY_MAX 100
#define GET "GET / HTTP/1.1\r\n"

static struct http_head head;

/* The copy has no NUL and no slack, so that ASan sees a read past its end. */
static int parse(const void *bytes, size_t len)
{
	scoped_heap char *copy = memcpy(xzalloc(len), bytes, len);

	return http_parse_head(copy, len, BODY_MAX, &head, &last_error);
}

static const struct {
	const char *text;
	enum http_method method;
	const char *path;
	size_t body_len;
	bool expects_continue;
} good[] = {
	{ GET "\r\n", HTTP_GET, "/" },
	{ "GET http://host HTTP/1.1\r\n\r\n", HTTP_GET, "/" },
	{ "\r\nDELETE http://localhost/a/b HTTP/1.0\r\nX:\r\n\r\n", HTTP_DELETE, "/a/b" },
	{ "PUT /a HTTP/1.1\r\ncontent-LENGTH:\t100 \r\nExpect: 100-Continue\r\n\r\n", HTTP_PUT,
	  "/a", 100, true },
	{ "PATCH /a HTTP/1.1\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\n", HTTP_PATCH, "/a",
	  2 },
	{ GET "Transfer-Encoding: identity\r\n\r\n", HTTP_GET, "/" },
};

START_TEST(head_is_complete_at_its_last_byte)
{
	const size_t len = strlen(good[_i].text);
	scoped_heap char *text = xasprintf("%s\1body\n", good[_i].text);

	for (size_t cut = 0; cut < len; cut++)
		ck_assert_int_eq(parse(text, cut), 0);
	for (size_t cut = len; cut <= strlen(text); cut++) {
		ck_assert_int_eq(parse(text, cut), 1);
		ck_assert_uint_eq(head.len, len);
		ck_assert_int_eq(head.method, good[_i].method);
		ck_assert_str_eq(head.path, good[_i].path);
		ck_assert_uint_eq(head.body_len, good[_i].body_len);
		ck_assert_int_eq(head.expects_continue, good[_i].expects_continue);
	}
}

START_TEST(bad_line_is_refused_once_it_ends)
{
	static const char *const cases[][2] = {
		{ "\n", "bare LF" },
		{ "GET / HTTP/1.1\n", "bare LF" },
		{ "GET /\r\n", "malformed" },
		{ "GET / HTTP/2\r\n", "version 'HTTP/2'" },
		{ "get / HTTP/1.1\r\n", "method 'get'" },
		{ "GET a HTTP/1.1\r\n", "no path" },
		{ "GET host HTTP/1.1\r\n", "no path" },
		{ "GET /\r HTTP/1.1\r\n", "control character" },
		{ GET "Name\r\n", "header is malformed" },
		{ GET ": value\r\n", "header is malformed" },
		{ GET "Content-Length: 101\r\n", "send 0 to 100 bytes" },
		{ GET "Content-Length: -1\r\n", "'-1' is invalid" },
		{ GET "Content-Length:\r\n", "'' is invalid" },
		{ GET "Content-Length: 18446744073709551617\r\n", "is invalid" },
		{ GET "Content-Length: 0\r\nContent-Length: 1\r\n", "differ" },
		{ GET "Transfer-Encoding: chunked\r\n", "not supported" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		for (size_t cut = 0; cut < strlen(cases[i][0]); cut++)
			ck_assert_int_eq(parse(cases[i][0], cut), 0);
		assert_fails(parse(cases[i][0], strlen(cases[i][0])), cases[i][1]);
	}
}

START_TEST(line_limit_is_exact)
{
	const int fill = HTTP_LINE_MAX - strlen(GET);
	scoped_heap char *fits = xasprintf("GET /%0*d HTTP/1.1\r\n\r\n", fill, 0);
	scoped_heap char *over = xasprintf("GET /%0*d HTTP/1.1\r\n\r\n", fill + 1, 0);

	ck_assert_int_eq(parse(fits, strlen(fits)), 1);
	ck_assert_uint_eq(strlen(head.path), fill + 1);
	ck_assert_int_eq(parse(over, HTTP_LINE_MAX - 1), 0);
	assert_fails(parse(over, HTTP_LINE_MAX), "a line is over");
	assert_fails(parse(over, strlen(over)), "a line is over");
}

START_TEST(head_limit_is_exact)
{
	scoped_buffer text = { 0 };

	buffer_printf(&text, GET);
	while (text.len < HTTP_HEAD_MAX - 100)
		buffer_printf(&text, "A: b\r\n");
	buffer_printf(&text, "A:%*s\r\n\r\n", (int)(HTTP_HEAD_MAX - text.len - 6), "");
	ck_assert_int_eq(parse(text.bytes, text.len), 1);
	ck_assert_uint_eq(head.len, HTTP_HEAD_MAX);
	text.len -= 4;
	buffer_printf(&text, "x\r\n\r\n");
	assert_fails(parse(text.bytes, text.len), "the headers are over");
}

void http_tests(TCase *tests)
{
	add_table_test(tests, head_is_complete_at_its_last_byte, good);
	tcase_add_test(tests, bad_line_is_refused_once_it_ends);
	tcase_add_test(tests, line_limit_is_exact);
	tcase_add_test(tests, head_limit_is_exact);
}
