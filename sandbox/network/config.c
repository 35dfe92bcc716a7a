#include "sandbox/network/config.h"

#include <ctype.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/json.h"
#include "proto/egress.h"
#include "proto/network_rule.h"

#define BLANKS " \t\r\n"
#define HTTPS_PORT 443

static const struct {
	const char *name, *hosts[7];
} presets[] = {
	{ "npm", { "registry.npmjs.org:443", "registry.yarnpkg.com:443" } },
	{ "pypi", { "pypi.org:443", "files.pythonhosted.org:443" } },
	{ "apt",
	  { "deb.debian.org:80,443", "security.debian.org:80,443", "archive.ubuntu.com:80,443",
	    "*.archive.ubuntu.com:80,443", "security.ubuntu.com:80,443",
	    "ports.ubuntu.com:80,443" } },
};

/* Names the @text that has failed, after @flag. */
static int wrap_invalid(const char *flag, const char *text, struct err *e)
{
	e->code = ERR_INVALID;
	return wrap(e, "%s'%.200s'", flag, text);
}

static int add_rule(json_t *rules, const char *host, const char *options, struct err *e)
{
	scoped_heap char *text = xasprintf("%s%s", host, options);
	scoped(rule_free) struct rule rule = { 0 };

	if (rule_parse(&rule, text, e) < 0)
		return -1;
	if (json_array_size(rules) == RULES_MAX)
		return fail(e, "there are over %d rules; use wildcards or ranges", RULES_MAX);
	return json_array_append_new(rules, json_string(text)) < 0 ? fail(e, "it is not UTF-8") : 0;
}

/* A preset's options go to each of its hosts. */
static int add_rule_or_preset(json_t *rules, const char *text, struct err *e)
{
	text += strspn(text, BLANKS);

	const size_t len = strcspn(text, BLANKS);
	for (size_t i = 0; i < ARRAY_SIZE(presets); i++) {
		if (strlen(presets[i].name) != len || strncasecmp(text, presets[i].name, len) != 0)
			continue;
		for (const char *const *host = presets[i].hosts; *host; host++) {
			if (add_rule(rules, *host, text + len, e) < 0)
				return -1;
		}
		return 0;
	}
	return add_rule(rules, text, "", e);
}

static void set_caps(json_t *network, const struct network_spec *spec)
{
	settings_store(&(struct sandbox_spec){ .network = *spec }, SETTINGS_CAPS, network);
}

int network_allow(json_t *network, const struct network_spec *spec, struct err *e)
{
	json_t *rules = json_array();

	json_object_set_new(network, "allow", rules);
	json_object_del(network, "deny");
	json_object_del(network, "except");
	json_object_del(network, NETWORK_IS_INCOMPLETE);
	for (char *const *text = spec->allow; text && *text; text++) {
		if (add_rule_or_preset(rules, *text, e) < 0)
			return wrap_invalid("--allow ", *text, e);
	}
	set_caps(network, spec);
	return 0;
}

/* Returns the index of the first of @rules that matches, or -1. */
static ssize_t find_rule(json_t *rules, const char *text,
			 bool (*matches)(const struct rule *a, const struct rule *b))
{
	scoped(rule_free) struct rule wanted = { 0 };
	struct err ignored;

	if (rule_parse(&wanted, text, &ignored) < 0)
		return -1;
	for (size_t i = 0; i < json_array_size(rules); i++) {
		scoped(rule_free) struct rule rule = { 0 };

		if (rule_parse(&rule, text_in(rules, i), &ignored) == 0 && matches(&wanted, &rule))
			return (ssize_t)i;
	}
	return -1;
}

static bool is_removed_by(const struct rule *unwanted, const struct rule *rule)
{
	const struct rule bare = { .pattern = unwanted->pattern };

	if (!unwanted->pattern.port_count && rules_are_equal(unwanted, &bare))
		return rules_have_same_hosts(unwanted, rule);
	return rules_are_equal(unwanted, rule);
}

