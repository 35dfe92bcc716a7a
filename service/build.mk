SERVICE := $(call sources,service service/* service/fleet/* cli/mcp cli/service) cli/dispatch.c \
	cli/emulate.c cli/options.c cli/print.c proto/http_message.c $(LLHTTP_SOURCES)

$(B)/wick-service: STATIC := $(subst -static-pie,-pie,$(STATIC))
$(B)/wick-service: $(call objects,$(SERVICE) $(SANDBOX)) $(B)/libwick.a $(BASE)
	$(call link,-lcrypto -lcurl -lexpat -lm -lmicrohttpd -lsqlite3 -lssl -lz -lzstd $(SANDBOX_LIBRARIES))

all: $(B)/wick-service
