#!/usr/bin/env bash
# Tries each way to get tierlog, outside the checkout: this platform's archive in
# dist/, a build from a clone, go install, and the library in another module.
# All but the first see only what is committed.
set -euo pipefail
cd "$(dirname "$0")/.."
repo=$PWD
module=$(go list -m)
platform=$(go env GOHOSTOS)_$(go env GOHOSTARCH)

fail() {
	echo "dist-check: $*" >&2
	exit 1
}
[ -f dist/SHA256SUMS ] || fail "there is no dist/SHA256SUMS: run make dist first"

work=$(mktemp -d)
# Go makes a module cache read-only.
trap 'chmod -R u+w "$work" && rm -rf "$work"' EXIT
cd "$work"
for variable in ${!TIERLOG_*}; do unset "$variable"; done
export CGO_ENABLED=0 GOWORK=off GOFLAGS='-trimpath -buildvcs=auto'

git clone -q "file://$repo" clone
broker=$work/clone/integration/testdata/broker

# The sample's orders-0 is not compressed, so the values in its rolled segments
# can be had without tierlog.
segments=("$broker"/orders-0/*.log)
rolled=$((${#segments[@]} - 1))
cat "${segments[@]:0:rolled}" | LC_ALL=C grep -a -o '{"order[[:print:]]*}' >expected
[ "$(wc -l <expected)" -eq "$((10#$(basename "${segments[rolled]}" .log)))" ] ||
	fail "the sample's segments do not give one value for each rolled offset"

main_job() { # PROGRAM VERSION
	local archive
	archive=$(mktemp -d "$work/archive.XXXXXX")
	"$1" --version | tee version
	grep -qF "tierlog version $2" version || fail "the version should begin with $2"
	"$1" offload --log-dir "$broker" --archive "$archive"
	"$1" ls --archive "$archive" >listing
	for topic in orders page-views payments; do
		grep -q "^$topic" listing || fail "ls leaves out $topic"
	done
	"$1" consume --archive "$archive" --topic orders --partition 0 | cmp - expected
	"$1" verify --deep --archive "$archive"
}

echo "== the archive for $platform"
sha256=(shasum -a 256)
command -v shasum >/dev/null || sha256=(sha256sum)
(cd "$repo/dist" && "${sha256[@]}" -c SHA256SUMS)
name=$(basename "$repo"/dist/tierlog_*_"$platform".tar.gz .tar.gz)
tar -xzf "$repo/dist/$name.tar.gz"
for file in LICENSE README.md docs/format.md completions/{tierlog.bash,_tierlog,tierlog.fish}; do
	[ -s "$name/$file" ] || fail "the archive lacks $file"
done
main_job "./$name/tierlog" "v$(echo "$name" | cut -d _ -f 2) "

echo "== a build from a clone"
make -s -C clone build
main_job clone/tierlog v

# Go now fetches the module from the clone as it would from its host, and so
# refuses the same file names and directives. It gets a module cache of its own,
# which fills from the usual one, so that the made-up release stays here.
release=v0.999.0
git -C clone tag "$release"
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$work/clone.insteadOf" GIT_CONFIG_VALUE_0="https://$module"
GOPROXY="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"
export GOPROXY GOMODCACHE=$work/modules GOPRIVATE=$module GIT_ALLOW_PROTOCOL=file

echo "== go install"
GOBIN=$work/bin go install "$module/cmd/tierlog@$release" 2>install.log || fail "$(cat install.log)"
main_job bin/tierlog "$release "

echo "== the library in another module"
mkdir importer
cp "$repo/scripts/dist-importer/main.go" importer
(cd importer && go mod init example.com/importer && go get "$module/tier@$release" "$module/tier/bucket/filesystem@$release") 2>get.log ||
	fail "$(cat get.log)"
go build -C importer -o ../bin/importer
bin/importer "$work/data" <expected >imported
cmp imported expected
if go version -m bin/importer | grep -E 'aws-sdk|minio-go'; then
	fail "a program with the filesystem driver alone links an S3 SDK"
fi
echo "ok"