/* @text must name one of the @original rules. @rules are those that are left of them. */
static int remove_rule_or_preset(json_t *rules, json_t *original, const char *text, struct err *e)
{
	json_auto_t *unwanted = json_array();
	bool is_found = false;

	if (add_rule_or_preset(unwanted, text, e) < 0)
		return -1;
	for (size_t i = 0; i < json_array_size(unwanted); i++) {
		const char *rule = text_in(unwanted, i);

		is_found |= find_rule(original, rule, is_removed_by) >= 0;
		for (ssize_t at; (at = find_rule(rules, rule, is_removed_by)) >= 0;)
			json_array_remove(rules, at);
	}
	return is_found ? 0 : fail(e, "the sandbox has no such rule; see 'wick ls --json'");
}

static int add_missing_rules(json_t *rules, const char *text, struct err *e)
{
	json_auto_t *wanted = json_array();

	if (add_rule_or_preset(wanted, text, e) < 0)
		return -1;
	for (size_t i = 0; i < json_array_size(wanted); i++) {
		const char *rule = text_in(wanted, i);

		if (find_rule(rules, rule, rules_are_equal) < 0 && add_rule(rules, rule, "", e) < 0)
			return -1;
	}
	return 0;
}

int network_edit(json_t *network, const struct network_spec *spec, char *const *unwanted,
		 struct err *e)
{
	json_auto_t *original = json_incref(json_object_get(network, "allow"));
	json_t *rules = json_copy(original) ?: json_array();

	json_object_set_new(network, "allow", rules);
	for (char *const *text = unwanted; text && *text; text++) {
		if (remove_rule_or_preset(rules, original, *text, e) < 0)
			return wrap_invalid("--remove ", *text, e);
	}
	for (char *const *text = spec->allow; text && *text; text++) {
		if (add_missing_rules(rules, *text, e) < 0)
			return wrap_invalid("--add ", *text, e);
	}
	set_caps(network, spec);
	return 0;
}

json_t *network_lost_rules(json_t *before, json_t *after)
{
	json_t *rules = json_object_get(before, "allow"), *lost = json_array();

	for (size_t i = 0; i < json_array_size(rules); i++) {
		if (find_rule(json_object_get(after, "allow"), text_in(rules, i), rules_are_equal) <
		    0)
			json_array_append(lost, json_array_get(rules, i));
	}
	return lost;
}

static bool rules_name_host(json_t *rules, const struct pattern *wanted)
{
	struct target sample = { .host = { .is_address = wanted->kind == PATTERN_RANGE,
					   .address = wanted->range.base } };
	bool is_named = false;
	struct err ignored;

	/* No rule has the name "*", so only a wildcard matches that. */
	scoped_heap char *name = xasprintf("%s%s", wanted->kind == PATTERN_SUBDOMAINS ? "*." : "",
					   wanted->name);
	memcpy(sample.host.name, name, strnlen(name, sizeof(sample.host.name) - 1));
	for (size_t i = 0; i < json_array_size(rules) && !is_named; i++) {
		scoped(rule_free) struct rule rule = { 0 };

		is_named = rule_parse(&rule, text_in(rules, i), &ignored) == 0 &&
			   (rule.pattern.kind != PATTERN_PUBLIC || !sample.host.is_address) &&
			   pattern_matches(&rule.pattern, &sample);
	}
	return is_named;
}

bool network_covers(json_t *network, const char *host)
{
	json_t *rules = json_object_get(network, "allow");
	struct pattern wanted;
	struct err ignored;

	if (pattern_parse(&wanted, host, &ignored) < 0)
		return false;
	if (wanted.kind == PATTERN_RANGE && !address_restriction(&wanted.range.base).kind &&
	    rules_name_host(rules, &(struct pattern){ .kind = PATTERN_PUBLIC }))
		return true;
	return rules_name_host(rules, &wanted);
}

