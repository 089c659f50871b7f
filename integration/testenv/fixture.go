package testenv

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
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
	// Under the race detector, compress/gzip takes several times as long as gzip.
	packed := filepath.Join(Root(t), "integration", "testdata", "kafka-"+version+".tar.gz")
	unzipped, err := exec.Command("gzip", "-dc", packed).Output()
	if err != nil {
		t.Fatalf("gzip -dc %s: %v", packed, err)
	}

	dir := t.TempDir()
	entries := tar.NewReader(bytes.NewReader(unzipped))
	for {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		must(t, err)
		path := filepath.Join(dir, entry.Name)
		if entry.Typeflag == tar.TypeDir {
			must(t, os.MkdirAll(path, 0o755))
			continue
		}
		file, err := os.Create(path)
		must(t, err)
		_, err = io.Copy(file, entries)
		must(t, errors.Join(err, file.Close(), os.Chtimes(path, entry.ModTime, entry.ModTime)))
	}
}
