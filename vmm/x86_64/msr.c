#include "vmm/x86_64/msr.h"

#include <asm/kvm_para.h>
#include <string.h>
#include <sys/ioctl.h>

#include "vmm/x86_64/cpu_check.h"

#define KVM_LIST_MAX 1024
#define MSR_DEBUG_CONTROL 0x1d9

static const struct {
	uint32_t first, count;
	bool unlisted; /* KVM always has these, and leaves them out of its list */
} saved[] = {
	{ 0x3b, 1 }, /* TSC_ADJUST */
	{ 0x48, 1 }, /* SPEC_CTRL */
	{ MSR_ARCH_CAPABILITIES, 1 },
	{ 0x122, 1 }, /* TSX_CTRL */
	{ 0x140, 1 }, /* MISC_FEATURES_ENABLES */
	{ 0x174, 3 }, /* SYSENTER_CS, _ESP, _EIP */
	{ 0x17a, 1 }, /* MCG_STATUS */
	{ MSR_MISC_ENABLE, 1 },
	{ 0x1c4, 2 }, /* XFD, XFD_ERR */
	{ MSR_DEBUG_CONTROL, 1 },
	{ 0x1fc, 1 },	     /* POWER_CTL */
	{ 0x200, 16, true }, /* variable MTRRs */
	{ 0x250, 1, true },  /* fixed MTRRs */
	{ 0x258, 2, true },
	{ 0x268, 8, true },
	{ 0x277, 1 }, /* PAT */
	{ MSR_MTRR_DEFAULT_TYPE, 1, true },
	{ 0xd90, 1 },	   /* BNDCFGS */
	{ 0xda0, 1 },	   /* XSS */
	{ 0xc0000081, 4 }, /* STAR, LSTAR, CSTAR, SYSCALL_MASK */
	{ 0xc0000102, 2 }, /* KERNEL_GS_BASE, TSC_AUX */
	{ 0xc0010015, 1 }, /* HWCR */
	{ 0xc001011f, 1 }, /* VIRT_SPEC_CTRL */
	{ MSR_KVM_WALL_CLOCK_NEW, 1 },
	{ MSR_KVM_SYSTEM_TIME_NEW, 1 },
	/* Enabling async page faults wakes every task that waits for one, through this vector. */
	{ MSR_KVM_ASYNC_PF_INT, 1 },
	{ MSR_KVM_ASYNC_PF_EN, 1 },
	{ MSR_KVM_STEAL_TIME, 1 },
	{ MSR_KVM_PV_EOI_EN, 1 },
	{ MSR_KVM_POLL_CONTROL, 1 },
	{ MSR_TSC_DEADLINE, 1 },
};

struct kvm_list {
	uint32_t count;
	uint32_t indices[KVM_LIST_MAX];
};

static bool is_listed(const struct kvm_list *list, uint32_t index)
{
	for (uint32_t i = 0; i < list->count; i++) {
		if (list->indices[i] == index)
			return true;
	}
	return false;
}

struct kvm_msr_entry *msrs_find(const struct msrs *msrs, uint32_t index)
{
	for (uint32_t i = 0; i < msrs->count; i++) {
		if (msrs->entries[i].index == index)
			return (struct kvm_msr_entry *)&msrs->entries[i];
	}
	return NULL;
}

int msrs_list_saved(struct msrs *msrs, int kvm_fd, const struct msr_patterns *template,
		    struct err *e)
{
	struct kvm_list list = { .count = KVM_LIST_MAX };

	if (ioctl(kvm_fd, KVM_GET_MSR_INDEX_LIST, &list) < 0)
		return fail_errno(e, "ask KVM for its MSRs");
	msrs->count = 0;
	for (size_t i = 0; i < ARRAY_SIZE(saved); i++) {
		for (uint32_t index = saved[i].first; index < saved[i].first + saved[i].count;
		     index++) {
			if (saved[i].unlisted || is_listed(&list, index))
				msrs->entries[msrs->count++] =
					(struct kvm_msr_entry){ .index = index };
		}
	}
	for (size_t i = 0; i < template->count; i++) {
		const uint32_t index = template->entries[i].index;

		if (index != MSR_TSC && !msrs_find(msrs, index))
			msrs->entries[msrs->count++] = (struct kvm_msr_entry){ .index = index };
	}
	return 0;
}

static bool resets_to_zero(uint32_t index)
{
	for (size_t i = 0; i < ARRAY_SIZE(saved); i++) {
		if (index - saved[i].first < saved[i].count && saved[i].unlisted)
			return true;
	}
	return index == MSR_DEBUG_CONTROL;
}

void msrs_drop_defaults(struct msrs *msrs)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < msrs->count; i++) {
		if (msrs->entries[i].data || !resets_to_zero(msrs->entries[i].index))
			msrs->entries[kept++] = msrs->entries[i];
	}
	msrs->count = kept;
}

static bool is_in_template(uint32_t index, const struct msr_patterns *template)
{
	for (size_t i = 0; i < template->count; i++) {
		if (template->entries[i].index == index)
			return true;
	}
	return false;
}

bool msr_is_saved(uint32_t index, const struct msr_patterns *template)
{
	for (size_t i = 0; i < ARRAY_SIZE(saved); i++) {
		if (index - saved[i].first < saved[i].count)
			return true;
	}
	return is_in_template(index, template);
}

static int check_all_moved(int moved, const struct kvm_msr_entry *entries, uint32_t count,
			   const char *action, struct err *e)
{
	if (moved < 0)
		return fail_errno(e, "%s MSRs", action);
	if ((uint32_t)moved < count)
		return fail(e, "%s MSR %#x: KVM refused", action, entries[moved].index);
	return 0;
}

int msrs_get(int vcpu_fd, struct msrs *msrs, struct err *e)
{
	return check_all_moved(ioctl(vcpu_fd, KVM_GET_MSRS, msrs), msrs->entries, msrs->count,
			       "read", e);
}

/*
 * A host saves the MSRs of all its features, even those that the guest was not shown. Such an MSR
 * is zero, and another host need not have it.
 */
int msrs_set(int vcpu_fd, struct msrs *msrs, const struct msr_patterns *template, struct err *e)
{
	for (;;) {
		const int moved = ioctl(vcpu_fd, KVM_SET_MSRS, msrs);
		const struct kvm_msr_entry *refused = &msrs->entries[moved < 0 ? 0 : moved];

		if (moved < 0 || (uint32_t)moved == msrs->count || refused->data ||
		    is_in_template(refused->index, template))
			return check_all_moved(moved, msrs->entries, msrs->count, "write", e);
		msrs->count -= moved + 1;
		memmove(msrs->entries, refused + 1, msrs->count * sizeof(*refused));
	}
}

/* The head of a struct msrs, which is too large to clear for one register. */
struct one_msr {
	uint32_t count, padding;
	struct kvm_msr_entry entry;
};

int msr_get(int vcpu_fd, uint32_t index, uint64_t *value, struct err *e)
{
	struct one_msr one = { .count = 1, .entry = { index } };

	if (check_all_moved(ioctl(vcpu_fd, KVM_GET_MSRS, &one), &one.entry, 1, "read", e) < 0)
		return -1;
	*value = one.entry.data;
	return 0;
}

int msr_set(int vcpu_fd, uint32_t index, uint64_t value, struct err *e)
{
	const struct one_msr one = { .count = 1, .entry = { index, .data = value } };

	return check_all_moved(ioctl(vcpu_fd, KVM_SET_MSRS, &one), &one.entry, 1, "write", e);
}