/* A secret allows its host, unless a rule says already what is allowed there. */
static int add_secret(json_t *network, const char *text, json_t *implied, struct err *e)
{
	json_t *secrets = json_object_get(network, "secrets");
	struct secret_rule secret;

	if (secret_rule_parse(&secret, text, e) < 0)
		return -1;
	if (json_array_size(secrets) == SECRETS_MAX)
		return fail(e, "there are over %d secrets; give fewer", SECRETS_MAX);
	json_array_append_new(secrets, json_string(text));
	if (rules_name_host(json_object_get(network, "allow"), &secret.pattern))
		return 0;

	const char *host = strchr(text, '@') + 1;
	const bool needs_brackets = strchr(host, ':') && *host != '[';
	scoped_heap char *with_port = xasprintf(needs_brackets ? "[%s]:%d" : "%s:%d", host,
						HTTPS_PORT);
	return add_rule(implied, secret.pattern.port_count ? host : with_port, "", e);
}

json_t *network_make(const struct network_spec *spec, struct err *e)
{
	json_auto_t *network = json_pack("{s[] s[]}", "secrets", "publish"),
		    *implied = json_array();
	scoped_fd env = -1;

	if (network_allow(network, spec, e) < 0 || network_publish(network, spec->publish, e) < 0)
		return NULL;
	for (char *const *text = spec->secrets; text && *text; text++) {
		if (add_secret(network, *text, implied, e) < 0) {
			e->code = ERR_INVALID;
			return NULL;
		}
	}

	json_t *rules = json_object_get(network, "allow");
	for (size_t i = 0; i < json_array_size(implied); i++) {
		if (add_rule(rules, text_in(implied, i), "", e) < 0)
			return NULL;
	}
	if (spec->secrets && *spec->secrets && network_proxy_env(network, &env, e) < 0)
		return NULL;
	return json_incref(network);
}

int network_spec_check(const struct network_spec *spec, struct err *e)
{
	json_auto_t *network = network_make(spec, e);

	return network ? 0 : -1;
}

static int add_publication(json_t *published, const char *text, struct err *e)
{
	struct publication wanted, other;

	if (publication_parse(&wanted, text, e) < 0)
		return -1;

	scoped_heap char *whole = publication_format(&wanted);
	for (size_t i = 0; wanted.outside.port && i < json_array_size(published); i++) {
		if (strcmp(text_in(published, i), whole) == 0)
			return 0;
		if (publication_parse(&other, text_in(published, i), e) == 0 &&
		    other.outside.port == wanted.outside.port &&
		    other.guest_port != wanted.guest_port)
			return fail(e, "port %u leads to the guest's %u already; choose another",
				    other.outside.port, other.guest_port);
	}
	if (json_array_size(published) == PUBLICATIONS_MAX)
		return fail(e, "there are over %d published ports; give fewer", PUBLICATIONS_MAX);
	return json_array_append_new(published, json_string(whole));
}

int network_publish(json_t *network, char *const *strings, struct err *e)
{
	if (!json_is_array(json_object_get(network, "publish")))
		json_object_set_new(network, "publish", json_array());
	for (; strings && *strings; strings++) {
		if (add_publication(json_object_get(network, "publish"), *strings, e) < 0)
			return wrap_invalid("--publish ", *strings, e);
	}
	return 0;
}

int network_unpublish(json_t *network, char *const *strings, struct err *e)
{
	json_t *published = json_object_get(network, "publish");
	struct publication unwanted, other;

	for (; *strings; strings++) {
		const size_t before = json_array_size(published);

		if (publication_parse(&unwanted, *strings, e) < 0)
			return wrap_invalid("", *strings, e);
		for (size_t i = before; i--;) {
			if (publication_parse(&other, text_in(published, i), e) == 0 &&
			    other.outside.port == unwanted.outside.port)
				json_array_remove(published, i);
		}
		if (json_array_size(published) == before)
			return fail_as(e, ERR_INVALID,
				       "the host's port %u is not published; see 'wick ls --json'",
				       unwanted.outside.port);
	}
	return 0;
}

