#include "vmm/cpu_template_parse.h"

#include <errno.h>
#include <linux/kvm.h>
#include <string.h>
#include <sys/ioctl.h>

int cpu_parse_number(const char *text, unsigned width, uint64_t *number, struct err *e)
{
	const bool is_hex = strncmp(text, "0x", 2) == 0;
	const char *digits = is_hex || strncmp(text, "0b", 2) == 0 ? text + 2 : "";

	errno = 0;
	*number = strtoull(digits, NULL, is_hex ? 16 : 2);
	if (!*digits || digits[strspn(digits, is_hex ? "0123456789abcdefABCDEF" : "01")] || errno ||
	    *number > UINT64_MAX >> (64 - width))
		return fail(e, "'%s' is not a %u-bit number; write one as 0x... or 0b...", text,
			    width);
	return 0;
}

int cpu_parse_pattern(const char *text, unsigned width, struct bit_pattern *words, struct err *e)
{
	unsigned __int128 mask = 0, value = 0;
	unsigned count = 0;

	for (const char *at = strncmp(text, "0b", 2) == 0 ? text + 2 : text; *at; at++) {
		if (*at == '_')
			continue;
		if (!strchr("01x", *at) || ++count > width)
			return fail(e, "bitmap '%s' is invalid; write at most %u of 0, 1 and x",
				    text, width);
		mask = mask << 1 | (*at != 'x');
		value = value << 1 | (*at == '1');
	}
	words[0] = (struct bit_pattern){ .mask = mask, .value = value };
	if (width > 64)
		words[1] = (struct bit_pattern){ .mask = mask >> 64, .value = value >> 64 };
	return 0;
}

static int require_capability(const char *text, int kvm_fd, struct err *e)
{
	const bool is_waived = *text == '!';
	uint64_t number;

	if (!parse_u64(text + is_waived, strlen(text + is_waived), UINT32_MAX, &number))
		return fail(e, "'%s' is not the number of a KVM capability; give one", text);
	if (kvm_fd >= 0 && !is_waived && ioctl(kvm_fd, KVM_CHECK_EXTENSION, number) <= 0)
		return fail_as(e, ERR_INCOMPATIBLE,
			       "this host's KVM lacks capability %s; use another host", text);
	return 0;
}

int cpu_require_capabilities(const struct field_list *numbers, int kvm_fd, struct err *e)
{
	for (size_t i = 0; i < numbers->count; i++) {
		if (require_capability(((char *const *)numbers->items)[i], kvm_fd, e) < 0)
			return wrap(e, "CPU template: kvm_capabilities");
	}
	return 0;
}
