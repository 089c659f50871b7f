package tier_test

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
)

const testTopicID = "dGVzdC10b3BpYy1pZC0wMQ"

// replica is a partition in memory, for the states that a real broker reaches
// only by accident.
type replica struct {
	mu       sync.Mutex
	state    logdir.State
	bases    []int64
	segments [][]record.Batch
	end      int64
	// watermark is the high watermark, or -1 for the end of the log.
	watermark int64
	// keyed gives each record that is written the key keyAt.
	keyed bool
}

func keyAt(offset int64) string { return fmt.Sprint("key-", offset%4) }

func newReplica() *replica {
	return &replica{
		state: logdir.State{ClusterID: "cluster", TopicID: testTopicID, Epochs: []logdir.Epoch{{}}},
		bases: []int64{0}, segments: [][]record.Batch{nil}, watermark: -1,
	}
}

func (r *replica) change(f func()) *replica {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
	return r
}

func (r *replica) clone() *replica {
	c := &replica{}
	r.change(func() {
		c.state, c.end, c.watermark, c.keyed = r.state, r.end, r.watermark, r.keyed
		c.state.Epochs, c.bases = slices.Clone(r.state.Epochs), slices.Clone(r.bases)
		for _, s := range r.segments {
			c.segments = append(c.segments, slices.Clone(s))
		}
	})
	return c
}

func (r *replica) options(producer int64) record.BatchOptions {
	opts := record.BatchOptions{BaseOffset: r.end, LeaderEpoch: r.state.Epochs[len(r.state.Epochs)-1].Epoch}
	if producer > 0 {
		opts.Producer, opts.Transactional = &record.Producer{ID: producer}, true
	}
	return opts
}

func (r *replica) put(batch record.Batch) {
	last := len(r.segments) - 1
	r.segments[last], r.end = append(r.segments[last], batch), batch.NextOffset()
}

// write appends a batch of n records, in a transaction unless producer is 0.
// A record's value is its offset and its leader epoch, as in "12@0".
func (r *replica) write(producer int64, n int) *replica {
	return r.change(func() {
		opts, records := r.options(producer), make([]record.Record, n)
		for i := range records {
			offset := r.end + int64(i)
			records[i] = record.Record{Timestamp: 1000 + offset, Value: fmt.Appendf(nil, "%d@%d", offset, opts.LeaderEpoch)}
			if r.keyed {
				records[i].Key = []byte(keyAt(offset))
			}
		}
		batch, err := record.AppendBatch(nil, records, opts)
		if err != nil {
			panic(err)
		}
		r.put(batch)
	})
}

func (r *replica) mark(producer int64, m record.Marker) *replica {
	return r.change(func() { r.put(record.AppendMarker(nil, m, 1000+r.end, r.options(producer))) })
}

func (r *replica) roll() *replica {
	return r.change(func() {
		if r.end > r.bases[len(r.bases)-1] {
			r.bases, r.segments = append(r.bases, r.end), append(r.segments, nil)
		}
	})
}

// fill appends rolled segments of two batches of five records.
func (r *replica) fill(segments int) *replica {
	for range segments {
		r.write(0, 5).write(0, 5).roll()
	}
	return r
}

// expire deletes the segments that end at or below offset, as retention does.
func (r *replica) expire(offset int64) *replica {
	return r.change(func() {
		for len(r.bases) > 1 && r.bases[1] <= offset {
			r.bases, r.segments = r.bases[1:], r.segments[1:]
		}
		r.state.LogStart = r.bases[0]
		epochs := slices.Clone(r.state.Epochs)
		for len(epochs) > 1 && epochs[1].StartOffset <= r.bases[0] {
			epochs = epochs[1:]
		}
		epochs[0].StartOffset = max(epochs[0].StartOffset, r.bases[0])
		r.state.Epochs = epochs
	})
}

// elect cuts the log back to offset, and begins a new leader epoch there.
func (r *replica) elect(epoch int32, offset int64) *replica {
	r.drop(func(b record.Batch) bool { return b.BaseOffset() >= offset })
	return r.change(func() {
		for last := len(r.bases) - 1; last > 0 && r.bases[last] > offset; last-- {
			r.bases, r.segments = r.bases[:last], r.segments[:last]
		}
		epochs := slices.DeleteFunc(slices.Clone(r.state.Epochs), func(e logdir.Epoch) bool { return e.StartOffset >= offset })
		r.state.Epochs, r.end = append(epochs, logdir.Epoch{Epoch: epoch, StartOffset: offset}), offset
	})
}

// drop removes batches and leaves their segments, as the cleaner does.
func (r *replica) drop(unwanted func(record.Batch) bool) *replica {
	return r.change(func() {
		for i, s := range r.segments {
			r.segments[i] = slices.DeleteFunc(slices.Clone(s), unwanted)
		}
	})
}

func (r *replica) Name() (string, int32) { return "t", 0 }

func (r *replica) State(context.Context) (state logdir.State, _ error) {
	r.change(func() {
		state = r.state
		state.HighWatermark = r.watermark
		if r.watermark < 0 {
			state.HighWatermark = r.end
		}
		for i, base := range r.bases {
			state.Segments = append(state.Segments, logdir.SegmentInfo{BaseOffset: base, Size: int64(len(slices.Concat(r.segments[i]...)))})
		}
	})
	return state, nil
}

func (r *replica) OpenSegment(_ context.Context, base int64) (logdir.Segment, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.Index(r.bases, base)
	if i < 0 {
		return nil, fs.ErrNotExist
	}
	return memorySegment{bytes.NewReader(slices.Concat(r.segments[i]...))}, nil
}

type memorySegment struct{ *bytes.Reader }

func (memorySegment) Close() error                         { return nil }
func (memorySegment) Path() string                         { return "memory.log" }
func (memorySegment) Locate(int64) int64                   { return 0 }
func (memorySegment) Recheck(context.Context, int64) error { return nil }
