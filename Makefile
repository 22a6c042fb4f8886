# Python packages and all servers go into .venv. Only the tests' clients are installed system-wide.
VENV := .venv
BIN := $(VENV)/bin
CHECK_VERSION := -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null
# The version in .python-version comes first, since `make fuzz` needs it. All else runs on later ones.
PYTHON ?= $(shell for name in python$$(cat .python-version) python3 python3.15; do \
	$$name $(CHECK_VERSION) && echo $$name && break; done)
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder
SOURCES := cli core deploy gateway keyserver lab loadtest milter sandbox
SERVERS := opendkim exim4-daemon-heavy libnss-wrapper dovecot-imapd dovecot-pop3d postfix postgresql prometheus prometheus-alertmanager slapd
CLIENTS := chromium curl firefox-esr git gnupg iproute2 openssl sq systemd util-linux $(shell cat thunderbird-addon/debian-packages.txt)

# The tests start hundreds of processes, each of which would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: addon demo test test-slow test-quick test-unit test-programs lint tools bench lab wheel fuzz vectors constraints

demo: $(VENV)/installed
	$(BIN)/twinseal demo

test:
	$(MAKE) --jobs 2 --output-sync lint test-programs
	$(PYTEST) -m 'not slow'

# The longest tests, and second variants of others. Run them before a release.
test-slow: $(VENV)/installed-dev test-programs
	$(PYTEST) -m slow

# Lint, types and the unit tests. These need no root, no server and no Node.
test-quick:
	$(MAKE) --jobs 2 --output-sync lint test-unit

test-unit: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal tests/unit

test-programs: $(VENV)/debian/unpacked $(VENV)/conda $(VENV)/compose $(VENV)/minio
	tools/install-debian.sh $(CLIENTS)
	$(MAKE) --jobs 1 -C thunderbird-addon lint test xpi

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

addon:
	$(MAKE) -C thunderbird-addon xpi

tools: $(VENV)/installed $(VENV)/debian/unpacked

bench: tools addon $(VENV)/installed-dev $(VENV)/conda
	$(BIN)/python -m compileall -q $(SOURCES)
	$(BIN)/twinseal bench

lab: $(VENV)/installed-dev
	$(BIN)/twinseal lab

wheel: $(VENV)/installed-dev addon
	TWINSEAL_ADDON=ready $(BIN)/python -m build --wheel

# Ten minutes for each target, one on each core, or FUZZ='--seconds 60'. .fuzz/ keeps what it finds.
# It needs Python 3.14: atheris has no build for 3.15.
fuzz: addon $(VENV)/installed-dev
	$(PIP) --only-binary atheris -e '.[fuzz]'
	PYTHONPATH=tests $(BIN)/python -c 'from fuzz.targets import TARGETS; print(*TARGETS)' | \
	  PYTHONPATH=tests xargs -n 1 -P $$(nproc) $(BIN)/python -m fuzz $(FUZZ)

vectors: $(VENV)/installed-dev
	PYTHONPATH=tests $(BIN)/python -m vectors.generate

constraints: $(VENV)/installed-dev
	$(PIP) -e '.[fuzz]'
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

# An environment with too old a Python is replaced. The unpacked servers in it stay.
$(VENV)/created: .python-version
	@$(BIN)/python $(CHECK_VERSION) || { \
	  $(or $(PYTHON),false) $(CHECK_VERSION) || { echo "Install Python 3.14 or later, or name it: make PYTHON=PATH" >&2; exit 1; }; \
	  [ ! -e $(VENV)/pyvenv.cfg ] || rm -rf $(VENV)/bin $(VENV)/lib; \
	  $(or $(PYTHON),false) -m venv $(VENV); }
	@touch $@

$(VENV)/installed: pyproject.toml constraints.txt $(VENV)/created
	$(PIP) -e .
	$(BIN)/python -m compileall -q $(SOURCES)
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(PIP) -e '.[dev]'
	touch $@

$(VENV)/debian/unpacked: tools/unpack-debian.sh Makefile | $(VENV)/created
	tools/unpack-debian.sh "$(abspath $(@D))" $(SERVERS)
	mkdir -p $(@D) && touch $@

# GnuPG 2.5, the peer to beat. Without micromamba, the tests and `twinseal bench` say that it is missing.
$(VENV)/conda: | $(VENV)/created
	-micromamba create --quiet --yes --prefix "$(abspath $@)" -c conda-forge 'gnupg>=2.5'

# `docker compose config` needs no engine. Without micromamba, the tests use Docker's own plugin.
$(VENV)/compose: | $(VENV)/conda
	-micromamba create --quiet --yes --prefix "$(abspath $@)" -c conda-forge docker-compose

# An S3-compatible server, for the link store's tests.
$(VENV)/minio: | $(VENV)/compose
	-micromamba create --quiet --yes --prefix "$(abspath $@)" -c conda-forge minio-server
