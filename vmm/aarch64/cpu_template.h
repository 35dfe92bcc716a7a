/* A custom CPU template: features and bits of registers that the guest is to see set or clear. */
#pragma once

#include "vmm/cpu_template_parse.h"

#define FEATURE_WORDS 7 /* of struct kvm_vcpu_init */

struct register_change {
	uint64_t id;
	struct bit_pattern bits[2];
};

struct cpu_model {
	uint32_t target, features[FEATURE_WORDS];
	struct register_change *changes;
	size_t change_count;
};

struct cpu_config;

/* With no @kvm_fd, this only checks the text. Free model->changes whatever the result. */
must_check int cpu_template_apply(const struct cpu_config *template, int kvm_fd,
				  struct cpu_model *model, struct err *e);