static size_t count_secrets(json_t *network)
{
	return json_array_size(json_object_get(network, "secrets"));
}

static char *secret_name(json_t *network, size_t index)
{
	const char *text = text_in(json_object_get(network, "secrets"), index);

	return xasprintf("%.*s", (int)strcspn(text, "@"), text);
}

void network_add_placeholders(json_t *network, json_t *settings)
{
	for (size_t i = 0; i < count_secrets(network); i++) {
		scoped_heap char *name = secret_name(network, i);

		json_array_append_new(json_object_get(settings, "env"),
				      json_sprintf("%s=" PLACEHOLDER_FORMAT, name, name));
	}
}

int network_guard_secrets(json_t *network, char *const *strings, struct err *e)
{
	for (size_t i = 0; strings && i < count_secrets(network); i++) {
		scoped_heap char *name = secret_name(network, i);
		const char *value = getenv(name) ?: "";

		for (char *const *text = strings; *text; text++) {
			if (strlen(value) >= SECRET_VALUE_MIN && strstr(*text, value))
				return fail(e,
					    "the value of the secret %s would enter the sandbox; "
					    "give it no --env, and quote $%s so that the sandbox's "
					    "shell expands it",
					    name, name);
		}
	}
	return 0;
}

static int check_secret_value(const char *name, const char *value, struct err *e)
{
	if (!value || !*value)
		return fail(e, "read the secret %s: the variable is not set; export it", name);
	if (strlen(value) < SECRET_VALUE_MIN || strlen(value) > SECRET_VALUE_MAX)
		return fail(e, "read the secret %s: it has %zu bytes; give one of %d to %d", name,
			    strlen(value), SECRET_VALUE_MIN, SECRET_VALUE_MAX);
	if (strncmp(value, "\xef\xbb\xbf", 3) == 0)
		return fail(e, "read the secret %s: it begins with a byte-order mark; remove that",
			    name);
	for (const char *at = value; *at; at++) {
		if (iscntrl((unsigned char)*at) || (*at == ' ' && (at == value || !at[1])))
			return fail(
				e,
				"read the secret %s: it has a line break, a control character or a "
				"space at an end, which no header can carry; remove that",
				name);
	}
	return 0;
}

int network_proxy_env(json_t *network, int *fd, struct err *e)
{
	static const char *const passed_on[] = { EGRESS_ENV };
	scoped_buffer text = { 0 };

	for (size_t i = 0; i < count_secrets(network); i++) {
		scoped_heap char *name = secret_name(network, i);

		if (check_secret_value(name, getenv(name), e) < 0)
			return -1;
		buffer_printf(&text, "%s=%s%c", name, getenv(name), '\0');
	}
	for (size_t i = 0; i < ARRAY_SIZE(passed_on); i++) {
		const char *value = getenv_or_null(passed_on[i]);
		scoped_heap char *path = NULL;

		if (value && strcmp(passed_on[i], "SSL_CERT_FILE") == 0)
			path = realpath(value, NULL); /* the proxy has another working folder */
		if (value)
			buffer_printf(&text, "%s=%s%c", passed_on[i], path ?: value, '\0');
	}
	*fd = text.len ? file_in_memory(text.bytes, text.len) : -1;
	return text.len && *fd < 0 ? fail_errno(e, "pass on the secrets") : 0;
}

int network_to_file(json_t *network, struct err *e)
{
	scoped_heap char *text = json_dumps(network, JSON_COMPACT) ?: xstrdup("{}");
	const int fd = file_in_memory(text, strlen(text));

	return fd < 0 ? fail_errno(e, "pass on the rules") : fd;
}
