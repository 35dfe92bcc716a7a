/* The steps of a Dockerfile. Their scripts need only sh, and for a copy tar and gzip. */
#include <string.h>

#include "base/json.h"
#include "sandbox/exec/command.h"
#include "sandbox/image/builder.h"

#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define VARIABLE_MAX (100 * KiB)
#define VARIABLE_OVERHEAD 64
#define ENV_MAX MiB

/* NAME [sudo] */
static const char add_user_script[] =
	"name=${1%%:*} id=1000 shell=/bin/sh\n"
	"case $name in *[!0-9]*) ;; *) exit ;; esac\n"
	"touch /etc/passwd /etc/group\n"
	"if [ \"$name\" != root ] && ! grep -q \"^$name:\" /etc/passwd; then\n"
	"	while grep -q \":$id:\" /etc/passwd /etc/group; do id=$((id + 1)); done\n"
	"	[ ! -x /bin/bash ] || shell=/bin/bash\n"
	"	echo \"$name:x:$id:$id::/home/$name:$shell\" >>/etc/passwd\n"
	"	echo \"$name:x:$id:\" >>/etc/group\n"
	"	[ ! -f /etc/shadow ] || echo \"$name:*:19000:0:99999:7:::\" >>/etc/shadow\n"
	"	mkdir -p \"/home/$name\" && chown $id:$id \"/home/$name\"\n"
	"fi\n"
	"[ -z \"$2\" ] || { mkdir -p /etc/sudoers.d; echo \"$name ALL=(ALL) NOPASSWD: ALL\" "
	">/etc/sudoers.d/$name; }";

/* PATH OWNER */
static const char make_dir_script[] =
	"[ -d \"$1\" ] || { mkdir -p \"$1\" && chown \"${2:-0}\" \"$1\"; }";

/* SOURCE DESTINATION OWNER MODE: reads an archive of SOURCE, and copies it as Docker would. */
static const char copy_script[] =
	"work=$(mktemp -d) && trap 'rm -rf \"$work\"' EXIT && cat >\"$work/archive\"\n"
	"mkdir \"$work/files\" && tar -xf \"$work/archive\" -C \"$work/files\"\n"
	"case ${3:-0} in *:*) owner=$3 ;; *) owner=${3:-0}:$(id -g \"${3:-0}\" 2>/dev/null || echo "
	"0) ;; esac\n"
	"chown -hR \"$owner\" \"$work/files\"\n"
	"case $2 in ''|*/|.) into=1 ;; *) into= ;; esac\n"
	"source=$work/files/$1\n"
	/* Of a pattern, all beneath its fixed part. */
	"[ -e \"$source\" ] || [ -L \"$source\" ] || source=$(dirname \"${source%%[*?[{]*}x\")\n"
	"[ -z \"$4\" ] || chmod -R \"$4\" \"$source\"\n"
	"make() { [ -d \"$1\" ] || { make \"$(dirname \"$1\")\" && mkdir \"$1\" && chown "
	"\"$owner\" \"$1\"; }; }\n"
	"if [ -d \"$source\" ] && [ ! -L \"$source\" ]; then\n"
	"	make \"${2:-.}\" && find \"$source\" -mindepth 1 -maxdepth 1 -exec cp -a {} "
	"\"${2:-.}/\" \\;\n"
	"else\n"
	"	if [ -n \"$into\" ]; then make \"${2:-.}\"; else make \"$(dirname \"$2\")\"; fi\n"
	"	cp -a \"$source\" \"${2:-.}\"\n"
	"fi";

static int run_script(struct builder *builder, const char *script, const char *first,
		      const char *second, struct err *e)
{
	const char *argv[] = { "/bin/sh", "-ec", script, "-", first, second, NULL };

	return builder_exec(builder, (char *const *)argv, "root", -1, e);
}

