RUFF_VERSION := 0.12.12
RUFF := $(B)/venv/ruff-$(RUFF_VERSION)/bin/ruff

OTHER_ARCH := $(filter-out $(ARCH),x86_64 aarch64)
SOURCE_FILES := $(shell find * .ci \( -path $(B) -o -name __pycache__ \) -prune -o -type f -print)
C_FILES := $(filter %.c,$(SOURCE_FILES))
H_FILES := $(filter %.h,$(SOURCE_FILES))
SCRIPTS = $(shell grep -lE '^\#!.*(bash|[ /]sh)$$' $(filter-out %.md,$(SOURCE_FILES))) packaging/wick.bash

$(RUFF): | needs-lint
	$(call step,PIP)
	$(Q)/usr/bin/python3 -m venv $(@D:/bin=) && $(@D)/pip install -q ruff==$(RUFF_VERSION)

MYPY_VERSION := 1.15.0
MYPY := $(B)/venv/mypy-$(MYPY_VERSION)/bin/mypy

$(MYPY): | needs-lint
	$(call step,PIP)
	$(Q)/usr/bin/python3 -m venv $(@D:/bin=) && $(@D)/pip install -q mypy==$(MYPY_VERSION)

# Later versions need a newer Go than Debian 12's.
ACTIONLINT_VERSION := 1.7.7
ACTIONLINT := $(B)/go/actionlint-$(ACTIONLINT_VERSION)/actionlint

$(ACTIONLINT): | needs-go
	$(call step,GO)
	$(Q)CGO_ENABLED=0 GOBIN=$(abspath $(@D)) go install github.com/rhysd/actionlint/cmd/actionlint@v$(ACTIONLINT_VERSION)

$(B)/tidy/libwick/%.ok: LANGUAGE += -DWICK_PROGRAMS='""'
$(B)/tidy/libwick/examples/%.ok $(B)/tidy/tests/library/%.ok: LANGUAGE += -Ilibwick
# Each architecture's files are read as its compiler would.
$(B)/tidy/seccomp/%.ok: LANGUAGE += $(POLICIES)
$(B)/tidy/tests/hostile/%.ok: LANGUAGE += -Itests/hostile/$(if $(FOREIGN),$(OTHER_ARCH),$(ARCH))
$(foreach file,$(C_FILES),$(if $(findstring $(OTHER_ARCH),$(file)),$(B)/tidy/$(file:.c=.ok))): \
	FOREIGN := --target=$(OTHER_ARCH)-linux-gnu --sysroot=$$(WICK_ARCH=$(OTHER_ARCH) tools/foreign-root)
$(B)/tidy/%.ok: %.c $(H_FILES) .clang-tidy | needs-build needs-lint needs-cross-$(OTHER_ARCH)
	$(call step,TIDY)
	$(Q)tools/tidy $< $(FOREIGN) $(LANGUAGE) && touch $@

lint: $(patsubst %.c,$(B)/tidy/%.ok,$(C_FILES)) $(RUFF) $(MYPY) $(ACTIONLINT) | needs-lint needs-go
	$(Q)clang-format-19 --dry-run --Werror $(C_FILES) $(H_FILES)
	$(Q)shellcheck $(SCRIPTS)
	$(Q)$(RUFF) check --quiet . && $(RUFF) format --quiet --diff .
	$(Q)$(MYPY) --no-error-summary --cache-dir=$(B)/mypy-cache guest/templates tools
	$(Q)changes=$$(gofmt -d tests/clients) && [ -z "$$changes" ] || { echo "$$changes"; false; }
	$(Q)$(GO) vet .
	$(Q)$(ACTIONLINT) .github/workflows/*.yml
	$(Q)tools/check-includes
	$(Q)tools/check_style.py $(filter-out tests/hostile/%,$(C_FILES)) -- $(LANGUAGE) $(POLICIES) -Ilibwick
	@echo 'Lint found nothing.'

format: $(RUFF) | needs-lint needs-go
	$(Q)clang-format-19 -i $(C_FILES) $(H_FILES)
	$(Q)$(RUFF) check --quiet --fix-only . && $(RUFF) format --quiet .
	$(Q)gofmt -w tests/clients
