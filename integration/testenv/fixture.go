package testenv

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// FixtureVersions lists the Kafka versions that Fixture has.
func FixtureVersions() []string { return []string{"3.9.1", "4.1.1"} }

// Fixture unpacks what a broker of that version wrote (broker/) and what
// Kafka's consumer read from it (expected/) into a new temporary directory,
// which it returns. Files keep their modification times, and the test may
// change them. integration/testdata/README.md describes the contents.
func Fixture(t testing.TB, version string) string {
	t.Helper()
	// Under the race detector, compress/gzip takes several times as long as tar.
	packed, dir := filepath.Join(Root(t), "integration", "testdata", "kafka-"+version+".tar.gz"), t.TempDir()
	if output, err := exec.Command("tar", "-xzf", packed, "--no-same-owner", "-C", dir).CombinedOutput(); err != nil {
		t.Fatalf("unpacking %s: %v: %s", packed, err, output)
	}
	return dir
}
