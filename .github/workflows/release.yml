# Pushing the tag vVERSION runs CI, and drafts a release with the packages that it has built.
name: Release

on:
  push:
    tags: ['v*']

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  draft:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: packages-*
          merge-multiple: true
          path: release
      - name: Check the version, and take its notes from the changelog
        run: |
          version=${GITHUB_REF_NAME#v}
          if ! grep -qxF "#define WICK_VERSION \"$version\"" base/version.h; then
            echo "::error::base/version.h does not say $version; correct it or the tag"
            exit 1
          fi
          awk -v heading="## $version" '/^## / { found = $0 == heading; next } found' CHANGELOG.md >notes.md
          if [ ! -s notes.md ]; then
            echo "::error::CHANGELOG.md has no section '## $version'; remove 'not yet released' from its heading"
            exit 1
          fi
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd release && sha256sum -- *.deb >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "Wick ${GITHUB_REF_NAME#v}" \
            --notes-file notes.md release/*
