#include "cli/mcp/tools.h"

#include <inttypes.h>

#include "base/base64.h"
#include "base/fd.h"
#include "base/fields.h"
#include "base/text.h"
#include "cli/mcp/excerpt.h"
#include "cli/mcp/server.h"
#include "sandbox/exec/result.h"
#include "sandbox/interpreter.h"
#include "sandbox/network/denials.h"
#include "service/core/shell.h"

#define DEFAULT_TIMEOUT_S 120
#define FILE_TIMEOUT_NS (600 * NS_PER_S)
#define TEXT_PAGE (256 * KiB)
#define IMAGE_MAX (8 * MiB)
#define IMAGES_MAX 16
#define AUDITED ((char *[]){ NULL })

struct job {
	struct desk *desk;
	const struct record *record;
	json_t *defaults, *argv;
	json_t *content;
	struct excerpt text;
	bool has_failed; /* although Wick has not */
};

static void say(struct job *job, const char *format, ...) printf_like(2, 3);
static void say(struct job *job, const char *format, ...)
{
	const struct buffer *kept = &job->text.kept;
	va_list args;

	va_start(args, format);
	scoped_heap char *line = xvasprintf(format, args);
	va_end(args);
	excerpt_add(&job->text, "\n", kept->len && kept->bytes[kept->len - 1] != '\n');
	excerpt_add(&job->text, line, strlen(line));
}

static void show_image(struct job *job, const char *type, const char *base64)
{
	if (json_array_size(job->content) == IMAGES_MAX || strlen(base64) > 2 * IMAGE_MAX)
		say(job, "[an image is left out, as there are too many or it is too large]");
	else
		json_array_append_new(job->content, json_pack("{ss ss ss}", "type", "image",
							      "mimeType", type, "data", base64));
}

static struct talk timed_talk(const struct job *job)
{
	return mcp_talk(monotonic_ns() +
			NS_PER_S * (number_at(job->argv, "timeout") ?: DEFAULT_TIMEOUT_S));
}

static int explain_end(struct err *e)
{
	return e->errnum == ETIMEDOUT ?
		       fail(e, "it ran out of time and was stopped; raise 'timeout'") :
		       -1;
}

static int run_command(struct job *job, struct err *e)
{
	const struct command_spec given = { .argv = SHELL_ARGUMENTS(
						    text_at(job->argv, "command")) };
	scoped_talk talk = timed_talk(job);
	scoped_command command = { 0 };

	if (command_make(&command, &given, "", job->defaults, e) < 0 ||
	    talk_open(&talk, job->record, &command.spec, AUDITED, e) < 0)
		return -1;
	talk.link->input.ended = true;
	while (!talk.is_over) {
		scoped_buffer output = { 0 };

		if (talk_wait(&talk, 0, e) < 0 && !mcp_goes_on(&talk, e))
			return explain_end(e);
		exec_read(talk.exec, AGENT_STDOUT, &output, SIZE_MAX);
		exec_read(talk.exec, AGENT_STDERR, &output, SIZE_MAX);
		excerpt_add(&job->text, output.bytes, output.len);
	}

	const struct exec_result *result = exec_outcome(talk.exec);
	job->has_failed = exec_result_status(result) != 0;
	if (job->has_failed || !job->text.kept.len)
		say(job, "[exit status %d%s%s]", exec_result_status(result),
		    result->limit ? "; out of " : "",
		    result->limit ? exec_result_reason(result) : "");
	return 0;
}

static void show_event(struct job *job, json_t *event)
{
	const char *type = text_at(event, "type");
	json_t *text = json_object_get(event, "text");

	if (strcmp(type, "error") == 0) {
		job->has_failed = true;
		if (*text_at(event, "traceback"))
			say(job, "%s", text_at(event, "traceback"));
		else
			say(job, "%s: %s", text_at(event, "name"), text_at(event, "value"));
	} else if (text_or_null_at(event, "png")) {
		show_image(job, "image/png", text_at(event, "png"));
	} else if (text_or_null_at(event, "jpeg")) {
		show_image(job, "image/jpeg", text_at(event, "jpeg"));
	} else if (strcmp(type, "result") == 0) {
		say(job, "%s\n", text_at(event, "text"));
	} else {
		excerpt_add(&job->text, json_string_value(text), json_string_length(text));
	}
}

static json_t *default_env(json_t *defaults)
{
	json_t *env = json_object(), *item;
	size_t i;

	json_array_foreach(json_object_get(defaults, "env"), i, item) {
		const char *text = json_string_value(item) ?: "", *value = strchr(text, '=');

		if (value)
			json_object_setn_new(env, text, value - text, json_string(value + 1));
	}
	return env;
}

