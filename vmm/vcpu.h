/* The vCPUs and their threads, which start, stop and go on together. */
#pragma once

#include <linux/kvm.h>
#include <pthread.h>

#include "vmm/config.h"

struct machine;

struct vcpu {
	struct machine *machine;
	unsigned index;
	int fd;
	struct kvm_run *run;
	pthread_t thread;
	char name[16];
};

struct vcpus {
	struct vcpu *all;
	unsigned count, thread_count;
	size_t run_size;

	pthread_mutex_t lock;
	pthread_cond_t order_changed, all_parked;
	enum { VCPUS_PARK, VCPUS_RUN, VCPUS_QUIT } order;
	unsigned parked;
};

/* Call once, before the filters go on. */
void vcpus_install_signal(void);

must_check int vcpus_create(struct machine *machine, struct err *e);
/* Returns once every thread is filtered and parked. */
must_check int vcpus_start_threads(struct vcpus *vcpus, struct err *e);
void vcpus_destroy(struct vcpus *vcpus);

void vcpus_run(struct vcpus *vcpus);
/* Returns once every vCPU has left the guest with no exit half done. */
void vcpus_park(struct vcpus *vcpus);
