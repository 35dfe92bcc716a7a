/* Calls sandbox/sandbox.h as a program with threads would. The argument names the test. */
#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/template.h"

#define THREADS 8
#define ROUNDS 4
#define RULE_CHANGES 200

static _Thread_local struct err e;
static struct sandbox *shared;
static pthread_barrier_t round_start;
static atomic_bool is_done;

#define check(condition)                                                                           \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			dprintf(STDERR_FILENO, "line %d: %s: %s\n", __LINE__, #condition, e.text); \
			_exit(EXIT_FAILURE);                                                       \
		}                                                                                  \
	} while (0)

static size_t count_descriptors(void)
{
	glob_t found;

	check(glob("/proc/self/fd/*", 0, NULL, &found) == 0);

	const size_t count = found.gl_pathc;
	globfree(&found);
	return count;
}

/* A keeper has its sandbox's folder as descriptor 3. */
static bool has_keeper(const struct sandbox *sandbox)
{
	scoped(globfree) glob_t found = { 0 };
	struct stat dir, held;

	check(fstat(sandbox_dir(sandbox), &dir) == 0 &&
	      glob("/proc/[0-9]*/fd/3", 0, NULL, &found) == 0);
	for (char **path = found.gl_pathv; *path; path++) {
		if (strtol(*path + strlen("/proc/"), NULL, 10) != getpid() &&
		    stat(*path, &held) == 0 && held.st_dev == dir.st_dev &&
		    held.st_ino == dir.st_ino)
			return true;
	}
	return false;
}

static void collect_output(void *buffer, const void *bytes, size_t len)
{
	buffer_append(buffer, bytes, len);
}

/* Checks the output and the result, unless the call itself fails. */
static int echo(struct sandbox *sandbox, char *word)
{
	const struct command_spec command = { .argv = (char *[]){ "echo", "-n", word, NULL } };
	scoped_buffer output = { 0 };
	const struct exec_io io = { .fds = { -1, -1, -1 },
				    .signal_fd = -1,
				    .on_output = collect_output,
				    .context = &output };
	struct exec_result result;

	if (sandbox_exec(sandbox, &command, &io, &result, &e) < 0)
		return -1;
	check(exec_result_status(&result) == 0);
	check(output.len == strlen(word) && memcmp(output.bytes, word, output.len) == 0);
	return 0;
}

static size_t count_rules(void)
{
	json_auto_t *network = sandbox_network(shared);

	return json_array_size(json_object_get(network, "allow"));
}

/* The handle must show the rule on return, whatever other threads do with it. */
static void add_rule(char *rule)
{
	const struct network_spec spec = { .allow = (char *[]){ rule, NULL } };
	bool is_shown = false;

	check(sandbox_change_rules(shared, &spec, (char *[]){ NULL }, NULL, &e) == 0);

	json_auto_t *network = sandbox_network(shared);
	json_t *rules = json_object_get(network, "allow");
	for (size_t i = 0; i < json_array_size(rules); i++)
		is_shown |= strcmp(text_in(rules, i), rule) == 0;
	check(is_shown);
}

static bool is_pause_round(int round)
{
	return round % 2;
}

static void *use_shared(void *name)
{
	for (int round = 0; round < ROUNDS; round++) {
		scoped_heap char *host = xasprintf("%s%d.test", (char *)name, round);

		pthread_barrier_wait(&round_start);
		check(echo(shared, host) == 0 ||
		      (is_pause_round(round) && e.code == ERR_UNREACHABLE));

		json_auto_t *description = sandbox_describe(shared, &e);
		check(strcmp(text_at(description, "id"), sandbox_id(shared)) == 0);
		add_rule(host);
	}
	return NULL;
}

static void fork_shared(typeof(sandbox_start) *start)
{
	struct sandbox *fork = sandbox_copy(shared, &(struct copy_spec){ 0 }, &e);

	check(fork && !has_keeper(fork));
	check(start(fork, &e) == 0 && echo(fork, "fork") == 0);
	sandbox_discard(&fork);
}

