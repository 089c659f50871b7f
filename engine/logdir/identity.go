package logdir

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
)

// watermarkMargin covers the time between a broker's collecting its high
// watermarks and writing them, and the coarseness of file times.
const watermarkMargin = 100 * time.Millisecond

// identity is what distinguishes one history of a partition from another.
type identity struct {
	dir     fs.FileInfo
	topicID parsed[string]
	epochs  parsed[[]checkpoint.Epoch]
}

func readIdentity(path string) (id identity, err error) {
	id.dir, err = os.Stat(path)
	if err != nil {
		return id, err
	}
	id.topicID, err = parseFile(filepath.Join(path, checkpoint.TopicIDFile), checkpoint.ParseTopicID)
	if err != nil {
		return id, err
	}
	id.epochs, err = parseFile(filepath.Join(path, checkpoint.EpochFile), checkpoint.ParseEpochs)
	return id, err
}

// sameTopic looks at the directory too, since a topic from before Kafka 2.8 has no id.
func (id identity) sameTopic(other identity) bool {
	return os.SameFile(id.dir, other.dir) && id.topicID.value == other.topicID.value
}

func (id identity) equal(other identity) bool {
	return id.sameTopic(other) && slices.Equal(id.epochs.value, other.epochs.value)
}

// latestEpoch is -1 if the replica has no leader epoch.
func (id identity) latestEpoch() int32 {
	if epochs := id.epochs.value; len(epochs) > 0 {
		return epochs[len(epochs)-1].Epoch
	}
	return -1
}

// continues reports whether id has the same history as earlier, apart from deleted old records.
func (id identity) continues(earlier identity) bool {
	now, then := id.epochs.value, earlier.epochs.value
	if !id.sameTopic(earlier) {
		return false
	}
	if len(now) == 0 || len(then) == 0 {
		return len(now) == len(then)
	}
	last, was := now[len(now)-1], then[len(then)-1]
	// Trimming moves an epoch's start only once it has removed all before it.
	return last == was || len(now) == 1 && last.Epoch == was.Epoch && last.StartOffset > was.StartOffset
}

// ownsLogStart reports whether a log start offset, from a checkpoint written at that time, belongs
// to this history. The checkpoint has no topic ids, and keeps the entry of a deleted topic of the
// same name until it is next written. A broker trims the leader epochs whenever it moves the log
// start, so they are the better evidence: unlike file times, they survive a copy.
func (id identity) ownsLogStart(logStart int64, written time.Time) bool {
	if epochs := id.epochs.value; len(epochs) > 0 {
		return epochs[0].StartOffset >= logStart
	}
	return !written.Before(id.topicID.modTime())
}

// historyClock remembers when a partition's history last changed. The time of
// the epoch file alone would not do: retention rewrites it at every trim, which
// may be more often than the high watermarks are written.
type historyClock struct {
	mu      sync.Mutex
	last    identity
	changed time.Time
}

// observe returns a time since which the directory has had id's history.
func (c *historyClock) observe(id identity) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !id.continues(c.last) {
		c.changed = id.topicID.modTime()
		if t := id.epochs.modTime(); t.After(c.changed) {
			c.changed = t
		}
	}
	c.last = id
	return c.changed
}
