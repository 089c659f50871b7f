package restore

import (
	"errors"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// lose deletes an object of the current history's extent that holds offset.
func (l lost) lose(offset int64, extension string) {
	s, err := (&Plan{Topic: "t", TopicID: lostID}).open(l.Context(), l.archive, 0)
	l.ok(err)
	for extent, err := range s.extents(l.Context(), offset, offset+1) {
		l.ok(err)
		l.ok(l.bucket.Delete(l.Context(), strings.TrimSuffix(extent.Key, ".log")+extension))
	}
}

// findsDamage checks that the look at the objects and the reading of the batches agree.
func (l lost) findsDamage(choice Choice, want bool) {
	l.Helper()
	// An offload has left some blocks in the cache of l.archive.
	archive, err := tier.Open(l.Context(), l.bucket, tier.Options{CacheBytes: 1 << 20})
	l.ok(err)
	defer archive.Close()
	l.archive = archive
	plan := l.plan(choice)
	checkErr := plan.checkObjects(l.Context(), l.archive)
	var readErr error
	for _, err := range plan.Batches(l.Context(), l.archive, plan.Partitions[0]) {
		readErr = err
	}
	for _, err := range []error{checkErr, readErr} {
		if (err != nil) != want || errors.Is(err, record.ErrCorrupt) != want {
			l.Errorf("%+v: the check gives %v, and the read %v", plan.Partitions[0], checkErr, readErr)
		}
	}
}

func TestALostObjectIsFoundOnlyIfThePlanReadsIt(t *testing.T) {
	for _, extension := range []string{".log", ".idx"} {
		l := newLost(t).write(0, 0).offload().write(0, 0).offload().write(0, 0).offload()
		l.lose(10, extension)
		l.findsDamage(Choice{}, true)
		l.findsDamage(Choice{FromOffset: new(int64(19))}, true)
		l.findsDamage(Choice{FromOffset: new(int64(20))}, false)
		l.findsDamage(Choice{UntilOffset: new(int64(10))}, false)
	}
}

func TestALostObjectOfAnotherHistoryDoesNotMatter(t *testing.T) {
	l := newLost(t).write(0).offload().write(0).offload()
	l.ok(l.log.Truncate(t.Context(), 5))
	l.ok(l.log.BeginEpoch(t.Context(), 1))
	l.write(0).offload().lose(5, ".log")
	l.findsDamage(Choice{}, true)
	l.findsDamage(Choice{Superseded: 1}, false)
}
