# The Go peer of `make bench-real`. It has the library of the release that `plan` answers for there.
FIRST_FIT_LIBRARY := v0.34.3

.PHONY: bench-peer

bench-peer: build/first-fit/first-fit .venv/installed
	$(BIN)/python -m bench.fleet --peer

build/first-fit/first-fit: $(wildcard tools/first-fit/*)
	rm -rf $(@D) && mkdir -p $(@D) && cp tools/first-fit/*.go $(@D)
	cd $(@D) && go mod init first-fit && go get k8s.io/dynamic-resource-allocation@$(FIRST_FIT_LIBRARY) && go mod tidy && go build