static int run_code(struct job *job, struct err *e)
{
	json_auto_t *head = json_pack("{ss ss}", "do", "execute", "language",
				      text_at(job->argv, "language"));
	json_auto_t *code = json_pack("{sO s{} so ss ss}", "code",
				      json_object_get(job->argv, "code"), "variables", "defaults",
				      default_env(job->defaults), "sandbox", job->record->id, "cwd",
				      text_at(job->defaults, "workdir"));
	scoped_talk talk = { .cancel = { -1 }, .deadline = timed_talk(job).deadline };
	scoped_interpreter interpreter = { .talk = &talk };
	json_auto_t *answer = interpreter_ask(&interpreter, job->record, head, code, AUDITED, e);

	if (number_at(answer, "status") != 200)
		return answer ? fail(e, "%s", text_at(answer, "body")) : explain_end(e);
	talk.cancel = mcp_talk(0).cancel;
	while (!interpreter.has_ended) {
		json_auto_t *event = NULL;

		if (interpreter_next(&interpreter, &event, 0, e) < 0 && !mcp_goes_on(&talk, e))
			return explain_end(e);
		show_event(job, event);
	}
	return 0;
}

static int start_builtin(struct job *job, struct talk *talk, char *name, char *second, char *third,
			 struct err *e)
{
	const char *given = text_at(job->argv, "path");
	scoped_heap char *path = *given && strchr("/~", *given) ?
					 xstrdup(given) :
					 xasprintf("%s/%s", text_at(job->defaults, "workdir"),
						   given);
	const struct command_spec builtin = { .argv = (char *[]){ name, path, second, third, NULL },
					      .user = text_or_null_at(job->defaults, "user"),
					      .is_builtin = true };

	*talk = (struct talk){ .cancel = { -1 }, .deadline = monotonic_ns() + FILE_TIMEOUT_NS };
	return talk_open(talk, job->record, &builtin, AUDITED, e);
}

static const char *image_type(const uint8_t *bytes, size_t len)
{
	return len < 4				     ? NULL :
	       memcmp(bytes, "\x89PNG", 4) == 0	     ? "image/png" :
	       memcmp(bytes, "\xff\xd8\xff", 3) == 0 ? "image/jpeg" :
						       NULL;
}

static int read_file(struct job *job, struct err *e)
{
	const json_int_t offset = number_at(job->argv, "offset");
	scoped_heap char *from = xasprintf("%lld", offset),
			 *most = xasprintf("%" PRIu64, IMAGE_MAX);
	scoped_buffer content = { 0 };
	scoped_talk talk = TALK_INIT;
	struct agent_extent extent;

	if (start_builtin(job, &talk, BUILTIN_READ, from, most, e) < 0 ||
	    talk_finish(&talk, &content, sizeof(extent) + IMAGE_MAX, e) < 0)
		return -1;

	struct message rest = { .bytes = content.bytes, .len = content.len };
	if (!message_take(&rest, &extent, sizeof(extent)))
		return fail(e, "the sandbox's agent broke the protocol");
	if (image_type(rest.bytes, rest.len) && extent.size == rest.len) {
		scoped_heap char *base64 = base64_encode(rest.bytes, rest.len);

		show_image(job, image_type(rest.bytes, rest.len), base64);
		return 0;
	}

	size_t len = min_u64(rest.len, TEXT_PAGE);
	while (len < rest.len && len + 3 > TEXT_PAGE && (rest.bytes[len] & 0xc0) == 0x80)
		len--;
	if (!text_is_utf8(rest.bytes, len))
		return fail(e, "the file is not UTF-8 text, or an image of up to 8 MiB; convert it "
			       "with a command");
	json_array_append_new(job->content,
			      json_pack("{ss ss%}", "type", "text", "text", rest.bytes, len));
	if (len < rest.len)
		say(job, "[the file goes on at offset %lld]", offset + (json_int_t)len);
	return 0;
}

static int write_file(struct job *job, struct err *e)
{
	json_t *content = json_object_get(job->argv, "content");
	scoped_buffer bytes = { 0 }, entry = { 0 };
	scoped_talk talk = TALK_INIT;

	if (!flag_at(job->argv, "base64", false))
		buffer_append(&bytes, json_string_value(content), json_string_length(content));
	else if (!base64_decode(json_string_value(content), &bytes))
		return fail(e, "'content' is not Base64; encode it, or leave 'base64' out");
	if (start_builtin(job, &talk, BUILTIN_WRITE, "", NULL, e) < 0 ||
	    talk_send(&talk, bytes.bytes, bytes.len, e) < 0 ||
	    talk_finish(&talk, &entry, AGENT_REPLY_MAX, e) < 0)
		return -1;
	say(job, "Wrote %zu bytes.", bytes.len);
	return 0;
}

static const char *snapshot_name(const struct job *job)
{
	return text_or_null_at(job->argv, "name") ?: "default";
}

static int snapshot(struct job *job, struct err *e)
{
	if (desk_snapshot(job->desk, snapshot_name(job), e) < 0)
		return -1;
	say(job, "Saved as '%s'.", snapshot_name(job));
	return 0;
}

static int roll_back(struct job *job, struct err *e)
{
	if (desk_roll_back(job->desk, snapshot_name(job), e) < 0)
		return -1;
	say(job, "Rolled back to '%s'.", snapshot_name(job));
	return 0;
}

