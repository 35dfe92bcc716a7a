/* Uploads to a guest and downloads from it, which pass through a piece at a time. */
#include <ctype.h>
#include <zlib.h>

#include "service/e2b/guest_command.h"

#define METADATA_HEADER "X-Metadata-"
#define PARTS_MAX 10000
#define PIECE (64 * KiB)
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

struct upload {
	struct request *req;
	struct err *e;
	struct buffer metadata;
	json_t *written;
	uint64_t cost; /* of that, in memory */
	char *path;    /* of the file that is being written */
	uint64_t len;

	struct MHD_PostProcessor *parts;
	bool part_has_failed;
	bool is_compressed, stream_has_ended;
	z_stream inflater;
};

static void upload_free(void *state)
{
	struct upload *upload = state;

	upload->part_has_failed = true;
	if (upload->parts)
		MHD_destroy_post_processor(upload->parts);
	if (upload->is_compressed)
		inflateEnd(&upload->inflater);
	buffer_free(&upload->metadata);
	json_decref(upload->written);
	free(upload->path);
}

static int end_file(struct upload *upload, struct err *e)
{
	if (!upload->path)
		return 0;

	json_auto_t *entry = guest_read_entry(upload->req, e);
	if (!entry)
		return -1;

	scoped_heap char *text = json_dumps(entry, 0);
	upload->cost += json_cost((uint8_t *)text, strlen(text));
	if (budget_take_memory(&upload->req->budget, upload->cost, e) < 0)
		return -1;
	return json_array_append_new(upload->written,
				     json_pack("{ss ss ss sO}", "name", text_at(entry, "name"),
					       "path", text_at(entry, "path"), "type", "file",
					       "metadata", json_object_get(entry, "metadata")));
}

static int begin_file(struct upload *upload, const char *path, struct err *e)
{
	if (end_file(upload, e) < 0)
		return -1;
	if (!path || !*path)
		return fail_as(e, ERR_INVALID, "a file has no path; give 'path', or a filename");
	if (json_array_size(upload->written) == PARTS_MAX)
		return fail_as(e, ERR_TOO_LARGE, "there are over %d files; send fewer at once",
			       PARTS_MAX);
	free(upload->path);
	upload->path = xstrdup(path);
	upload->len = 0;
	return guest_start_on_file(upload->req, BUILTIN_WRITE, path, (char *)upload->metadata.bytes,
				   NULL, true, e);
}

static int add_to_file(struct upload *upload, const void *bytes, size_t len, struct err *e)
{
	upload->len += len;
	return guest_send(upload->req, bytes, len, e);
}

/* Forms escape only a quotation mark and line breaks. */
static char *unescape_name(const char *name)
{
	char *plain = xstrdup(name), *to = plain;

	for (; *name; name++) {
		const bool is_escape = has_prefix(name, "%22") ||
				       strncasecmp(name, "%0A", 3) == 0 ||
				       strncasecmp(name, "%0D", 3) == 0;

		*to++ = (char)(is_escape ? strtol((char[]){ name[1], name[2], 0 }, NULL, 16) :
					   *name);
		name += is_escape ? 2 : 0;
	}
	*to = '\0';
	return plain;
}

static enum MHD_Result on_part(void *context, enum MHD_ValueKind kind, const char *key,
			       const char *filename, const char *type, const char *encoding,
			       const char *bytes, uint64_t offset, size_t len)
{
	struct upload *upload = context;

	if (upload->part_has_failed || !key || strcmp(key, "file") != 0)
		return upload->part_has_failed ? MHD_NO : MHD_YES;

	scoped_heap char *named = unescape_name(filename ?: "");
	const char *path = request_query(upload->req, "path") ?: named;
	/* A part may begin with a piece of no length. */
	const bool is_new = !upload->path ||
			    (!offset && (upload->len || strcmp(path, upload->path) != 0));
	upload->part_has_failed = (is_new && begin_file(upload, path, upload->e) < 0) ||
				  add_to_file(upload, bytes, len, upload->e) < 0;
	return upload->part_has_failed ? MHD_NO : MHD_YES;
}

static enum MHD_Result add_metadata(void *metadata, enum MHD_ValueKind kind, const char *name,
				    const char *value)
{
	if (strncasecmp(name, METADATA_HEADER, strlen(METADATA_HEADER)) != 0)
		return MHD_YES;
	for (name += strlen(METADATA_HEADER); *name; name++)
		buffer_append_u8(metadata, tolower((unsigned char)*name));
	buffer_printf(metadata, ":%s\n", value ?: "");
	return MHD_YES;
}

static int begin_upload(struct request *req, struct err *e)
{
	const char *encoding = request_header(req, "Content-Encoding") ?: "identity";
	const char *type = request_header(req, "Content-Type") ?: "";
	struct upload *upload = req->state = xzalloc(sizeof(*upload));

	req->free_state = upload_free;
	*upload = (struct upload){ .req = req, .e = e, .written = json_array() };
	MHD_get_connection_values(req->connection, MHD_HEADER_KIND, add_metadata,
				  &upload->metadata);
	if (upload->metadata.len > AGENT_METADATA_MAX)
		return fail_as(e, ERR_INVALID, "the metadata is over %d bytes; give less",
			       AGENT_METADATA_MAX);
	buffer_append_u8(&upload->metadata, '\0');
	upload->is_compressed = strcasecmp(encoding, "gzip") == 0 &&
				inflateInit2(&upload->inflater, GZIP_WINDOW_BITS) == Z_OK;
	if (!upload->is_compressed && strcasecmp(encoding, "identity") != 0)
		return fail_as(e, ERR_INVALID,
			       "Wick does not support the encoding '%.50s'; use gzip or none",
			       encoding);
	if (strncasecmp(type, "multipart/form-data", strlen("multipart/form-data")) != 0)
		return begin_file(upload, request_query(req, "path"), e);
	upload->parts = MHD_create_post_processor(req->connection, PIECE, on_part, upload);
	if (upload->parts)
		return 0;
	return fail_as(e, ERR_INVALID,
		       "the multipart body has no boundary; name it in Content-Type");
}

