#!/usr/bin/env bash
# Installs the pinned programs that the tests need into .tools/, and nowhere
# else. A tool whose pin has not changed is left alone.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.tools

# Kafka's version is in scripts/kafka/pom.xml.
conda_packages=(
	minio-server=2025.01.20.14.49.07
	minio-client=2025.08.13.08.35.41
	golangci-lint=2.12.2
	kafkacat=1.7.1
	librdkafka=2.13.2
)
# A second store, for the drivers' test suite.
seaweedfs_package=seaweedfs=4.18
# These check the files in deploy/.
deploy_packages=(
	docker-compose=5.5.1
	kustomize=5.8.1
)

have() { command -v "$1" >/dev/null; }

# Names everything that is missing at once, so that one trip fixes it.
check_prerequisites() {
	local missing=() cc=cc java_major
	if have go; then
		cc=$(go env CC)
	else
		missing+=("Go 1.26 or later: https://go.dev/dl/")
	fi
	have "${cc%% *}" ||
		missing+=("a C compiler, for the race detector: apt install gcc, or xcode-select --install")
	java_major=$(javac -version 2>&1 | sed -n 's/^javac \([0-9]*\).*/\1/p') || true
	have java && [ "${java_major:-0}" -ge 17 ] ||
		missing+=("a JDK, 17 or later (java and javac), to run Kafka: apt install default-jdk-headless, or brew install openjdk")
	have mvn ||
		missing+=("Maven (mvn), to download Kafka: apt install maven, or brew install maven")
	have micromamba ||
		missing+=("micromamba, to download MinIO, SeaweedFS and the linters: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html")
	have promtool || have apt-get ||
		missing+=("promtool, to test the alerts: brew install prometheus, or https://prometheus.io/download/")
	if [ ${#missing[@]} -gt 0 ]; then
		echo "Install these first (make test-short needs only Go and gzip):"
		printf '  - %s\n' "${missing[@]}"
		exit 1
	fi >&2
}

# ensure NAME PIN runs install_NAME on an empty .tools/NAME, unless that holds
# PIN already. The pin is written last, so an interrupted install starts over.
ensure() {
	local dir=$tools/$1
	[ "$(cat "$dir/.pin" 2>/dev/null)" = "$2" ] && return
	echo "installing .tools/$1" >&2
	rm -rf "$dir"
	"install_$1" "$dir"
	echo "$2" >"$dir/.pin"
}

install_conda() {
	micromamba create -q -y -p "$1" -c conda-forge "${conda_packages[@]}"
}

install_deploy() {
	micromamba create -q -y -p "$1" -c conda-forge "${deploy_packages[@]}"
}

install_seaweedfs() {
	micromamba create -q -y -p "$1" -c conda-forge "$seaweedfs_package"
}

# private_apt DIR ARGS... runs apt-get with its state in DIR/apt, which needs no root.
private_apt() {
	mkdir -p "$1/apt/partial"
	apt-get -qq -o "Dir::State::Lists=$1/apt" -o "Dir::Cache=$1/apt" -o "APT::Sandbox::User=$(id -un)" "${@:2}"
}

# conda-forge's prometheus has no promtool, so this one is the system's: from
# the PATH, or else unpacked from the distribution's package.
install_promtool() (
	mkdir -p "$1"
	cd "$1"
	if have promtool; then
		cp "$(command -v promtool)" promtool
	else
		private_apt "$1" update
		# Until Debian 13 it was part of prometheus.
		private_apt "$1" download promtool 2>/dev/null || private_apt "$1" download prometheus
		dpkg-deb -x ./*.deb apt
		mv apt/usr/bin/promtool .
	fi
	rm -rf apt ./*.deb
)

# copy_jars POM DIR
copy_jars() {
	mvn -q -B -f "$1" dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$2"
}

install_kafka() { copy_jars scripts/kafka/pom.xml "$1"; }

install_mirror() { copy_jars scripts/kafka/mirror-maker.xml "$1"; }

install_classes() {
	javac -proc:none -cp "$tools/kafka/*" -d "$1" scripts/kafka/*.java
}

# A broker writes the class data sharing archive, which suits only this JVM and these jars.
install_cds() {
	mkdir -p "$1"
	CGO_ENABLED=0 go test -count=1 -vet=off -tags cds -run '^TestWriteClassArchive$' ./integration/testenv >&2
}

check_prerequisites
mkdir -p "$tools/bin"
ensure conda "${conda_packages[*]}"
for program in minio mc golangci-lint kcat; do
	ln -sf "../conda/bin/$program" "$tools/bin/$program"
done
ensure deploy "${deploy_packages[*]}"
for program in docker-compose kustomize; do
	ln -sf "../deploy/bin/$program" "$tools/bin/$program"
done
ensure seaweedfs "$seaweedfs_package"
ln -sf ../seaweedfs/bin/weed "$tools/bin/weed"
ensure promtool system
ln -sf ../promtool/promtool "$tools/bin/promtool"
ensure kafka "$(cksum <scripts/kafka/pom.xml)"
ensure mirror "$(cksum <scripts/kafka/mirror-maker.xml)"
ensure classes "$(cat scripts/kafka/pom.xml scripts/kafka/*.java | cksum)"
ensure cds "$({ java -version 2>&1; ls -lL "$tools"/kafka/*.jar; } | cksum)"
