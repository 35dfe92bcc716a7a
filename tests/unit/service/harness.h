/* Runs services and fleet nodes in the test's own process, with fake guests and a fake bucket. */
#pragma once

#include "service/core/template_catalog.h"
#include "service/core/warm_pool.h"
#include "service/fleet/migration.h"
#include "tests/unit/support.h"

#define TEMPLATE "tiny"
#define GUEST_MIB 120
#define GUEST_COST_MIB 128
#define GUEST_FILE "layer.1"

#define assert_fails_as(has_failed, wanted_code)                                   \
	do {                                                                       \
		ck_assert_msg(has_failed, "not true: %s", #has_failed);            \
		ck_assert_msg(last_error.code == (wanted_code), "code %d for: %s", \
			      last_error.code, last_error.text);                   \
	} while (0)

void capacity_tests(TCase *tests);
void daemon_tests(TCase *tests);
void database_tests(TCase *tests);
void lifecycle_tests(TCase *tests);
void ownership_tests(TCase *tests);
void status_tests(TCase *tests);
void template_tests(TCase *tests);

/* The store is found through WICK_HOME, so a test with two services switches between them. */
void use_store(const char *name);
/* Starts, or restarts, a service with room for @guests_max guests. @pool may be NULL. */
struct service *start_service(unsigned guests_max, const char *pool);
/* The node's store is called @name too. */
struct service *start_node(const char *name);

/* The instance lasts until the test's end. The first two return NULL with last_error. */
struct instance *try_create(struct service *service, const char *tenant, const char *on_timeout);
struct instance *try_create_from(struct service *service, const char *tenant, const char *template,
				 const char *on_timeout);
struct instance *create(struct service *service, const char *tenant);
void set_quota(struct service *service, const char *tenant, struct quota quota);
json_int_t count_rows(struct database *db, const char *table);
bool is_in_store(const char *id);

/* fake_sandbox.c */
extern _Atomic int guests_running, guests_booted, shells_warmed;
extern uint64_t fake_host_mib;
extern bool pauses_fail, exits_before_keep;
void crash_guest(const struct instance *inst);

/* fake_s3.c. These affect the next conditional write of an ownership record. */
enum write_fault { WRITE_SUCCEEDS, RESPONSE_IS_LOST, REQUEST_IS_LOST, REQUEST_IS_DELAYED };
extern enum write_fault next_write_fault;
extern void (*before_next_write)(void);
/* Returns the status that the delayed write gets now. */
int deliver_delayed_write(void);
size_t count_objects(const char *prefix);
