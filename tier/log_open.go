package tier

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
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

// reachTimeout is how long a log that can do without the store waits for it on opening.
const reachTimeout = 5 * time.Second

// OpenLog opens or creates the partition <topic>-<partition> in logDir. Close the
// Log before the Archive.
//
// On an empty disk it needs the store: it takes the partition over, which fences
// any earlier writer, goes on after the archive's last offset, and aborts the
// transactions that were left open there. Otherwise it opens even while the store
// is down.
func (a *Archive) OpenLog(ctx context.Context, logDir, topic string, partition int32, opts LogOptions) (*Log, error) {
	if err := cmp.Or(opts.prepare(), logdir.CheckTopicName(topic)); err != nil {
		return nil, err
	}
	_, err := os.Stat(filepath.Join(logDir, PartitionID{Topic: topic, Partition: partition}.String()))
	if errors.Is(err, fs.ErrNotExist) {
		if opts.Engine.TopicID, err = a.topicID(ctx, topic, opts.Engine.TopicID, derivedTopicID(topic)); err != nil {
			return nil, err
		}
	}
	local, err := engine.Open(ctx, logDir, topic, partition, opts.Engine)
	if err != nil {
		return nil, err
	}
	l := &Log{archive: a, local: local, opts: opts, turn: make(chan struct{}, 1), wake: make(chan struct{}, 1)}
	l.resetOffloader()
	if err := l.start(ctx); err != nil {
		return nil, errors.Join(err, local.Close())
	}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	l.stop = stop
	l.running.Go(func() { l.loop(background) })
	return l, nil
}

func (o *LogOptions) prepare() error {
	if o.Engine.Retention != (engine.Retention{}) || o.Engine.Compaction != nil || o.Engine.Replicated {
		return errors.New("a tiered log takes no Engine.Retention, Engine.Compaction or Engine.Replicated: use LocalRetention, Retention and Compact")
	}
	if min(o.MaxLocalBytes, o.LocalRetention.Bytes, o.Retention.Bytes) < 0 || min(o.MaxLag, o.Interval, o.LocalRetention.Age, o.Retention.Age) < 0 {
		return errors.New("the sizes and durations in LogOptions cannot be negative")
	}
	if o.MaxLocalBytes > 0 {
		if o.Engine.SegmentBytes = cmp.Or(o.Engine.SegmentBytes, min(o.MaxLocalBytes/4, 1<<30)); o.Engine.SegmentBytes > o.MaxLocalBytes/2 {
			return errors.New("MaxLocalBytes must hold at least two segments: raise it, or lower Engine.SegmentBytes")
		}
	}
	if o.Interval = cmp.Or(o.Interval, 5*time.Second); o.OnError == nil {
		o.OnError = func(error) {}
	}
	if o.Engine.OnError == nil {
		o.Engine.OnError = o.OnError
	}
	return nil
}

// topicID returns the chosen id, or else the archive's, or else the fallback.
func (a *Archive) topicID(ctx context.Context, name, chosen, fallback string) (string, error) {
	doc, err := a.checkedTopic(ctx, name)
	if err != nil {
		return "", fmt.Errorf("an empty log must first learn where the archive ends: %w", err)
	}
	if topic := newTopic(name, doc); chosen == "" && len(topic.Histories) > 0 {
		history, err := topic.History("")
		return history.TopicID, err
	} else if chosen == "" && doc.History(fallback) != nil {
		return derivedTopicID(fmt.Sprint(name, "/", len(doc.Histories))), nil // that history was removed
	}
	return cmp.Or(chosen, fallback), nil
}

// derivedTopicID lets programs that begin a topic's partitions at the same time
// agree on its id.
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
	l.objects = l.archive.store.Partition(archive.ID{Topic: topic, TopicID: state.TopicID, Partition: partition})
	l.token = cmp.Or(state.Owner, archive.Unique())
	// This log's own compaction keeps every marker, and so forgets no abort. Another's may.
	foreign := state.CleanedTo > 0 && (l.opts.Adopt || !l.opts.Compact)
	l.joined = &join.Reader{Local: l.local, Archive: l.reach, Known: l.known, Compacted: foreign}
	l.readMethods = l.joined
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
		if err := l.measure(ctx, m); err != nil {
			return err
		}
	}
	return l.abortInherited(ctx)
}

// takeOver fences the earlier writer first, so that the end it then reads is final.
func (l *Log) takeOver(ctx context.Context, state logdir.State) error {
	id, err := l.archive.topicID(ctx, l.objects.ID.Topic, l.opts.Engine.TopicID, state.TopicID)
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
	brief, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	remote, err := l.claim(brief, false)
	switch {
	case errors.Is(err, ErrFenced), errors.Is(err, ErrBrokersPartition), errors.Is(err, ErrNewerFormat), ctx.Err() != nil:
		return cmp.Or(err, ctx.Err())
	case err != nil:
		l.opts.OnError(err)
	default:
		m := remote.Known().Doc
		c := manifest.Compare(m.Epochs, offload.EpochsOf(state))
		if m.End >= end && c.Fork >= end && (m.End > end || c.Behind) {
			return l.continueAfter(ctx, m) // an older copy, all of it archived
		} else if c.Behind {
			return fmt.Errorf("%s is an older copy of the log, and holds records that the archive lacks: save them, then remove the directory", l.local.Path())
		}
	}
	return l.local.BeginEpoch(ctx, l.local.Epoch()+1)
}

