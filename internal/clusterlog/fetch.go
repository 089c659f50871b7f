package clusterlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/pause"
)

const (
	// maxFailures and maxEmptyReplies bound the tries for one offset, while the view stays the same.
	maxFailures, maxEmptyReplies = 3, 10
	// followerAge is that of Kafka's consumer, after which the leader may choose another follower.
	followerAge = 5 * time.Minute
)

// batches are whole batches from one reply. Their CRCs are not checked.
type batches struct {
	data []byte
	// first is the base offset of the first, and next follows the last.
	first, next int64
	// replyBytes is the memory that data keeps in use.
	replyBytes int64
}

// wholeBatches leaves out those of a reply that end before offset, and the cut-off one at its end.
func wholeBatches(reply []byte, offset int64) (batches, error) {
	b := batches{replyBytes: int64(len(reply))}
	for begin, end := 0, 0; ; {
		size, err := record.BatchSize(reply[end:])
		if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) && b.data == nil {
			return b, fmt.Errorf("the batch that the cluster sent for offset %d: %w", offset, err)
		} else if err != nil || size > len(reply)-end {
			return b, nil //nolint:nilerr // A bad header after good batches is the next fetch's error.
		}
		batch := record.Batch(reply[end : end+size])
		end += size
		if b.data == nil && batch.NextOffset() <= offset {
			begin = end
			continue
		} else if b.data == nil {
			b.first = batch.BaseOffset()
		}
		b.data, b.next = reply[begin:end], max(b.next, batch.NextOffset())
	}
}

func (b batches) all() iter.Seq[record.Batch] {
	return func(yield func(record.Batch) bool) {
		for data := b.data; len(data) > 0; {
			size, _ := record.BatchSize(data) // as in wholeBatches
			if !yield(data[:size]) {
				return
			}
			data = data[size:]
		}
	}
}

// fetch returns at least one batch, from the one that holds offset or else the next. The error matches
// logdir.ErrChanged if v no longer describes the log, and there is a new view to plan on.
func (p *partition) fetch(ctx context.Context, v *view, offset, maxBytes int64) (batches, error) {
	kafka, err := p.cluster.opts.Connect()
	if err != nil {
		return batches{}, err
	}
	for failures, emptyReplies := 0, 0; ; {
		if err := p.checkView(v, offset); err != nil {
			return batches{}, err
		}
		fetched, err := p.fetchFromNearest(ctx, kafka, v, cluster.FetchRequest{Lead: v.lead, Offset: offset, MaxBytes: int32(maxBytes)})
		if err == nil && fetched.ByName {
			err = checkTopicID(ctx, kafka, v.lead)
		}
		switch {
		case ctx.Err() != nil:
			return batches{}, context.Cause(ctx)
		case errors.Is(err, cluster.ErrMayNotRead):
			return batches{}, err
		case err != nil && failures == maxFailures:
			return batches{}, fmt.Errorf("fetching offset %d: %w", offset, err)
		case err != nil:
			failedAt := time.Now()
			pause.For(ctx, firstPause*time.Duration(failures))
			failures++
			if err := p.cluster.refreshSince(ctx, failedAt); err != nil {
				return batches{}, err
			}
			continue
		}
		whole, err := wholeBatches(fetched.Batches, offset)
		if err != nil || whole.data != nil {
			p.offsetBytes.Store(int64(len(whole.data)) / max(whole.next-whole.first, 1))
			return whole, err
		}
		// An empty reply below the high watermark never means that there are no records.
		if !fetched.Throttled {
			emptyReplies++
		}
		if emptyReplies == maxEmptyReplies {
			return batches{}, fmt.Errorf("broker %d sends no records for offset %d, though the log ends at %d: if it has them in remote storage, raise its remote.fetch.max.wait.ms", v.lead.Broker, offset, v.end)
		}
	}
}

// checkView compares v with the latest view.
func (p *partition) checkView(v *view, offset int64) error {
	switch now := p.view.Load(); {
	case now.err != nil && !errors.Is(now.err, fs.ErrNotExist):
		return now.err
	case now.err != nil || now.lead != v.lead || offset < now.start || offset >= now.end:
		return logdir.ErrChanged
	}
	return nil
}

func checkTopicID(ctx context.Context, kafka Kafka, lead cluster.Lead) error {
	same, err := kafka.HasTopicID(ctx, lead)
	if err == nil && !same {
		return kerr.InconsistentTopicID
	}
	return err
}

// follower is the replica that a leader has named for this client's rack.
type follower struct {
	lead   cluster.Lead
	broker int32
	since  time.Time
}

// fetchFromNearest asks a follower if the leader names one, and the leader itself if that fails.
func (p *partition) fetchFromNearest(ctx context.Context, kafka Kafka, v *view, asked cluster.FetchRequest) (cluster.Fetched, error) {
	asked.From, asked.Rack = v.lead.Broker, cmp.Or(p.cluster.opts.Rack, kafka.Rack())
	near := p.follower.Load()
	if near == nil || near.lead != v.lead || time.Since(near.since) > followerAge {
		fetched, err := kafka.Fetch(ctx, asked)
		if err != nil || fetched.Follower < 0 {
			return fetched, err
		}
		near = &follower{v.lead, fetched.Follower, time.Now()}
		p.follower.Store(near)
	}
	asked.From = near.broker
	if fetched, err := kafka.Fetch(ctx, asked); err == nil && v.accepts(fetched, asked.Offset) {
		return fetched, nil
	}
	p.follower.Store(nil)
	asked.From, asked.Rack = v.lead.Broker, ""
	return kafka.Fetch(ctx, asked)
}

// accepts says whether a follower has sent the leader's records. After an election it learns
// the new leader epoch before it has truncated its log, and meanwhile serves the lost records.
func (v *view) accepts(fetched cluster.Fetched, offset int64) bool {
	whole, err := wholeBatches(fetched.Batches, offset)
	for batch := range whole.all() {
		if batch.LeaderEpoch() != v.epochAt(batch.LastOffset()) {
			return false
		}
	}
	return err == nil && (whole.data != nil || fetched.Throttled)
}