#define TIMEOUT { "timeout", FIELD_U32, SANDBOX_SECONDS_MAX, .about = "In seconds; 120 by default" }
#define PATH                                        \
	{ "path", FIELD_STRING, PATH_MAX - 1, true, \
	  .about = "Absolute, or from the working folder" }
#define NAME { "name", FIELD_STRING, 255, .about = "'default' by default" }

static const struct tool {
	const char *name;
	int (*run)(struct job *job, struct err *e);
	const char *about;
	const struct field *parameters;
} tools[] = {
	{ "run_command", run_command,
	  "Run a shell command in the sandbox, and get its output. Each has a new shell. To leave "
	  "a server running, end the command with '&'. To read what it prints later, send that to "
	  "a file.",
	  FIELDS({ "command", FIELD_STRING, 100 * KiB, true,
		   .about = "For Bash, if the sandbox has it" },
		 TIMEOUT) },
	{ "run_code", run_code,
	  "Run code as in a notebook: variables last between calls, and the last expression's "
	  "value and matplotlib's charts come back. pandas and numpy are there.",
	  FIELDS({ "code", FIELD_STRING, 8 * MiB, true, .about = "One cell" },
		 { "language", FIELD_STRING, 64, .about = "python, the default, or bash" },
		 TIMEOUT) },
	{ "read_file", read_file, "Read a text file, or see a PNG or JPEG image, from the sandbox.",
	  FIELDS(PATH, { "offset", FIELD_U64, .about = "In bytes, for a long file" }) },
	{ "write_file", write_file,
	  "Create or replace a file in the sandbox, with any missing folders.",
	  FIELDS(PATH, { "content", FIELD_STRING, 48 * MiB, true, .about = "All of the file" },
		 { "base64", FIELD_BOOL, .about = "Whether the content is so encoded" }) },
	{ "snapshot", snapshot,
	  "Save the sandbox's files, processes and variables, to roll back to.", FIELDS(NAME) },
	{ "rollback", roll_back,
	  "Put the sandbox back as it was at a snapshot. All that came later is undone.",
	  FIELDS(NAME) },
};

static bool is_offered(const struct tool *tool, const struct desk *desk)
{
	return tool->run != run_code || desk_has_interpreter(desk);
}

json_t *tools_list(const struct desk *desk)
{
	json_t *list = json_array();

	for (const struct tool *tool = tools; tool < tools + ARRAY_SIZE(tools); tool++) {
		if (is_offered(tool, desk))
			json_array_append_new(
				list, json_pack("{ss ss so s{sb}}", "name", tool->name,
						"description", tool->about, "inputSchema",
						fields_json_schema(tool->parameters), "annotations",
						"readOnlyHint", tool->run == read_file));
	}
	return list;
}

/* A tool may mend what keeps a sync from working, so it runs anyway. */
static void sync_workspace(struct desk *desk, struct buffer *remarks)
{
	struct err e;

	if (desk_sync(desk, remarks, &e) < 0)
		buffer_printf(remarks, "%s\n", e.text);
}

/* What the proxy has denied is told too, so that the model can tell its user. */
static int carry_out(const struct tool *tool, struct job *job, struct buffer *remarks,
		     struct err *e)
{
	if (fields_check_table(job->argv, tool->parameters, e) < 0 ||
	    desk_prepare(job->desk, remarks, e) < 0)
		return -1;
	sync_workspace(job->desk, remarks);

	json_auto_t *defaults = job->defaults =
		json_incref(json_object_get(job->record->json, "settings"));
	const uint64_t mark = denials_cursor(job->record);
	const int result = tool->run(job, e);
	scoped_fd notices = file_in_memory("", 0);

	if (tool->run == run_command || tool->run == run_code) {
		denials_print(job->record, mark, notices);
		(void)!file_read_whole(notices, MiB, remarks);
	}
	if (tool->run != read_file)
		sync_workspace(job->desk, remarks);
	return result;
}

json_t *tools_call(struct desk *desk, const char *name, json_t *argv)
{
	const struct tool *tool = tools;

	while (strcmp(tool->name, name) != 0 || !is_offered(tool, desk)) {
		if (++tool == tools + ARRAY_SIZE(tools))
			return NULL;
	}

	struct job job = {
		.desk = desk, .record = &desk->sandbox.record, .argv = argv, .content = json_array()
	};
	scoped_buffer remarks = { 0 };
	struct err e;
	const bool has_failed = carry_out(tool, &job, &remarks, &e) < 0;

	if (has_failed)
		say(&job, "%s", e.text);
	if (remarks.len)
		say(&job, "%.*s", (int)remarks.len, (char *)remarks.bytes);

	json_auto_t *text = excerpt_end(&job.text);
	if (json_string_length(text) || !json_array_size(job.content))
		json_array_append_new(job.content,
				      json_pack("{ss sO}", "type", "text", "text", text));
	return json_pack("{so sb}", "content", job.content, "isError",
			 has_failed || job.has_failed);
}
