#include "service/core/build_scripts.h"

#include "service/core/shell.h"

#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define EXPANDED_MAX MiB

const char script_add_user[] =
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

const char script_make_dir[] = "[ -d \"$1\" ] || { mkdir -p \"$1\" && chown \"${2:-0}\" \"$1\"; }";

const char script_copy[] =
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

char *script_in_login_shell(const char *script)
{
	struct buffer text = { 0 };

	for (char *const *word = SHELL_ARGUMENTS(script); *word; word++) {
		buffer_printf(&text, "%s'", text.len ? " " : "exec ");
		for (const char *at = *word; *at; at++)
			buffer_append(&text, *at == '\'' ? "'\\''" : at, *at == '\'' ? 4 : 1);
		buffer_append_u8(&text, '\'');
	}
	buffer_append_u8(&text, '\0');
	return (char *)text.bytes;
}

static const char *value_of(char *const *env, const char *name, size_t len)
{
	for (; *env; env++) {
		if (strncmp(*env, name, len) == 0 && (*env)[len] == '=')
			return *env + len + 1;
	}
	return "";
}

char *env_expand(const char *text, json_t *defaults)
{
	scoped_command command = { 0 };
	struct buffer plain = { 0 };
	struct err ignored;

	(void)!command_make(&command, &(struct command_spec){ .argv = (char *[]){ "", NULL } }, "",
			    defaults, &ignored);
	while (*text && plain.len < EXPANDED_MAX) {
		const bool has_braces = strncmp(text, "${", 2) == 0;
		const char *name = text + 1 + has_braces;
		const size_t len = *text == '$' ? strspn(name, NAME_LETTERS) : 0;

		if (!len || (has_braces && name[len] != '}')) {
			text += strncmp(text, "\\$", 2) == 0;
			buffer_append_u8(&plain, *text++);
			continue;
		}
		buffer_printf(&plain, "%s", value_of(command.env, name, len));
		text = name + len + has_braces;
	}
	buffer_append_u8(&plain, '\0');
	return (char *)plain.bytes;
}
