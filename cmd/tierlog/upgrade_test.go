package main

import (
	"io/fs"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/internal/exit"
)

// objects returns the archive's contents by key.
func (s site) objects() map[string]string {
	objects := map[string]string{}
	must(s.t, fs.WalkDir(os.DirFS(s.archive), ".", func(key string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			objects[key] = readFile(s.t, s.archive, key)
		}
		return err
	}))
	return objects
}

func (s site) hasObjects(want map[string]string) {
	s.t.Helper()
	if got := s.objects(); !maps.Equal(got, want) {
		s.t.Errorf("the archive has changed. It had %q, and has %q", slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(got)))
	}
}

func (s site) logs() []string { return glob(s.t, s.archive, "topics/*/*/*/*.log") }

func TestUpgradeRaisesEachDocumentOnceAndRewritesNoRecord(t *testing.T) {
	s := newSite(t)
	s.run(exit.Failed, "upgrade").says("no archive found")
	s.offload(exit.Done, "--topics orders")
	before, logs := s.objects(), s.logs()
	s.run(exit.Done, "upgrade --dry-run").printsExactly("Would raise tierlog.json, 1 topic list and 3 manifests to format 2.\n")
	s.run(exit.Done, "upgrade --dry-run --json").prints(`"root": true`, `"topics": 1`, `"manifests": 3`)
	s.hasObjects(before)

	s.run(exit.Done, "upgrade").printsExactly("Raised tierlog.json, 1 topic list and 3 manifests to format 2.\n").saysNothing()
	if after := s.logs(); !slices.Equal(after, logs) {
		t.Errorf("the objects are now %q", after)
	}
	upgraded := s.objects()
	s.run(exit.Done, "upgrade").printsExactly("The archive has format 2 already.\n")
	s.hasObjects(upgraded)
	s.run(exit.Done, "consume -t orders --format json").printsExactly(s.archivedOrders())
}

func TestAnUpgradeThatMeetsDamageSaysItIsNotFinished(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	path := glob(t, s.archive, "topics/orders/*/1/manifest.json")[0]
	sound := readFile(t, path)
	writeFile(t, path, "{")
	s.run(exit.Corrupt, "upgrade").says("not finished", "manifest.json", "tierlog repair")
	writeFile(t, path, sound)
	s.run(exit.Done, "upgrade").prints("0 topic lists and 1 manifest ")
}

func TestAFormat1ArchiveRefusesCompressionEncryptionAndErase(t *testing.T) {
	s, k := newSite(t), newKeyring(t)
	s.offload(exit.Done, "--topics orders")
	before := s.objects()
	for _, packing := range []string{" --archive-compression zstd", k.flag()} {
		for _, command := range []string{"offload --log-dir " + s.broker, "produce -t t --log-dir " + t.TempDir(), "repack", "repack --dry-run"} {
			s.run(exit.Failed, command+packing).says("format 1", "run tierlog upgrade")
		}
	}
	s.sidecarUntilLogged("run tierlog upgrade", "--archive-compression", "zstd")
	s.run(exit.Failed, "erase -t orders --key alice").says("format 1", "run tierlog upgrade")
	s.hasObjects(before)
}
