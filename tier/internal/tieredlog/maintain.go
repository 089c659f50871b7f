package tieredlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/offload"
	"github.com/tierlog/tierlog/tier/internal/prune"
)

// wakePause is the least time between passes, however full the local log is.
const wakePause = 50 * time.Millisecond

func (l *Log) loop(ctx context.Context) {
	for !l.fenced.Load() {
		select {
		case <-ctx.Done():
			return
		case <-l.wake:
		case <-time.After(l.opts.Interval):
		}
		pause := min(wakePause, l.opts.Interval)
		if err := l.withLock(ctx, func() error { return l.maintain(ctx, l.offloader) }); err != nil && ctx.Err() == nil {
			l.opts.OnError(err)
			pause = min(time.Second, l.opts.Interval)
		}
		_ = archive.Sleep(ctx, pause)
	}
}

// maintain archives, and then deletes what is archived. The caller holds the lock.
func (l *Log) maintain(ctx context.Context, offloader *offload.Offloader) error {
	_, err := l.connect(ctx)
	if err == nil {
		var report offload.Report
		report, err = offloader.Run(ctx, nil, []logdir.Source{l.local})
		if err == nil && len(report.Partitions) > 0 {
			err = report.Partitions[0].Err
		}
	}
	// Even a pass that failed may have archived something.
	if refreshErr := l.refresh(ctx); refreshErr != nil {
		return cmp.Or(err, refreshErr)
	}
	return errors.Join(err, l.expire(ctx), l.trim(ctx))
}

// refresh loads the manifest and updates l.archived.
func (l *Log) refresh(ctx context.Context) error {
	remote, err := l.connect(ctx)
	if err == nil {
		remote, err = l.reload(ctx, remote)
	}
	if err == nil && remote.Known().Doc.Owner == "" { // a repair has made the manifest again
		remote, err = l.claim(ctx, false)
	}
	if err == nil {
		err = l.updateArchived(ctx, remote.Known().Doc)
	}
	if errors.Is(err, offload.ErrFenced) {
		l.fenced.Store(true)
	}
	return err
}

// reload returns a reader of the stored manifest. A reader ignores older manifests, so it is
// replaced if the stored one was rolled back. Otherwise local records that the archive no longer
// lists would be taken for archived, and be deleted.
func (l *Log) reload(ctx context.Context, remote *fetch.Reader) (*fetch.Reader, error) {
	known := remote.Known()
	head, err := l.partition.Require(ctx, known)
	switch {
	case err != nil || head.ETag == known.ETag:
		return remote, err
	case head.Doc.Sequence > known.Doc.Sequence:
		return remote, remote.Refresh(ctx)
	}
	l.opts.OnError(fmt.Errorf("%s went back from sequence %d to %d: archiving again from offset %d, as far as the local log reaches",
		l.partition.ManifestKey(), known.Doc.Sequence, head.Doc.Sequence, head.Doc.End))
	remote = l.archive.Fetcher.Open(l.partition, head, 0)
	l.remote.Store(remote)
	l.resetOffloader()
	return remote, nil
}

// resetOffloader gives the background passes an Offloader that remembers nothing.
func (l *Log) resetOffloader() {
	l.offloader = offload.New(l.archive.Store, l.archive.Fetcher, offload.Options{Active: l.opts.MaxLag > 0, MaxLag: l.opts.MaxLag})
}

// updateArchived finds the offset up to which m has this log's own records.
func (l *Log) updateArchived(ctx context.Context, m *manifest.Manifest) error {
	if err := offload.CheckOwner(m.Owner, l.token); err != nil {
		return err
	}
	state, err := l.local.State(ctx)
	if err != nil {
		return err
	}
	c := manifest.Compare(m.Epochs, offload.EpochsOf(state))
	end := min(m.End, c.Fork)
	if c.DisputedFrom < c.DisputedTo {
		end = min(end, c.DisputedFrom)
	}
	for _, gap := range m.Gaps {
		if gap.To > state.LogStart {
			end = min(end, gap.From)
		}
	}
	l.archived.Store(end)
	return nil
}

// expire applies Options.Retention to the archive. trim then deletes the same offsets locally.
func (l *Log) expire(ctx context.Context) error {
	retention, remote := l.opts.Retention, l.remote.Load()
	if retention == (engine.Retention{}) {
		return nil
	}
	rule := prune.Rule{MaxBytes: retention.Bytes, Check: func(m *manifest.Manifest) error { return offload.CheckOwner(m.Owner, l.token) }}
	if retention.Age > 0 {
		rule.Before = time.Now().Add(-retention.Age)
	}
	head, result, err := prune.Apply(ctx, l.partition, remote.Known(), rule, false)
	if err != nil {
		return err
	}
	l.reportHeldBack(ctx, result.StampedAhead)
	// Comparing floors also retries a collection that failed, even one before a restart.
	if head.Doc.Floor == l.collectedFloor {
		return nil
	}
	if err := remote.Refresh(ctx); err != nil {
		return err
	}
	if _, err := prune.Collect(ctx, l.partition, head, result.Ends, false); err != nil {
		return err
	}
	l.collectedFloor = head.Doc.Floor
	return nil
}

// reportHeldBack reports, once, an extent whose timestamp blocks retention by age.
func (l *Log) reportHeldBack(ctx context.Context, e *manifest.Extent) {
	if e == nil || e.Object == l.heldBackBy {
		return
	}
	l.heldBackBy = e.Object
	offset, timestamp := prune.NewestRecord(ctx, l.partition, *e)
	l.opts.OnError(fmt.Errorf("%s: retention by age is held back by offset %d, which is stamped %s: to let it go on, prune the offsets below %d",
		l.partition.ID, offset, timestamp.Format(time.RFC3339), e.End))
}

// trim compacts and deletes local records, all of them archived.
func (l *Log) trim(ctx context.Context) error {
	offsets, err := l.local.Offsets(ctx)
	if err != nil {
		return err
	}
	// An open transaction stays local, so that it is known while the store is down.
	upTo := min(l.Archived(), offsets.LastStable)
	if floor := min(l.manifest().Floor, upTo); floor > offsets.Start {
		if err := l.local.DeleteBefore(ctx, floor); err != nil {
			return err
		}
	}
	if upTo <= offsets.Start {
		return nil
	}
	if err := l.local.Retain(ctx, l.opts.LocalRetention, upTo); err != nil {
		return err
	}
	if limit := l.opts.MaxLocalBytes; limit > 0 && l.local.Size() > limit/2 {
		if err := l.makeRoom(ctx, upTo); err != nil {
			return err
		}
	}
	// A transaction whose commit marker is not archived may still be truncated, so its records
	// must not replace older ones yet.
	upTo = min(upTo, l.manifest().LastStable())
	if l.opts.Compact && upTo > 0 {
		_, err = l.local.Compact(ctx, engine.CompactOptions{UpTo: upTo, TombstoneAge: -1})
	}
	return err
}

// makeRoom deletes the oldest rolled segments below upTo, until half of MaxLocalBytes is free.
func (l *Log) makeRoom(ctx context.Context, upTo int64) error {
	state, err := l.local.State(ctx)
	if err != nil {
		return err
	}
	start, size := state.LogStart, l.local.Size()
	for i := 1; i < len(state.Segments) && state.Segments[i].BaseOffset <= upTo && size > l.opts.MaxLocalBytes/2; i++ {
		start, size = state.Segments[i].BaseOffset, size-state.Segments[i-1].Size
	}
	return l.local.DeleteBefore(ctx, max(start, state.LogStart))
}
