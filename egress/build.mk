# Debian ships llhttp as C source.
LLHTTP := $(ROOT)/usr/share
LANGUAGE += -isystem $(LLHTTP)/include/llhttp
LLHTTP_SOURCES := $(addprefix $(B)/llhttp/,api.c http.c llhttp.c)

$(LLHTTP_SOURCES): $(B)/llhttp/%: $(wildcard $(LLHTTP)/llhttp/*) | needs-build
	$(Q)mkdir -p $(@D) && cp $(LLHTTP)/llhttp/$* $@

$(call objects,$(LLHTTP_SOURCES)): WARNINGS := -w

$(B)/wick-egress: STATIC := $(subst -static-pie,-pie,$(STATIC))
$(B)/wick-egress: $(call objects,$(call sources,egress) $(filter-out proto/guard_rules.c,$(call sources,proto)) $(LLHTTP_SOURCES) \
		seccomp/install.c $(B)/seccomp-filters.c) $(BASE)
	$(call link,-lcares -lssl -lcrypto -ljansson $(patsubst %,-l:lib%.a,sodium xxhash))
