package clusterlog

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/cluster"
)

const (
	// A look at a few batches asks for little at first, since it mostly needs only one.
	firstLookBytes, maxLookBytes = 16 << 10, 1 << 20
	// A download asks for at least minFetchBytes, which is about Kafka's default limit for a batch.
	minFetchBytes, maxFetchBytes = 1 << 20, 8 << 20
	// maxExtentBytes keeps the commits frequent, whatever the buffer's size.
	maxExtentBytes = 256 << 20
)

// partition is a logdir.Source whose segments cannot be seen. The pass reads it with Batches and Download.
type partition struct {
	cluster *Cluster
	id      partitionID
	// created is zero unless the partition is known to be newer than this process.
	created  time.Time
	view     atomic.Pointer[view]
	follower atomic.Pointer[follower]
	// offsetBytes is the mean size of an offset in the last fetch, or 0.
	offsetBytes atomic.Int64
}

// Name implements logdir.Source.
func (p *partition) Name() (topic string, number int32) { return p.id.topic, p.id.number }

// State implements logdir.Source, from the last view. The log is one active segment, whose size is an estimate.
func (p *partition) State(context.Context) (logdir.State, error) {
	v := p.view.Load()
	if v.err != nil {
		return logdir.State{}, v.err
	}
	return logdir.State{
		ClusterID: v.clusterID, TopicID: cluster.TopicIDText(p.id.topicID), Live: true, Created: p.created,
		LogStart: v.start, HighWatermark: v.end, WatermarkTime: time.Now(), Epochs: v.liveEpochs(),
		Segments: []logdir.SegmentInfo{{BaseOffset: v.start, Size: p.estimate(v.end - v.start)}},
	}, nil
}

// estimate does not overflow, although a compacted log may span any number of offsets.
func (p *partition) estimate(offsets int64) (bytes int64) {
	return int64(min(float64(offsets)*float64(max(p.offsetBytes.Load(), 1)), 1<<60))
}

// OpenSegment implements logdir.Source.
func (p *partition) OpenSegment(context.Context, int64) (logdir.Segment, error) {
	return nil, fmt.Errorf("opening a segment over the network: %w", errors.ErrUnsupported)
}

// ExtentBytes is the most that one Download returns, unless its last batch is large.
func (p *partition) ExtentBytes() int64 { return min(p.cluster.opts.BufferBytes/8, maxExtentBytes) }

// Batches yields the checked batches that overlap the offsets [from, to), as far as the log has them.
func (p *partition) Batches(ctx context.Context, from, to int64) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		v := p.view.Load()
		for next, size := max(from, v.start), int64(firstLookBytes); next < min(to, v.end); size = min(4*size, maxLookBytes) {
			fetched, err := p.fetch(ctx, v, next, size)
			if err != nil {
				yield(nil, err)
				return
			}
			for unchecked := range fetched.all() {
				batch, err := record.ParseBatch(unchecked)
				if err == nil && batch.BaseOffset() >= to || !yield(batch, err) || err != nil {
					return
				}
			}
			next = fetched.next
		}
	}
}

// Download fetches an extent's worth of the offsets [from, to), and returns them as a segment in memory,
// with the offset after its last batch. The batches are not checked. It waits until the buffer has room,
// which closing the segment gives back.
func (p *partition) Download(ctx context.Context, from, to int64) (_ logdir.Segment, next int64, _ error) {
	limit := p.ExtentBytes()
	if p.cluster.buffer.Acquire(ctx, limit) != nil {
		return nil, 0, context.Cause(ctx)
	}
	var chunks [][]byte
	var held int64
	var err error
	v := p.view.Load()
	for next = from; next < to && limit-held >= minFetchBytes && err == nil; {
		var fetched batches
		if fetched, err = p.fetch(ctx, v, next, min(limit-held, maxFetchBytes)); err == nil {
			chunks, held, next = append(chunks, fetched.data), held+fetched.replyBytes, fetched.next
		}
	}
	held = min(held, limit)
	p.cluster.buffer.Release(limit - held)
	if len(chunks) == 0 { // Otherwise what was fetched is archived first, and the next call meets the error again.
		return nil, 0, err
	}
	name := fmt.Sprintf("the batches that the cluster sent for %s-%d from offset %d", p.id.topic, p.id.number, from)
	return newDownload(name, chunks, func() { p.cluster.buffer.Release(held) }), next, nil
}
