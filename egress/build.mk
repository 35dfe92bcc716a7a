# Debian ships llhttp as C source.
LLHTTP := $(ROOT)/usr/share
LANGUAGE += -isystem $(LLHTTP)/include/llhttp
LLHTTP_SOURCES := $(addprefix $(B)/llhttp/,api.c http.c llhttp.c)

$(LLHTTP_SOURCES): $(B)/llhttp/%: $(wildcard $(LLHTTP)/llhttp/*) | needs-build
	$(Q)mkdir -p $(@D) && cp $(LLHTTP)/llhttp/$* $@

$(call objects,$(LLHTTP_SOURCES)) $(call sanitized,$(LLHTTP_SOURCES)): WARNINGS := -w

# What reads a guest's bytes and a user's rules, and needs neither a socket nor TLS.
EGRESS_PARSERS := $(RULES) $(LLHTTP_SOURCES) \
	$(patsubst %,egress/%.c,chain exchange http_message mask policy secrets sniff)

$(B)/wick-egress: STATIC := $(subst -static-pie,-pie,$(STATIC))
$(B)/wick-egress: $(call objects,$(call sources,egress) $(LLHTTP_SOURCES) seccomp/install.c \
		$(B)/seccomp-filters.c) $(BASE)
	$(call link,-lcares -lssl -lcrypto -ljansson $(patsubst %,-l:lib%.a,cap-ng sodium xxhash))