static void test_threads(void)
{
	static char *const names[THREADS] = { "a", "b", "c", "d", "e", "f", "g", "h" };
	pthread_t threads[THREADS];

	pthread_barrier_init(&round_start, NULL, THREADS + 1);
	for (int i = 0; i < THREADS; i++)
		check(pthread_create(&threads[i], NULL, use_shared, names[i]) == 0);
	for (int round = 0; round < ROUNDS; round++) {
		pthread_barrier_wait(&round_start);
		if (is_pause_round(round))
			check(sandbox_pause(shared, &e) == 0 && sandbox_resume(shared, &e) == 0);
		else
			fork_shared(round ? sandbox_resume : sandbox_start);
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	check(count_rules() == (size_t)THREADS * ROUNDS);
}

static void check_create_fails(struct sandbox_spec spec, enum err_code code)
{
	check(!sandbox_create(&spec, NULL, &e) && e.code == code);
}

static void test_error_codes(void)
{
	char *const bad[] = { "=", NULL }, *const argv[] = { "true", NULL };

	check(!sandbox_open("nonesuch", &e) && e.code == ERR_NOT_FOUND);
	check(base_remove(BASE_TEMPLATE, "nonesuch", &e) < 0 && e.code == ERR_NOT_FOUND);
	check_create_fails((struct sandbox_spec){ .template = "nonesuch" }, ERR_NOT_FOUND);

	check_create_fails((struct sandbox_spec){ .name = sandbox_id(shared) }, ERR_CONFLICT);
	check(sandbox_force_boot(shared, &e) < 0 && e.code == ERR_CONFLICT);

	check_create_fails((struct sandbox_spec){ .name = "a/b" }, ERR_INVALID);
	check_create_fails((struct sandbox_spec){ .template = "a b" }, ERR_INVALID);
	check_create_fails((struct sandbox_spec){ .labels = bad }, ERR_INVALID);
	check_create_fails((struct sandbox_spec){ .network.allow = bad }, ERR_INVALID);
	check_create_fails((struct sandbox_spec){ .network.secrets = bad }, ERR_INVALID);
	check(sandbox_publish(shared, bad, &e) < 0 && e.code == ERR_INVALID);
	check(!exec_open(shared, &(struct command_spec){ .argv = argv, .labels = bad }, NULL, &e) &&
	      e.code == ERR_INVALID);
}

static void test_life_cycle(void)
{
	const size_t descriptors = count_descriptors();

	shared = sandbox_create(&(struct sandbox_spec){ .name = "unstarted" }, NULL, &e);
	check(shared);
	sandbox_discard(&shared);

	shared = sandbox_create(&(struct sandbox_spec){ .name = "shared" }, NULL, &e);
	check(shared && !has_keeper(shared) && sandbox_state(shared, &e) == SANDBOX_PAUSED);
	check(echo(shared, "early") < 0 && e.code == ERR_UNREACHABLE);
	check(sandbox_keep(shared, &e) < 0 && e.code == ERR_CONFLICT);
	check(sandbox_start(shared, &e) == 0 && sandbox_keep(shared, &e) == 0);
	check(has_keeper(shared) && sandbox_state(shared, &e) == SANDBOX_RUNNING);

	test_threads();
	test_error_codes();

	check(sandbox_remove(shared, &e) == 0 && !has_keeper(shared));
	check(sandbox_resume(shared, &e) < 0 && e.code == ERR_CONFLICT);
	sandbox_close(&shared);
	check(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
	check(count_descriptors() == descriptors);
}

/* Rules are only added meanwhile, so the handle must never show fewer than it did. */
static void *read_state(void *unused)
{
	while (!is_done) {
		const size_t before = count_rules();

		check(sandbox_state(shared, &e) == SANDBOX_PAUSED);
		check(count_rules() >= before);
	}
	return NULL;
}

/* The store has a paused sandbox, which needs no files besides its description. */
static void test_rules_while_others_read(void)
{
	pthread_t threads[4];

	shared = sandbox_open("paused", &e);
	check(shared);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		check(pthread_create(&threads[i], NULL, read_state, NULL) == 0);
	for (int i = 0; i < RULE_CHANGES; i++) {
		scoped_heap char *host = xasprintf("host%d.test", i);

		add_rule(host);
	}
	is_done = true;
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
}

/* Prints each row's flag and key. Each number gets a value of its own, near its maximum. */
static void test_settings(void)
{
	static struct sandbox_spec given, loaded; /* so that their padding is zero too */
	json_auto_t *stored = json_object();
	size_t numbers = 0;

	for (const struct setting *setting = sandbox_settings; setting->flag; setting++) {
		printf("%s %s\n", setting->flag, setting->key);
		if (setting_is_number(setting))
			setting_set_number(setting, &given,
					   setting->max - (setting->names ? 0 : numbers));
		numbers += setting_is_number(setting);
	}
	settings_store(&given, SETTINGS_ALL, stored);
	settings_load(&loaded, SETTINGS_ALL, stored);
	check(json_object_size(stored) == numbers);
	/* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-exp42-c,cert-flp37-c) */
	check(memcmp(&given, &loaded, sizeof(given)) == 0);
}

int main(int argc, char **argv)
{
	check(argc == 2);
	if (strcmp(argv[1], "settings") == 0)
		test_settings();
	else if (strcmp(argv[1], "rules") == 0)
		test_rules_while_others_read();
	else
		test_life_cycle();
	return EXIT_SUCCESS;
}
