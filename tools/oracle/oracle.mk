# Upstream's allocator library as an oracle. It needs Go 1.26: see docs/internals/development.md.
ORACLE_RELEASES := 1.35 1.36 1.37
ORACLE_LIBRARY_1.35 := v0.35.12
ORACLE_LIBRARY_1.36 := v0.36.8
ORACLE_LIBRARY_1.37 := v0.37.4
ORACLES := $(ORACLE_RELEASES:%=build/oracle/%/oracle)

.PHONY: oracle test-oracle record-oracle

oracle: $(ORACLES)

test-oracle: $(ORACLES) .venv/installed-dev
	$(BIN)/python -m tests.oracle compare

record-oracle: $(ORACLES) .venv/installed-dev
	$(BIN)/python -m tests.oracle record

# A module can require only one version of the library, so each release gets a module of its own.
build/oracle/%/oracle: $(wildcard tools/oracle/*.go) tools/oracle/oracle.mk
	rm -rf $(@D) && mkdir -p $(@D) && cp tools/oracle/*.go $(@D)
	cd $(@D) && go mod init oracle && go get k8s.io/dynamic-resource-allocation@$(ORACLE_LIBRARY_$*) && go mod tidy && go build
