# Wick builds on Debian 12, so the jobs that build run in that container. GitHub's x86-64 runners have KVM.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  WICK_CACHE: /var/cache/wick

jobs:
  make:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        # What .ci/run runs, side by side.
        targets: [lint, test, ARCH=aarch64 essential-test]
    container:
      image: debian:12
      # The tests need /dev/kvm, make namespaces and trace processes, and wait for orphans to be reaped.
      options: --privileged --init
    steps:
      - name: Install what the checkout needs
        run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git make zstd
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the upgrade tests build the last release
          persist-credentials: false
      - run: git config --system --add safe.directory '*'
      - name: Let the tests' ordinary users make user namespaces
        run: |
          setting=/proc/sys/kernel/apparmor_restrict_unprivileged_userns
          [ ! -e $setting ] || echo 0 >$setting
      - uses: actions/cache@v4
        with:
          path: ${{ env.WICK_CACHE }}
          key: ${{ matrix.targets }}-${{ hashFiles('guest-kernel-config/*', 'tools/**', 'tests/upgrade/build.mk') }}
          restore-keys: ${{ matrix.targets }}-
      - run: make ${{ matrix.targets }}

  packages:
    name: Packages for ${{ matrix.arch }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      matrix:
        include:
          - {arch: x86_64, folder: build/deb}
          - {arch: aarch64, folder: build/aarch64/deb}
    container: debian:12
    steps:
      - name: Install what the checkout needs
        run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git make zstd
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/cache@v4
        with:
          path: ${{ env.WICK_CACHE }}/guest-kernel
          key: packages-${{ matrix.arch }}-${{ hashFiles('guest-kernel-config/*') }}
      - run: make ARCH=${{ matrix.arch }} deb
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.arch }}
          path: ${{ matrix.folder }}/*.deb
          if-no-files-found: error

  self-test:
    name: Self-test of the installed package
    needs: packages
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    defaults:
      run:
        shell: bash # which fails a pipeline if any part fails
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: packages-x86_64
          path: build/deb
      - name: Install the package
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends ./build/deb/wick_*.deb
          sudo usermod -aG kvm "$USER"
      - name: Run the self-test as an ordinary user
        run: |
          echo '```' >>"$GITHUB_STEP_SUMMARY"
          # sudo picks up the new group.
          sudo -H -u "$USER" wick doctor --self-test | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Run the first commands of docs/containers.md
        run: awk '/^```$/ { exit } found; /^```sh$/ { found = 1 }' docs/containers.md | sh -ex
