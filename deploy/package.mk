# `make package` writes a .deb, an .rpm and a tarball for each machine into target/packages. It needs no root.

# This machine's own comes first: its build writes the manual for all.
HOST_MACHINE := $(shell uname -m)
MACHINES := $(HOST_MACHINE) $(filter-out $(HOST_MACHINE),x86_64 aarch64)
FORMATS := deb rpm tar
# RHEL 8's. A static build would run anywhere, but could not load NVML.
GLIBC := 2.28

BUILDS := $(or $(CARGO_TARGET_DIR),target)
ZIG := $(TOOLS)/zig/bin
binary_for = $(BUILDS)/$1-unknown-linux-gnu/release/gpusweep

.PHONY: package package-tools $(MACHINES:%=package-%)

package: $(MACHINES:%=package-%)

$(filter-out package-$(HOST_MACHINE),$(MACHINES:%=package-%)): package-$(HOST_MACHINE)

$(MACHINES:%=package-%): package-%: package-tools
	[ -d "$$(rustc --print target-libdir --target $*-unknown-linux-gnu)" ] || rustup target add $*-unknown-linux-gnu
	PATH='$(ZIG)':"$$PATH" cargo zigbuild --release --locked --target $*-unknown-linux-gnu.$(GLIBC)
	GLIBC=$(GLIBC) NATIVE='$(call binary_for,$(HOST_MACHINE))' deploy/packaging/pack '$(call binary_for,$*)' target/packages $(FORMATS)

package-tools:
	@mkdir -p '$(TOOLS)/bin'
	[ -x '$(ZIG)/cargo-zigbuild' ] || { python3 -m venv '$(TOOLS)/zig' && '$(ZIG)/pip' install --quiet cargo-zigbuild==0.25.1 ziglang==0.17.1; }
	$(if $(filter rpm,$(FORMATS)),$(call fetch,rpmbuild,rpm-tools))
