/* The vCPUs, and their threads, which start, stop and go on together. */
#pragma once

#include <linux/kvm.h>
#include <pthread.h>

#include "vmm/config.h"

struct machine;
struct machine_host;

struct vcpu {
	struct machine *machine;
	unsigned index;
	int fd;
	struct kvm_run *run;
};

struct vcpus {
	struct vcpu *all;
	unsigned count;
	size_t run_size;
};

/* The threads belong to the process, so the first can start before there is a machine. */
struct vcpu_threads {
	struct vcpu_thread {
		struct machine_host *host;
		pthread_t id;
		char name[16];
	} all[VCPUS_MAX];
	unsigned count;

	pthread_mutex_t lock;
	pthread_cond_t target_changed, all_parked;
	struct machine *running; /* NULL while they are to stay parked */
	unsigned parked;
};

/* Call once, before the filters go on. */
void vcpu_threads_init(struct vcpu_threads *threads);
/* Starts or ends parked threads until there are @count. Returns once all are filtered. */
must_check int vcpu_threads_resize(struct machine_host *host, unsigned count, struct err *e);

must_check int vcpus_create(struct machine *machine, struct err *e);
void vcpus_destroy(struct vcpus *vcpus);

void vcpus_run(struct machine *machine);
/* Returns once every vCPU has left the guest with no exit half done. */
void vcpus_park(struct vcpu_threads *threads);
