package logdir

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
)

// seenWatermarkLife is how long a high watermark is remembered after its replica
// was last read.
const seenWatermarkLife = time.Hour

// readWatermark sets the state's high watermark, if one can be trusted.
func (p *Partition) readWatermark(state *State, id identity, lock brokerLock) error {
	watermarks, err := p.dir.watermarks.load()
	if err != nil {
		return err
	}
	state.HighWatermark = -1
	if p.trusts(watermarks, id, lock) {
		state.HighWatermark = watermarks.value[p.name]
		p.dir.seen.note(p.name, id, state.HighWatermark)
	}
	switch {
	case p.deleted:
		state.HighWatermark = p.dir.seen.lookUp(p.name.Partition, id)
	case lock.held && watermarks.exists():
		state.WatermarkTime = watermarks.modTime()
	case lock.held:
		state.WatermarkTime = lock.modTime
	}
	return nil
}

// trusts reports whether the checkpoint has a high watermark that belongs to the replica's current
// history. The checkpoint has no topic ids, so a running broker's entry may still describe a
// deleted topic of this name, or records that an election has replaced.
func (p *Partition) trusts(watermarks parsed[offsets], id identity, lock brokerLock) bool {
	current := watermarks.modTime().After(p.history.observe(id).Add(watermarkMargin))
	if _, listed := watermarks.value[p.name]; !listed {
		return false
	}
	if p.deleted {
		return current && !p.nameReused
	}
	return current || !lock.held
}

// NoteWatermarks remembers the high watermarks that the broker has checkpointed
// since the last call, for the State of a replica that is deleted later. The
// broker drops a deleted replica from its next checkpoint, so call this more
// often than it writes one. While no checkpoint has changed it reads nothing.
// It skips what it cannot read, which Partitions and State report.
func (d *Dirs) NoteWatermarks(ctx context.Context) {
	for _, dir := range d.dirs {
		dir.noteWatermarks(ctx)
	}
}

func (d *logDir) noteWatermarks(ctx context.Context) {
	watermarks, err := d.watermarks.load()
	if err != nil || !watermarks.exists() || !d.seen.isNewCheckpoint(watermarks) {
		return
	}
	lock, err := d.lock()
	if err != nil {
		return
	}
	partitions, _ := d.partitions()
	for _, p := range partitions {
		if ctx.Err() != nil {
			return
		}
		offset := watermarks.value[p.name]
		if offset == p.notedWatermark.Load() {
			continue
		}
		if id, err := readIdentity(p.path); err == nil && p.trusts(watermarks, id, lock) {
			d.seen.note(p.name, id, offset)
			p.notedWatermark.Store(offset)
		}
	}
}

// seenWatermarks is the last trusted high watermark of each replica, by topic id.
type seenWatermarks struct {
	mu       sync.Mutex
	replicas map[replicaID]seenWatermark
	// checkpoint is the version that NoteWatermarks last processed.
	checkpoint parsed[offsets]
}

type replicaID struct {
	topicID   string
	partition int32
}

type seenWatermark struct {
	topic  string
	offset int64
	// epoch is the replica's latest leader epoch at the time, or -1.
	epoch int32
	at    time.Time
}

func (s *seenWatermarks) isNewCheckpoint(watermarks parsed[offsets]) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.checkpoint.exists() && sameVersion(s.checkpoint.info, watermarks.info)
	s.checkpoint = watermarks
	return !known
}

func (s *seenWatermarks) note(name checkpoint.TopicPartition, id identity, offset int64) {
	if !id.topicID.exists() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.replicas == nil {
		s.replicas = map[replicaID]seenWatermark{}
	}
	s.replicas[replicaID{id.topicID.value, name.Partition}] = seenWatermark{name.Topic, offset, id.latestEpoch(), time.Now()}
}

func (s *seenWatermarks) get(partition int32, id identity) (seenWatermark, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen, ok := s.replicas[replicaID{id.topicID.value, partition}]
	return seen, ok
}

// lookUp returns the high watermark that was seen under the replica's topic id,
// or -1. An election since then may have replaced records below it, so it is
// capped at the start of any newer leader epoch.
func (s *seenWatermarks) lookUp(partition int32, id identity) int64 {
	seen, ok := s.get(partition, id)
	if !ok || id.latestEpoch() < seen.epoch {
		return -1
	}
	for _, e := range id.epochs.value {
		if e.Epoch > seen.epoch {
			return min(seen.offset, e.StartOffset)
		}
	}
	return seen.offset
}

func (s *seenWatermarks) forgetOld() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.replicas, func(_ replicaID, seen seenWatermark) bool { return time.Since(seen.at) > seenWatermarkLife })
}
