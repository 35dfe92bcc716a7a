# Unpacked and not installed, since one would start a registry on this machine, and the other could
# displace its container runtime.
$(B)/tests/docker-registry $(B)/tests/runc: | needs-images
	$(call step,DEB)
	$(Q)tests/images/fetch-program $@

$(B)/tests/debian/index.json: $(addprefix tests/images/,make-debian extract-debian) | needs-images
	$(call step,OCI)
	$(Q)tests/images/make-debian $(@D)

$(B)/tests/pandas.tar: $(addprefix tests/images/,make-pandas extract-debian) | needs-images
	$(call step,TAR)
	$(Q)tests/images/make-pandas $@

.PHONY: image-test
image-test: $(B)/tests/sandbox-api
image-test: all $(B)/tests/docker-registry $(B)/tests/debian/index.json | needs-test needs-guest needs-images
	$(Q)$(PYTEST) tests/images

$(B)/tests/store/images/%/disk: tests/images/make-% tests/images/extract-debian | all needs-images
	$(call step,MKFS)
	$(Q)$< $(B)/wick $(B)/tests/store
