# Each tests/fuzz/NAME.c is a libFuzzer program. docs/fuzzing.md describes them.
FUZZERS ?= $(basename $(notdir $(call sources,tests/fuzz)))
ifneq ($(ARCH),x86_64)
FUZZERS := $(filter-out images requests,$(FUZZERS)) # these know x86's kernels and templates
endif
FUZZ_SECONDS ?= 600

FUZZ_RIG := $(call sources,tests/fuzz/rig)
FUZZ_PRODUCT := $(filter-out api/main.c base/kvm/device.c,$(MONITOR) $(call sources,base base/*)) $(B)/seccomp-filters.c
FUZZ_OF_AGENT := $(AGENT_PROTOCOL) $(WORKSPACE) sandbox/exec/agent_connection.c \
	$(patsubst %,sandbox/store/%.c,files locks staging)
FUZZ_OF_EGRESS := guest/agent/network/dns_message.c proto/http_message.c $(RULES) \
	$(patsubst %,egress/%.c,http_filter policy protocol_sniffer secret_mask secrets tunnel)
FUZZ_PRODUCT += $(FUZZ_OF_AGENT) $(FUZZ_OF_EGRESS) egress/ca.c egress/tunnel_peer.c $(LLHTTP_SOURCES)
FUZZ_MEASURED := $(DEVICES) $(addprefix base/,net/http.c json_fields.c) \
	$(addprefix snapshot/,state_file.c visitor.c visit_fields.c) api/dispatch.c $(FUZZ_OF_EGRESS) \
	$(addprefix vmm/,boot_image.c config.c cpu_template_parse.c snapshot_override.c $(ARCH)/loader.c $(ARCH)/cpu_template.c) \
	$(wildcard vmm/$(ARCH)/kaslr.c) $(call sources,fs)

# The rig's __wrap_NAME stands between the product and NAME.
FUZZ_WRAPPED := git_read store_open open bind connect ioctl machine_create routes \
	monotonic_ns timerfd_create timerfd_settime timer_close pthread_cond_wait \
	accept4 fallocate fdatasync getrandom preadv pwrite pwritev read writev

# The file server needs real files, so its fuzzer has a rig of its own. It links main.c only to
# have it measured.
FUZZ_FILES := tests/fuzz/files.c $(call sources,tests/fuzz/files) $(patsubst %,tests/fuzz/rig/%.c,clock fuzz input) \
	$(FILE_SERVER) seccomp/install.c $(B)/seccomp-filters.c $(call sources,base) base/net/unix_socket.c
FUZZ_FILES_WRAPPED := monotonic_ns realtime_ns timerfd_create timerfd_settime timer_close loop_turn unix_receive \
	unix_send read writev sendfile inotify_init1 inotify_add_watch fsync fdatasync syncfs syscall open openat \
	mkdirat mknodat symlinkat linkat unlinkat renameat renameat2 fchmodat utimensat setxattr ftruncate fallocate \
	pwrite pwritev2

# $(1) is the folder, $(2) the flags of every file, and $(3) those of the product's alone.
define fuzz_build
$(1)/obj/%.o: %.c Makefile tests/fuzz/build.mk | needs-build needs-fuzz
	$$(call step,CC)
	$$(Q)clang-19 $(LANGUAGE) $$(WARNINGS) -ffunction-sections -fdata-sections $(2) \
		$$(if $$(filter tests/%,$$<),,$(3)) -MMD -MP -c -o $$@ $$<

$(patsubst %.c,$(1)/obj/%.o,$(LLHTTP_SOURCES)): WARNINGS := -w

$(1)/parts.a: $(patsubst %.c,$(1)/obj/%.o,$(FUZZ_RIG) $(FUZZ_PRODUCT))
	$$(call step,AR)
	$$(Q)rm -f $$@ && $(AR) qcs $$@ $$^

$(1)/obj/fs/main.o: WARNINGS += -Dmain=file_server_main -Wno-missing-prototypes

$(1)/files: $(patsubst %.c,$(1)/obj/%.o,$(FUZZ_FILES))
	$$(call step,LD)
	$$(Q)clang-19 $(2) $(3) -fsanitize=fuzzer -Wl,--gc-sections,-z,start-stop-gc $(FUZZ_FILES_WRAPPED:%=-Wl,--wrap=%) \
		-o $$@ $$^ -ljansson -lxxhash

$(patsubst %,$(1)/%,$(filter-out files,$(FUZZERS))): $(1)/%: $(1)/obj/tests/fuzz/%.o $(1)/parts.a
	$$(call step,LD)
	$$(Q)clang-19 $(2) $(3) -fsanitize=fuzzer -Wl,--gc-sections,-z,start-stop-gc $(FUZZ_WRAPPED:%=-Wl,--wrap=%) \
		-o $$@ $$^ -ljansson -lsodium -l:liburing.a -lxxhash -Wl,--as-needed -lssl -lcrypto $(ARCH_LIBRARIES)
endef
FUZZ_GUIDED := -fsanitize=fuzzer-no-link
FUZZ_COUNTED := -fprofile-instr-generate -fcoverage-mapping
$(eval $(call fuzz_build,$(B)/fuzz,$$(SANITIZERS),$$(FUZZ_GUIDED)))
$(eval $(call fuzz_build,$(B)/fuzz-coverage,-O1 -fno-strict-aliasing,$$(FUZZ_COUNTED)))

.PHONY: fuzz fuzz-test fuzz-coverage
fuzz: $(FUZZERS:%=$(B)/fuzz/%)
	$(Q)tests/fuzz/run long $(FUZZ_SECONDS) $^

fuzz-test: $(FUZZERS:%=$(B)/fuzz/%)
	$(Q)tests/fuzz/run short $^

fuzz-coverage: $(FUZZERS:%=$(B)/fuzz-coverage/%)
	$(Q)tests/fuzz/run coverage $(B)/fuzz '$(FUZZ_MEASURED)' $^

test: fuzz-test
