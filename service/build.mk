SERVICE_SOURCES := $(call sources,service service/* service/fleet/*)
SERVICE := $(SERVICE_SOURCES) $(call sources,cli/mcp cli/service) cli/dispatch.c cli/emulate.c \
	cli/subcommand_options.c cli/print.c proto/http_message.c $(LLHTTP_SOURCES)
SERVICE_LIBRARIES := -lcrypto -lcurl -lexpat -lm -lmicrohttpd -lsqlite3 -lssl -lz -lzstd \
	$(SANDBOX_LIBRARIES)

$(B)/wick-service: STATIC := $(subst -static-pie,-pie,$(STATIC))
$(B)/wick-service: $(call objects,$(SERVICE) $(SANDBOX)) $(BASE)
	$(call link,$(SERVICE_LIBRARIES))

all: $(B)/wick-service
