SERVICE := $(call sources,service service/mcp cli/service) cli/dispatch.c cli/emulate.c cli/options.c \
	cli/print.c egress/http_message.c $(LLHTTP_SOURCES)

$(B)/wick-service: STATIC := $(subst -static-pie,-pie,$(STATIC))
$(B)/wick-service: $(call objects,$(SERVICE) $(SANDBOX)) $(B)/libwick.a $(BASE)
	$(call link,-lmicrohttpd -lsqlite3 -lz $(SANDBOX_LIBRARIES))

all: $(B)/wick-service
