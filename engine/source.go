package engine

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"strings"
	"unicode"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/logdir"
)

var _ logdir.Source = (*Log)(nil)

// Name implements logdir.Source.
func (l *Log) Name() (topic string, partition int32) { return l.name.Topic, l.name.Partition }

// State implements logdir.Source. Its high watermark is never past what is
// synced, so nothing is archived that the log could lose in a crash.
func (l *Log) State(ctx context.Context) (logdir.State, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if err := cmp.Or(l.readErr, ctx.Err()); err != nil {
		return logdir.State{}, err
	}
	state := logdir.State{
		TopicID: l.topicID, Owner: l.owner, LogStart: l.start, HighWatermark: min(l.highWatermark, l.synced, l.ceiling),
		CleanedTo: l.cleanedTo, Cleaning: l.cleaning, Segments: make([]logdir.SegmentInfo, len(l.segments)),
	}
	for _, e := range l.epochs {
		state.Epochs = append(state.Epochs, logdir.Epoch(e))
	}
	for i, s := range l.segments {
		state.Segments[i] = logdir.SegmentInfo{BaseOffset: s.base, Size: s.size, ModTime: s.modTime}
	}
	return state, nil
}

// SetOwner durably names the writer that owns the partition's archive. State
// returns the token from then on.
func (l *Log) SetOwner(ctx context.Context, token string) error {
	if strings.ContainsFunc(token, unicode.IsSpace) {
		return fmt.Errorf("owner token %.60q contains white space", token)
	}
	if err := l.lockWriting(ctx); err != nil {
		return err
	}
	defer l.writing.Unlock()
	if err := l.replaceFile(checkpoint.OwnerFile, []byte(token+"\n")); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owner = token
	return nil
}

// OpenSegment implements logdir.Source.
func (l *Log) OpenSegment(ctx context.Context, baseOffset int64) (logdir.Segment, error) {
	l.files.RLock()
	defer l.files.RUnlock()
	l.mu.RLock()
	s := &sourceSegment{log: l, view: l.viewOf(l.segmentAt(baseOffset)), seen: l.lastTruncation}
	err := cmp.Or(l.readErr, ctx.Err())
	l.mu.RUnlock()
	if err != nil {
		return nil, err
	}
	if s.base != baseOffset {
		return nil, fmt.Errorf("segment %d of %s: %w", baseOffset, s.dir, fs.ErrNotExist)
	}
	if err := s.open(); err != nil {
		return nil, err
	}
	return s, nil
}

type sourceSegment struct {
	view
	log  *Log
	seen *truncation
}

func (s *sourceSegment) ReadAt(b []byte, pos int64) (int, error) { return s.file.ReadAt(b, pos) }
func (s *sourceSegment) Close() error                            { return s.file.Close() }
func (s *sourceSegment) Path() string                            { return s.file.Name() }
func (s *sourceSegment) Size() int64                             { return s.size }
func (s *sourceSegment) Locate(offset int64) int64               { return s.locate(offset, s.size) }

func (s *sourceSegment) Recheck(ctx context.Context, size int64) error {
	if s.log.truncatedSince(s.seen, s.base, size) {
		return fmt.Errorf("%w: %s was truncated, after %d bytes were read", logdir.ErrChanged, s.Path(), size)
	}
	return ctx.Err()
}
