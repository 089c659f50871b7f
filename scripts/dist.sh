#!/usr/bin/env bash
# Writes a static archive for each platform, and SHA256SUMS, to dist/. The
# version is the one that Go stamps: the commit's tag, or else its date and hash,
# with +dirty if the checkout has changes. So tag a release first.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/dist" "$work/completions"

build() { # OS ARCH
	CGO_ENABLED=0 GOOS=$1 GOARCH=$2 go build -trimpath -buildvcs=true -ldflags '-s -w' -o "$work/$1_$2/tierlog" ./cmd/tierlog
}
version_of() { go version -m "$1" | awk '$1 == "mod" { print $3 }'; }

os=$(go env GOHOSTOS) arch=$(go env GOHOSTARCH)
build "$os" "$arch"
native=$work/${os}_$arch/tierlog
version=$(version_of "$native")
if [[ $version != v* ]]; then
	echo "Go found no version to stamp: run make dist in a git clone." >&2
	exit 1
fi
"$native" completion bash >"$work/completions/tierlog.bash"
"$native" completion zsh >"$work/completions/_tierlog"
"$native" completion fish >"$work/completions/tierlog.fish"

# An archive names no user of this machine, and has none of macOS's attributes.
if [[ $(tar --version) == *GNU* ]]; then
	tar_flags=(--owner 0 --group 0 --numeric-owner)
else
	tar_flags=(--uid 0 --gid 0 --numeric-owner --no-xattrs)
fi

for platform in linux_amd64 linux_arm64 darwin_amd64 darwin_arm64; do
	name=tierlog_${version#v}_$platform
	echo "building $name" >&2
	build "${platform%_*}" "${platform#*_}"
	if [ "$(version_of "$work/$platform/tierlog")" != "$version" ]; then
		echo "The checkout changed during the build: run make dist again." >&2
		exit 1
	fi
	mv "$work/$platform" "$work/$name"
	cp -R LICENSE README.md docs deploy "$work/completions" "$work/$name"
	COPYFILE_DISABLE=1 tar "${tar_flags[@]}" -czf "$work/dist/$name.tar.gz" -C "$work" "$name"
done

sha256=(shasum -a 256)
command -v shasum >/dev/null || sha256=(sha256sum)
(cd "$work/dist" && "${sha256[@]}" -- *.tar.gz >SHA256SUMS)
rm -rf dist
mv "$work/dist" dist
cat dist/SHA256SUMS
