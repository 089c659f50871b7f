package main

import (
	"os"
	"testing"
)

func TestVerifyRepairsEveryObjectFromARealBroker(t *testing.T) {
	s := newSite(t)
	s.run(exitFailed, "verify").says(s.archive, "no archive")
	s.offload(exitDone, "")
	s.run(exitDone, "verify --deep --log-dir "+s.broker).prints(" 0 problems")
	objects := map[string]string{}
	for _, path := range append(glob(t, s.archive, "topics/*/*/*/*.log"), glob(t, s.archive, "topics/*/*/*/*.idx")...) {
		objects[path] = readFile(t, path)
		must(t, os.Remove(path))
	}
	s.run(exitCorrupt, "verify").prints("it is missing", "--log-dir")
	s.run(exitCorrupt, "verify --dry-run --log-dir "+s.broker).prints("repairable")
	s.run(exitDone, "verify --json --log-dir "+s.broker).prints(`"repaired": true`)
	for path, want := range objects {
		if readFile(t, path) != want {
			t.Errorf("%s came back changed", path)
		}
	}
}

func TestVerifyGoesOnPastDamage(t *testing.T) {
	s := newSite(t)
	s.offload(exitDone, "--topics orders|codec-lz4|codec-gzip")
	flipByte(t, glob(t, s.archive, "topics/orders/*/0/*.log")[0], 100)
	s.run(exitDone, "verify")
	s.run(exitFailed, "verify -t order").says(`"order"`)
	writeFile(t, glob(t, s.archive, "topics/orders/*/1/manifest.json")[0], "{")
	writeFile(t, glob(t, s.archive, "topics/codec-lz4/topic.json")[0], "{")
	must(t, os.Remove(glob(t, s.archive, "topics/codec-gzip/topic.json")[0]))
	s.run(exitCorrupt, "verify --deep").prints("1/manifest.json", "codec-lz4/topic.json", "codec-gzip/topic.json", "block's checksum", "4 problems")
}