static int run(struct builder *builder, const struct build_step *step, struct err *e)
{
	char *const *plain = (char *[]){ "/bin/sh", "-c", (char *)step->subject, NULL };

	return builder_exec(builder, builder->options.is_login ? SHELL_ARGV(step->subject) : plain,
			    step->user, -1, e);
}

static int copy(struct builder *builder, const struct build_step *step, struct err *e)
{
	const char *owner = step->user ?: text_at(builder->settings, "user");
	const char *argv[] = { "/bin/sh",   "-ec", copy_script, "-", step->subject,
			       step->value, owner, step->mode,	NULL };

	return builder_exec(builder, (char *const *)argv, "root", step->archive, e);
}

static const char *value_of(char *const *env, const char *name, size_t len)
{
	for (; env && *env; env++) {
		if (strncmp(*env, name, len) == 0 && (*env)[len] == '=')
			return *env + len + 1;
	}
	return "";
}

/* Appends @text, with $NAME and ${NAME} filled in, and a NUL. */
static void expand(struct buffer *to, const char *text, json_t *settings)
{
	const struct command_spec any = { .argv = (char *[]){ "", NULL } };
	scoped_command command = { 0 };
	struct err ignored;

	(void)!command_resolve(&command, &any, settings, "", &ignored);
	while (*text && to->len <= VARIABLE_MAX) {
		const bool has_braces = strncmp(text, "${", 2) == 0;
		const char *name = text + 1 + has_braces;
		const size_t len = *text == '$' ? strspn(name, NAME_LETTERS) : 0;

		if (!len || (has_braces && name[len] != '}')) {
			text += strncmp(text, "\\$", 2) == 0;
			buffer_append_u8(to, *text++);
			continue;
		}
		buffer_printf(to, "%s", value_of(command.env, name, len));
		text = name + len + has_braces;
	}
	buffer_append_u8(to, '\0');
}

static int set_variable(struct builder *builder, const struct build_step *step, struct err *e)
{
	scoped_buffer text = { 0 };

	buffer_printf(&text, "%s=", step->subject);
	expand(&text, step->value, builder->settings);
	builder->env_size += text.len + VARIABLE_OVERHEAD;
	if (text.len - 1 > VARIABLE_MAX || builder->env_size > ENV_MAX)
		return fail(
			e, "the variable %.200s is over 100 KiB, or all are over 1 MiB; use a file",
			step->subject);

	const struct command_defaults defaults = { .env = (char *[]){ (char *)text.bytes, NULL } };
	return settings_add(builder->settings, &defaults, e);
}

static int set_user(struct builder *builder, const struct build_step *step, struct err *e)
{
	if (run_script(builder, add_user_script, step->subject, NULL, e) < 0)
		return -1;
	return settings_set(builder->settings, "user", step->subject, e);
}

static int set_workdir(struct builder *builder, const struct build_step *step, struct err *e)
{
	json_t *settings = builder->settings;
	scoped_heap char *path = *step->subject == '/' ?
					 xstrdup(step->subject) :
					 xasprintf("%s/%s", text_at(settings, "workdir"),
						   step->subject);

	if (run_script(builder, make_dir_script, path, text_at(settings, "user"), e) < 0)
		return -1;
	return settings_set(settings, "workdir", path, e);
}

int builder_run(struct builder *builder, const struct build_step *step, struct err *e)
{
	static typeof(builder_run) *const runners[] = {
		[STEP_RUN] = run,	[STEP_COPY] = copy,	      [STEP_ENV] = set_variable,
		[STEP_USER] = set_user, [STEP_WORKDIR] = set_workdir,
	};

	return runners[step->kind](builder, step, e);
}

int builder_add_default_user(struct builder *builder, struct err *e)
{
	const struct command_defaults defaults = { .user = "user", .dir = "/home/user" };

	json_object_del(builder->settings, "workdir"); /* the image's may not exist */
	if (run_script(builder, add_user_script, defaults.user, "sudo", e) < 0)
		return wrap(e, "add the account 'user'");
	return settings_add(builder->settings, &defaults, e);
}
