#include "cli/bug_report.h"

#include <inttypes.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/architecture.h"
#include "base/buffer.h"
#include "base/version.h"
#include "cli/system_file.h"
#include "sandbox/store.h"

#define ROW "%-12s  "
#define BEFORE_PATH " '\"="
#define AFTER_PATH " '\"/:;,"

/* x86-64 has the first group of fields, and Arm the second. */
static void print_cpu(void)
{
	static const char *const fields[] = { "model name", "cpu family",      "model",
					      "stepping",   "microcode",       "address sizes",
					      "CPU part",   "CPU implementer", "CPU revision" };

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		scoped_heap char *value = system_file_field("/proc/cpuinfo", fields[i]);

		if (*value)
			printf(ROW "%s: %s\n", "CPU", fields[i], value);
	}

	scoped_heap char *flags = system_file_field("/proc/cpuinfo", "flags");
	printf(ROW "%ld online%s\n", "CPU", sysconf(_SC_NPROCESSORS_ONLN),
	       strstr(flags, " hypervisor") ? ", under a hypervisor" : "");
}

static void print_kvm_settings(void)
{
	static const char *const settings[][2] = {
		{ "kvm_intel", "ept" }, { "kvm_intel", "enable_apicv" }, { "kvm_amd", "npt" },
		{ "kvm_amd", "avic" },	{ "kvm", "nx_huge_pages" },	 { "kvm", "halt_poll_ns" },
	};

	printf("%-13s", "KVM");
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		const char *module = settings[i][0], *name = settings[i][1];
		scoped_heap char *path = xasprintf("/sys/module/%s/parameters/%s", module, name);
		scoped_heap char *value = system_file_line(path);

		if (*value)
			printf(" %s.%s=%s", module, name, value);
	}
	printf("\n");
}

void bug_report_print_host(void)
{
	scoped_heap char *system = system_file_field("/etc/os-release", "PRETTY_NAME");
	scoped_heap char *clock = system_file_line(
		"/sys/devices/system/clocksource/clocksource0/current_clocksource");
	struct utsname kernel = { 0 };

	uname(&kernel);
	printf(ROW WICK_VERSION ", for %s\n", "Wick", machine_name(OWN_MACHINE));
	printf(ROW "%s\n", "System", *system ? system : "unknown");
	printf(ROW "Linux %s %s\n", "Kernel", kernel.release, kernel.version);
	print_cpu();
	printf(ROW "%" PRIu64 " MiB, in pages of %d KiB\n", "Memory", host_memory_mib(),
	       getpagesize() / 1024);
	print_kvm_settings();
	printf(ROW "%s\n", "Clock source", *clock ? clock : "unknown");
	printf(ROW "%s%s\n\n", "User", geteuid() ? "not root" : "root",
	       prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER ? ", under a seccomp filter" : "");
}

/* Takes @text, and returns it with @placeholder wherever a path begins with @dir. */
static char *hide(char *text, const char *dir, const char *placeholder)
{
	size_t len = dir ? strlen(dir) : 0;
	struct buffer hidden = { 0 };

	while (len && dir[len - 1] == '/')
		len--;
	for (const char *at = text; *at;) {
		if (len && (at == text || strchr(BEFORE_PATH, at[-1])) &&
		    strncmp(at, dir, len) == 0 && strchr(AFTER_PATH, at[len])) {
			buffer_printf(&hidden, "%s", placeholder);
			at += len;
		} else {
			buffer_append_u8(&hidden, *at++);
		}
	}
	buffer_append_u8(&hidden, '\0');
	free(text);
	return (char *)hidden.bytes;
}

char *bug_report_hide_paths(const char *text)
{
	struct err ignored;
	scoped_heap char *store = store_path("");
	scoped_heap char *real_store = store ? realpath(store, NULL) : NULL;
	scoped_heap char *programs = installed_path("", &ignored);
	char *hidden = xstrdup(text);

	hidden = hide(hidden, store, "STORE");
	hidden = hide(hidden, real_store, "STORE");
	hidden = hide(hidden, programs, "PROGRAMS");
	return hide(hidden, getenv("HOME"), "~");
}
