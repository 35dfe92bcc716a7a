# Static, so that it runs on the emulated host as it is. go.sum pins every module that Go fetches.
GO := cd tests/clients && CGO_ENABLED=0 GOARCH=$(DEBIAN_ARCH) go

$(B)/tests/go-sdk: $(wildcard tests/clients/*.go tests/clients/go.*) | needs-go
	$(call step,GO)
	$(Q)$(GO) build -buildvcs=false -o $(abspath $@) .

TEST_FILES += $(B)/tests/go-sdk
