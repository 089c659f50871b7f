package tier

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/archive"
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
		if err := l.inTurn(ctx, func() error { return l.maintain(ctx, l.offloader) }); err != nil && ctx.Err() == nil {
			l.opts.OnError(err)
			pause = min(time.Second, l.opts.Interval)
		}
		_ = archive.Sleep(ctx, pause)
	}
}

// maintain archives, and then deletes what is archived. The caller has the turn.
func (l *Log) maintain(ctx context.Context, offloader *offload.Offloader) error {
	_, err := l.reach(ctx)
	if err == nil {
		var report offload.Report
		report, err = offloader.Run(ctx, []logdir.Source{l.local})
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

// refresh loads the manifest, and learns how far it holds this log's records.
func (l *Log) refresh(ctx context.Context) error {
	remote, err := l.reach(ctx)
	if err == nil {
		err = remote.Refresh(ctx)
	}
	if err == nil {
		err = l.measure(ctx, remote.Known().Doc)
	}
	if errors.Is(err, ErrFenced) {
		l.fenced.Store(true)
	}
	return err
}

func (l *Log) measure(ctx context.Context, m *manifest.Manifest) error {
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

// expire applies the total retention: to the archive first, whose floor the local
// log then follows.
func (l *Log) expire(ctx context.Context) error {
	retention, remote := l.opts.Retention, l.remote.Load()
	if retention == (engine.Retention{}) {
		return nil
	}
	rule := prune.Rule{MaxBytes: retention.Bytes, Check: func(m *manifest.Manifest) error { return offload.CheckOwner(m.Owner, l.token) }}
	if retention.Age > 0 {
		rule.Before = time.Now().Add(-retention.Age)
	}
	head, result, err := prune.Apply(ctx, l.objects, remote.Known(), rule, false)
	if err != nil || result.From == result.To {
		return err
	}
	if err := remote.Refresh(ctx); err != nil {
		return err
	}
	_, err = prune.Collect(ctx, l.objects, head, false)
	return err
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
	// A commit whose marker is not archived may yet be truncated, so it supersedes nothing.
	if upTo = min(upTo, l.manifest().LastStable()); l.opts.Compact && upTo > 0 {
		_, err = l.local.Compact(ctx, engine.CompactOptions{UpTo: upTo, TombstoneAge: -1})
	}
	return err
}

// makeRoom deletes the oldest rolled segments below upTo, until half the cap is free.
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
