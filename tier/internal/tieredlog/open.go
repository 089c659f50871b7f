package tieredlog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/join"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/offload"
)

// connectTimeout is how long Open waits for the store, if the log can open without it.
const connectTimeout = 5 * time.Second

// Options are tier.LogOptions.
type Options struct {
	Engine                    engine.Options
	LocalRetention, Retention engine.Retention
	MaxLocalBytes             int64
	Compact                   bool
	MaxLag, Interval          time.Duration
	Adopt                     bool
	OnError                   func(error)
}

// Archive is where a Log's segments go.
type Archive struct {
	Store   *archive.Store
	Fetcher *fetch.Fetcher
	// CurrentTopicID returns the id that a topic's name means, or "" if it has none.
	CurrentTopicID func(name string, doc *archive.Topic) (string, error)
}

// Open opens or creates a partition, as tier.Archive.OpenLog describes.
func Open(ctx context.Context, a Archive, logDir, topic string, partition int32, opts Options) (*Log, error) {
	if err := cmp.Or(opts.prepare(), logdir.CheckTopicName(topic)); err != nil {
		return nil, err
	}
	_, err := os.Stat(filepath.Join(logDir, archive.ID{Topic: topic, Partition: partition}.String()))
	if errors.Is(err, fs.ErrNotExist) {
		opts.Engine.TopicID, err = a.topicID(ctx, topic, opts.Engine.TopicID, derivedTopicID(topic))
		if err != nil {
			return nil, err
		}
	}
	local, err := engine.Open(ctx, logDir, topic, partition, opts.Engine)
	if err != nil {
		return nil, err
	}
	l := &Log{archive: a, local: local, opts: opts, claimed: make(chan struct{}), lock: make(chan struct{}, 1), wake: make(chan struct{}, 1)}
	l.resetOffloader()
	if err := l.start(ctx); err != nil {
		return nil, errors.Join(err, local.Close())
	}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	l.stop = stop
	l.running.Go(func() { l.loop(background) })
	return l, nil
}

func (o *Options) prepare() error {
	if o.Engine.Retention != (engine.Retention{}) || o.Engine.Compaction != nil || o.Engine.Replicated {
		return errors.New("a tiered log takes no Engine.Retention, Engine.Compaction or Engine.Replicated: use LocalRetention, Retention and Compact")
	}
	if min(o.MaxLocalBytes, o.LocalRetention.Bytes, o.Retention.Bytes) < 0 || min(o.MaxLag, o.Interval, o.LocalRetention.Age, o.Retention.Age) < 0 {
		return errors.New("the sizes and durations in LogOptions cannot be negative")
	}
	if o.MaxLocalBytes > 0 {
		o.Engine.SegmentBytes = cmp.Or(o.Engine.SegmentBytes, min(o.MaxLocalBytes/4, engine.DefaultSegmentBytes))
		if o.Engine.SegmentBytes > o.MaxLocalBytes/2 {
			return errors.New("MaxLocalBytes must hold at least two segments: raise it, or lower Engine.SegmentBytes")
		}
	}
	o.Interval = cmp.Or(o.Interval, 5*time.Second)
	if o.OnError == nil {
		o.OnError = func(error) {}
	}
	if o.Engine.OnError == nil {
		o.Engine.OnError = o.OnError
	}
	return nil
}

// topicID returns the chosen id, or else the archive's, or else the fallback.
func (a Archive) topicID(ctx context.Context, name, chosen, fallback string) (string, error) {
	doc, err := a.Store.CheckedTopic(ctx, name)
	if err != nil {
		return "", fmt.Errorf("an empty log must first learn where the archive ends: %w", err)
	}
	if chosen != "" {
		return chosen, nil
	}
	if doc.Removed(fallback) {
		fallback = derivedTopicID(fmt.Sprint(name, "/", len(doc.Histories)))
	}
	current, err := a.CurrentTopicID(name, doc)
	return cmp.Or(current, fallback), err
}

// derivedTopicID computes an id from a name, so that programs that create a topic's partitions at
// the same time agree on its id.
func derivedTopicID(name string) string {
	sum := sha256.Sum256([]byte(name))
	sum[0] &= 0x7f // Kafka makes no id that begins with a dash
	return base64.RawURLEncoding.EncodeToString(sum[:16])
}

