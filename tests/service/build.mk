SDK := $(B)/venv/sdk

$(SDK)/ready: $(addprefix tests/service/,requirements.txt package.json package-lock.json) | needs-sdk
	$(call step,PIP)
	$(Q)rm -rf $(SDK) && /usr/bin/python3 -m venv $(SDK) && $(SDK)/bin/pip install -q -r $<
	$(Q)cp $(filter %.json,$^) $(SDK) && cd $(SDK) && npm ci --silent --ignore-scripts
	$(Q)touch $@

$(B)/tests/built-in/images: tests/service/make-images templates/make-root | all guest needs-images
	$(call step,MKFS)
	$(Q)tests/service/make-images $(B)/wick $@

SERVICE_FILES := all guest $(SDK)/ready $(B)/tests/built-in/images

# The clients run here, and start the emulated host for the service themselves.
.PHONY: service-test service-soak
service-test: $(SERVICE_FILES) | needs-test
	$(Q)$(SDK)/bin/python -B -m pytest -n 2 --dist loadgroup $(PYTEST_ARGS) -m 'not soak' tests/service

service-soak: $(SERVICE_FILES) | needs-test
	$(Q)$(SDK)/bin/python -B -m pytest -n 2 --dist loadgroup $(PYTEST_ARGS) -m soak tests/service