// continueAfter empties the local log and starts it at the archive's end.
func (l *Log) continueAfter(ctx context.Context, m *manifest.Manifest) error {
	epoch := l.local.Epoch()
	if n := len(m.Epochs); n > 0 {
		epoch = max(epoch, m.Epochs[n-1].Epoch) + 1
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

// abortInherited ends the transactions that an empty log has from the archive.
// The rest of them is lost, and they would pin the last stable offset for ever.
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

// claim makes sure that the manifest exists and carries this log's token.
func (l *Log) claim(ctx context.Context, takeOver bool) (*fetch.Reader, error) {
	store := l.archive.store
	offsets, err := l.local.Offsets(ctx)
	if err != nil {
		return nil, err
	}
	head, err := l.enrol(ctx, offsets.Start)
	if err != nil {
		return nil, err
	}
	head, err = l.objects.Commit(ctx, head, func(m *manifest.Manifest, _ manifest.PageStore) error {
		switch {
		case m.Owner == l.token:
			return archive.ErrUnchanged
		case m.Owner != "" && !takeOver:
			return offload.CheckOwner(m.Owner, l.token)
		case m.Owner == "" && !l.opts.Adopt:
			if root, err := store.Root(ctx); err != nil {
				return err
			} else if root != nil && root.ClusterID != "" {
				return ErrBrokersPartition
			}
		}
		m.Owner = l.token
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.local.Path(), err)
	}
	remote := l.archive.fetcher.Open(l.objects, head, 0)
	if err := l.checkSameRecords(ctx, remote); err != nil {
		return nil, err
	}
	l.remote.CompareAndSwap(nil, remote)
	return l.remote.Load(), nil
}

// checkSameRecords compares the last batch that both sides hold by their epochs.
// Two copies of a directory share a token, and one that is opened without the
// store may begin the very epoch that the other has archived. Its records would
// then pass for archived, and be deleted.
func (l *Log) checkSameRecords(ctx context.Context, remote *fetch.Reader) error {
	state, err := l.local.State(ctx)
	if err != nil {
		return err
	}
	offsets, err := l.local.Offsets(ctx)
	if err != nil {
		return err
	}
	m := remote.Known().Doc
	c := manifest.Compare(m.Epochs, offload.EpochsOf(state))
	last := min(m.End, c.Fork, offsets.HighWatermark) - 1
	if last < max(m.Start, offsets.Start, state.CleanedTo) {
		return nil
	}
	ours, err := wholeBatchAt(ctx, l.local, last)
	if err != nil || ours == nil {
		return err
	}
	theirs, err := wholeBatchAt(ctx, remote, last)
	if err != nil || theirs == nil || bytes.Equal(ours, theirs) {
		return err
	}
	return fmt.Errorf("%w: another copy of %s has archived other records at offset %d: save this one's, then remove the directory", ErrFenced, l.local.Path(), last)
}

// wholeBatchAt returns nil if the batch is missing, or a cleaner has thinned it.
func wholeBatchAt(ctx context.Context, r record.Reader, offset int64) (record.Batch, error) {
	cursor, err := r.Read(ctx, offset)
	if err != nil {
		return nil, err
	}
	defer cursor.Close()
	b, err := cursor.Next(ctx)
	if _, gap := errors.AsType[*record.GapError](err); gap || err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken connection
		return nil, nil
	}
	if err != nil || b.BaseOffset() > offset || int64(b.Count()) < b.NextOffset()-b.BaseOffset() {
		return nil, err
	}
	return bytes.Clone(b), nil
}

// enrol returns the manifest. It begins one at start if the partition is new.
func (l *Log) enrol(ctx context.Context, start int64) (archive.Head, error) {
	store, id := l.archive.store, l.objects.ID
	inventory, err := store.InventoryFor(ctx, []archive.ID{id})
	if err != nil {
		return archive.Head{}, err
	}
	if inventory.Doc.Lists(id) {
		return l.objects.Require(ctx, archive.Head{})
	}
	if err := inventory.Check(id); err != nil {
		return archive.Head{}, err
	}
	if err := store.Claim(ctx, "", false); err != nil {
		return archive.Head{}, err
	}
	load := l.objects.Load
	if inventory.Known(id) {
		load = l.objects.Require
	}
	head, err := load(ctx, archive.Head{})
	if err == nil && head.Doc == nil {
		first := l.objects.Initial(start)
		first.Owner = l.token
		head, err = l.objects.Create(ctx, first)
	}
	if err == nil {
		err = store.Register(ctx, []archive.ID{id}, time.Now().UnixMilli())
	}
	return head, err
}

// reach returns the archive's reader.
func (l *Log) reach(ctx context.Context) (*fetch.Reader, error) {
	if remote := l.remote.Load(); remote != nil {
		return remote, nil
	}
	return l.claim(ctx, false)
}

// manifest is the one last loaded, or nil.
func (l *Log) manifest() *manifest.Manifest {
	if remote := l.remote.Load(); remote != nil {
		return remote.Known().Doc
	}
	return nil
}

func (l *Log) known() *manifest.History {
	if m := l.manifest(); m != nil {
		return &m.History
	}
	return nil
}