func (l *Log) start(ctx context.Context) error {
	state, err := l.local.State(ctx)
	if err != nil {
		return err
	}
	topic, partition := l.local.Name()
	l.partition = l.archive.Store.Partition(archive.ID{Topic: topic, TopicID: state.TopicID, Partition: partition})
	l.token = cmp.Or(state.Owner, archive.Unique())
	// This log's own compaction keeps every marker, so it loses no aborted transaction. Compaction
	// by another program may have lost some.
	foreign := state.CleanedTo > 0 && (l.opts.Adopt || !l.opts.Compact)
	l.joined = join.WithWriter(l.local, l.connectForRead, l.manifest, foreign)
	offsets, err := l.local.Offsets(ctx)
	if err != nil {
		return err
	}
	if state.Owner == "" && offsets.Start == offsets.End {
		err = l.takeOver(ctx, state)
	} else {
		err = l.resume(ctx, state, offsets.End)
	}
	if err != nil {
		return err
	}
	if m := l.manifest(); m != nil {
		if err := l.updateArchived(ctx, m); err != nil {
			return err
		}
	}
	return l.abortInherited(ctx)
}

// takeOver starts an empty log at the archive's end. It fences the earlier writer first, so that
// this end is final.
func (l *Log) takeOver(ctx context.Context, state logdir.State) error {
	id, err := l.archive.topicID(ctx, l.partition.ID.Topic, l.opts.Engine.TopicID, state.TopicID)
	if err != nil {
		return err
	}
	if id != state.TopicID {
		return fmt.Errorf("%s is empty, and has topic id %s where the archive has %s: remove the directory", l.local.Path(), state.TopicID, id)
	}
	remote, err := l.claim(ctx, true)
	if err != nil {
		return err
	}
	if err := l.continueAfter(ctx, remote.Known().Doc); err != nil {
		return err
	}
	return l.local.SetOwner(ctx, l.token)
}

// resume opens a directory that has been written to. It begins a new epoch, so
// that two copies of the directory can never be mistaken for each other.
func (l *Log) resume(ctx context.Context, state logdir.State, end int64) error {
	if state.Owner == "" {
		if err := l.local.SetOwner(ctx, l.token); err != nil {
			return err
		}
	}
	brief, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	remote, err := l.claim(brief, false)
	switch {
	case errors.Is(err, offload.ErrFenced), errors.Is(err, ErrBrokersPartition), errors.Is(err, manifest.ErrNewerFormat),
		errors.Is(err, archive.ErrNeedsKeyring), errors.Is(err, archive.ErrNeedsUpgrade), ctx.Err() != nil:
		return cmp.Or(err, ctx.Err())
	case err != nil:
		l.opts.OnError(err)
	default:
		m := remote.Known().Doc
		c := manifest.Compare(m.Epochs, offload.EpochsOf(state))
		if m.End >= end && c.Fork >= end && (m.End > end || c.Behind) {
			return l.continueAfter(ctx, m) // an older copy, all of it archived
		} else if c.Behind {
			return fmt.Errorf("%s is an older copy of the log, and has records that the archive lacks: save them, then remove the directory", l.local.Path())
		}
	}
	return l.local.BeginEpoch(ctx, l.local.Epoch()+1)
}

// continueAfter empties the local log and starts it at the archive's end.
func (l *Log) continueAfter(ctx context.Context, m *manifest.Manifest) error {
	epoch := l.local.Epoch()
	if len(m.Epochs) > 0 {
		epoch = max(epoch, m.LatestEpoch()) + 1
	}
	open := make([]engine.OpenTxn, len(m.Open))
	for i, txn := range m.Open {
		open[i] = engine.OpenTxn{ProducerID: txn.ProducerID, FirstOffset: txn.First}
	}
	if err := l.local.Reset(ctx, m.End, open); err != nil || epoch == l.local.Epoch() {
		return err
	}
	return l.local.BeginEpoch(ctx, epoch)
}

// abortInherited aborts the transactions that were open at the archive's end, if the local log is
// empty. Their remaining batches are lost, so they would hold the last stable offset back for
// ever.
func (l *Log) abortInherited(ctx context.Context) error {
	var markers []byte
	for _, txn := range l.local.OpenTxns() {
		markers = record.AppendMarker(markers, record.Abort, time.Now().UnixMilli(),
			record.BatchOptions{Producer: &record.Producer{ID: txn.ProducerID}, Transactional: true})
	}
	if len(markers) == 0 || l.local.Size() > 0 {
		return nil
	}
	_, err := l.local.AppendBatches(ctx, markers)
	return err
}
