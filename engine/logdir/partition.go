package logdir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

// State retries after a millisecond if a replica changes while it is read, and doubles
// that up to maxPause: about half a second in all.
const maxPause = 256 * time.Millisecond

// Partition is a replica in a broker's log directory. It learns from each State
// which high watermarks to trust, so keep it from one pass to the next.
type Partition struct {
	dir     *logDir
	path    string
	name    checkpoint.TopicPartition
	readDir func(path string) ([]string, error) // tests replace it to change the replica during State
	history historyClock
	// notedWatermark is the last high watermark that NoteWatermarks recorded.
	notedWatermark atomic.Int64
	// deleted says that path is a -delete directory, and nameReused that another
	// directory has the same topic name and partition.
	deleted, nameReused bool
}

var _ Source = (*Partition)(nil)

// Name implements Source.
func (p *Partition) Name() (topic string, partition int32) { return p.name.Topic, p.name.Partition }

// Path is the replica's directory.
func (p *Partition) Path() string { return p.path }

// State implements Source. The error matches ErrChanged if the replica kept
// changing, and fs.ErrNotExist also if a running broker has not finished
// creating it. Segments is empty only if no broker runs and there is no .log file.
func (p *Partition) State(ctx context.Context) (State, error) {
	for pause := time.Millisecond; ctx.Err() == nil; pause *= 2 {
		state, err := p.readState()
		if !errors.Is(err, ErrChanged) || pause > maxPause {
			return state, err
		}
		sleep(ctx, pause)
	}
	return State{}, ctx.Err()
}

// SameHistory reports whether the replica still has the topic id and exactly the leader epochs of an
// earlier state. Unlike State it does not list the segments, so it takes no longer on a large replica.
func (p *Partition) SameHistory(ctx context.Context, earlier State) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	id, err := readIdentity(p.path)
	if err != nil {
		return false, err
	}
	sameEpochs := slices.EqualFunc(id.epochs.value, earlier.Epochs, func(a checkpoint.Epoch, b Epoch) bool { return Epoch(a) == b })
	return sameEpochs && cmp.Or(id.topicID.value, NoTopicID) == earlier.TopicID, nil
}

// readState reads the replica's identity and the broker's lock both before and after everything
// else, so that all it returns belongs to one history.
func (p *Partition) readState() (State, error) {
	lock, err := p.dir.lock()
	if err != nil {
		return State{}, err
	}
	id, err := readIdentity(p.path)
	if errors.Is(err, fs.ErrNotExist) {
		// This must not match fs.ErrNotExist: no broker removes a replica that way.
		if target, linkErr := os.Readlink(p.path); linkErr == nil {
			return State{}, fmt.Errorf("%s is a link to %s, which is missing: mount that too", p.path, target)
		}
	}
	if err != nil {
		return State{}, err
	}
	state := State{Live: lock.held, Deleted: p.deleted, TopicID: NoTopicID}
	if id.topicID.exists() {
		state.TopicID = id.topicID.value
	}
	if state.Live {
		state.Created = id.topicID.modTime()
	} else {
		_, err := os.Stat(filepath.Join(p.dir.path, checkpoint.CleanShutdownFile))
		state.CleanShutdown = err == nil
	}
	for _, e := range id.epochs.value {
		state.Epochs = append(state.Epochs, Epoch(e))
	}
	owner, err := parseFile(filepath.Join(p.path, checkpoint.OwnerFile), checkpoint.ParseOwner)
	if err != nil {
		return State{}, err
	}
	state.Owner = owner.value
	// The order matters: a watermark must be no newer than the segments, and the
	// cleaner's checkpoint no older.
	if err := p.readBounds(&state, id, lock); err != nil {
		return State{}, err
	}
	if err := p.readSegments(&state); err != nil {
		return State{}, err
	}
	cleanedTo, err := p.dir.cleanedTo.load()
	if err != nil {
		return State{}, err
	}
	state.CleanedTo = max(0, cleanedTo.value[p.name])
	if state.Live {
		if err := p.checkCreated(id, state.Segments); err != nil {
			return State{}, err
		}
	}
	if err := p.checkUnchanged(id, lock); err != nil {
		return State{}, err
	}
	return state, nil
}

func (p *Partition) readBounds(state *State, id identity, lock brokerLock) error {
	broker, err := p.dir.owner.load()
	if err != nil {
		return err
	}
	state.ClusterID = broker.value.ClusterID

	if err := p.readWatermark(state, id, lock); err != nil {
		return err
	}

	logStarts, err := p.dir.logStarts.load()
	if err != nil {
		return err
	}
	if offset := logStarts.value[p.name]; offset > 0 && id.ownsLogStart(offset, logStarts.modTime()) {
		state.LogStart = offset
	}
	return nil
}

// checkCreated returns an error for a replica that a running broker is still creating. The broker
// writes the topic id lazily, but before the first record. Reporting NoTopicID until then would
// archive a history that never existed.
func (p *Partition) checkCreated(id identity, segments []SegmentInfo) error {
	if !id.topicID.exists() {
		empty, err := p.empty(segments)
		if err != nil {
			return err
		}
		if empty {
			return fmt.Errorf("%s is still being created: %s: %w", p.path, checkpoint.TopicIDFile, fs.ErrNotExist)
		}
	}
	if len(segments) == 0 {
		return fmt.Errorf("%w: %s has no segment", ErrChanged, p.path)
	}
	return nil
}

// empty reports whether the replica has no batch. It reads the first bytes, since a preallocated
// segment is never of size 0.
func (p *Partition) empty(segments []SegmentInfo) (bool, error) {
	if len(segments) != 1 {
		return len(segments) == 0, nil
	}
	f, err := os.Open(p.segmentPath(segments[0].BaseOffset, segment.Log))
	if err != nil {
		return false, err
	}
	defer f.Close()
	head, err := io.ReadAll(io.LimitReader(f, record.HeaderSize))
	return segment.Unused(head), err
}

func (p *Partition) checkUnchanged(id identity, lock brokerLock) error {
	idNow, err := readIdentity(p.path)
	if err != nil {
		return err
	}
	if !idNow.equal(id) {
		return fmt.Errorf("%w: the topic id or leader epochs of %s keep changing", ErrChanged, p.path)
	}
	lockNow, err := p.dir.lock()
	if err != nil {
		return err
	}
	if lockNow.held != lock.held {
		return fmt.Errorf("%w: the broker of %s started or stopped", ErrChanged, p.dir.path)
	}
	return nil
}

func (p *Partition) segmentPath(baseOffset int64, suffix string) string {
	return filepath.Join(p.path, segment.FileName(baseOffset, suffix))
}

// OpenSegment implements Source.
func (p *Partition) OpenSegment(ctx context.Context, baseOffset int64) (Segment, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return p.openSegmentFiles(baseOffset, "")
}

// openSegmentFiles opens a segment whose files' names have an extra suffix.
func (p *Partition) openSegmentFiles(baseOffset int64, suffix string) (Segment, error) {
	f, info, err := vfs.OpenStat(vfs.OS, p.segmentPath(baseOffset, segment.Log+suffix), os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return &segmentFile{file: f, info: info, baseOffset: baseOffset, indexPath: p.segmentPath(baseOffset, segment.OffsetIndex+suffix)}, nil
}