static int fail_parts(const struct upload *upload, struct err *e)
{
	if (upload->part_has_failed)
		return -1;
	return fail_as(e, ERR_INVALID, "the multipart body is malformed or cut short");
}

static int receive_plain(struct upload *upload, const void *bytes, size_t len, struct err *e)
{
	if (!upload->parts)
		return add_to_file(upload, bytes, len, e);
	return MHD_post_process(upload->parts, bytes, len) == MHD_YES ? 0 : fail_parts(upload, e);
}

static int receive(struct request *req, const void *bytes, size_t len, struct err *e)
{
	struct upload *upload = req->state;
	z_stream *inflater = &upload->inflater;
	uint8_t piece[PIECE];

	if (!upload->is_compressed)
		return receive_plain(upload, bytes, len, e);
	inflater->next_in = (Bytef *)bytes;
	inflater->avail_in = len;
	do {
		if (upload->stream_has_ended) /* and another follows */
			inflateReset(inflater);
		inflater->next_out = piece;
		inflater->avail_out = sizeof(piece);

		const int result = inflate(inflater, Z_NO_FLUSH);
		if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
			return fail_as(e, ERR_INVALID,
				       "the body is not gzip; drop its Content-Encoding");
		upload->stream_has_ended = result == Z_STREAM_END;
		if (receive_plain(upload, piece, sizeof(piece) - inflater->avail_out, e) < 0)
			return -1;
	} while (inflater->avail_in || (!inflater->avail_out && !upload->stream_has_ended));
	return 0;
}

static int end_upload(struct request *req, struct err *e)
{
	struct upload *upload = req->state;
	struct MHD_PostProcessor *parts = upload->parts;

	upload->parts = NULL;
	if (parts && MHD_destroy_post_processor(parts) != MHD_YES)
		return fail_parts(upload, e);
	if (upload->is_compressed && !upload->stream_has_ended)
		return fail_as(e, ERR_INVALID, "the gzip body was cut short; send it again");
	if (!upload->path)
		return fail_as(e, ERR_INVALID, "the body has no part named 'file'; add one");
	if (end_file(upload, e) < 0)
		return -1;
	return reply_json(req, 200, json_incref(upload->written));
}

static int send_piece(struct request *req, struct err *e)
{
	const ssize_t got = exec_receive(req->guest->session, &req->reply, PIECE, 0, e);

	return got < 0 ? guest_fail(req, e) : got > 0;
}

/* Parses a single range of bytes. Any other is ignored, as HTTP allows. */
static bool parse_range(const char *text, int64_t *offset, uint64_t *max_len)
{
	uint64_t first = 0, last = INT64_MAX;

	if (!text || !has_prefix(text, "bytes="))
		return false;
	text += strlen("bytes=");

	const char *dash = strchr(text, '-');
	if (!dash || (dash > text && !parse_u64(text, dash - text, INT64_MAX, &first)) ||
	    ((dash[1] || dash == text) &&
	     !parse_u64(dash + 1, strlen(dash + 1), INT64_MAX, &last)) ||
	    last < first)
		return false;
	*offset = dash > text ? (int64_t)first : -(int64_t)last;
	*max_len = dash > text ? last - first + 1 : last;
	return true;
}

static int download(struct request *req, struct err *e)
{
	int64_t offset = 0;
	uint64_t max_len = UINT64_MAX;
	const bool has_range = parse_range(request_header(req, "Range"), &offset, &max_len);
	scoped_heap char *from = xasprintf("%" PRId64, offset),
			 *len = xasprintf("%" PRIu64, max_len);
	struct agent_extent extent;

	if (guest_start_on_file(req, BUILTIN_READ, request_query(req, "path") ?: "", from, len,
				true, e) < 0)
		return -1;
	while (req->reply.len < sizeof(extent)) {
		const int result = send_piece(req, e);

		if (result <= 0)
			return result ?: fail(e, "the sandbox's agent broke the protocol");
	}
	memcpy(&extent, req->reply.bytes, sizeof(extent));
	buffer_consume(&req->reply, sizeof(extent));

	const bool is_sized = extent.size != AGENT_UNKNOWN_SIZE, is_partial = has_range && is_sized;
	if (is_partial && !extent.len)
		return fail_as(e, ERR_OUT_OF_RANGE,
			       "the range begins past the file's %" PRIu64 " bytes", extent.size);
	if (is_partial)
		reply_header(req, "Content-Range", "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64,
			     extent.offset, extent.offset + extent.len - 1, extent.size);
	req->length = is_sized ? extent.len : UNKNOWN_LENGTH;
	/* A browser must not run a guest's file as a page of ours. */
	reply_header(req, "X-Content-Type-Options", "nosniff");
	return reply_stream(req, is_partial ? 206 : 200, "application/octet-stream", send_piece);
}

static int health(struct request *req, struct err *e)
{
	return reply_json(req, 204, NULL);
}

static int env(struct request *req, struct err *e)
{
	return reply_json(req, 200, json_incref(json_object_get(req->guest->secrets, "env")));
}

const struct route *const file_transfer_routes =
	ROUTES({ "GET", "/files", download, .is_public = true },
	       { "POST", "/files", end_upload, .is_public = true, .begin = begin_upload,
		 .receive = receive },
	       { "GET", "/health", health }, { "GET", "/envs", env });
