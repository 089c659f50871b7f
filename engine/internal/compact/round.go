package compact

import (
	"cmp"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
)

// Options describe a round. Times are in milliseconds.
type Options struct {
	// [From, To) is the dirty range. To must not pass the last stable offset.
	From, To int64
	// Memory bounds the key map, in bytes.
	Memory int64
	// Aborted lists the aborted transactions that overlap the log below To.
	Aborted []record.AbortedTxn
	Now     int64
	// TombstoneAge is how long tombstones, and markers whose transaction has no batch
	// left, stay after they are first cleaned. If it is negative they stay for ever.
	TombstoneAge int64
}

// Round is one pass of compaction. Give Index the dirty batches and then Filter
// all batches, each time in offset order.
type Round struct {
	opts    Options
	keys    *keyMap
	aborted map[int64][]record.AbortedTxn
	// hasBatches is the producers that had a transactional batch kept since their last marker.
	hasBatches map[int64]bool

	decoder record.Decoder
	encoder record.Encoder
	kept    []record.Record
	out     []byte
}

// NewRound allocates the round's key map.
func NewRound(opts Options) *Round {
	r := &Round{
		opts:       opts,
		keys:       newKeyMap(opts.Memory, max(opts.To-opts.From, 0)),
		aborted:    make(map[int64][]record.AbortedTxn),
		hasBatches: make(map[int64]bool),
	}
	for _, txn := range opts.Aborted {
		r.aborted[txn.ProducerID] = append(r.aborted[txn.ProducerID], txn)
	}
	for _, txns := range r.aborted {
		slices.SortFunc(txns, func(a, b record.AbortedTxn) int { return cmp.Compare(a.LastOffset, b.LastOffset) })
	}
	return r
}

// End is the first offset that the round leaves alone: To, or else the first
// whose key did not fit.
func (r *Round) End() int64 { return r.opts.To }

func (r *Round) isAborted(b record.Batch) bool {
	if !b.Transactional() || b.Control() {
		return false
	}
	txns := r.aborted[b.ProducerID()]
	i, _ := slices.BinarySearchFunc(txns, b.BaseOffset(), func(t record.AbortedTxn, offset int64) int {
		return cmp.Compare(t.LastOffset, offset)
	})
	return i < len(txns) && txns[i].FirstOffset <= b.LastOffset()
}

// Index notes the keys of b's dirty records. If the map fills, End falls.
func (r *Round) Index(b record.Batch) error {
	if b.Control() || b.NextOffset() <= r.opts.From || b.BaseOffset() >= r.End() || r.isAborted(b) {
		return nil
	}
	for rec, err := range r.decoder.Records(b) {
		switch {
		case err != nil:
			return err
		case rec.Offset >= r.End():
			return nil
		case rec.Offset >= r.opts.From && rec.Key != nil && !r.keys.put(rec.Key, rec.Offset):
			r.opts.To = rec.Offset
			return nil
		}
	}
	return nil
}

// Filter returns what is left of b, valid until the next call, and whether that
// differs from b. A batch that loses every record is dropped, and nil returned,
// unless it is a segment's last: that stays as a bare header, to show where the
// segment ends.
func (r *Round) Filter(b record.Batch, last bool) (_ record.Batch, changed bool, _ error) {
	if b.BaseOffset() >= r.End() {
		return b, false, nil
	}
	expiring, err := r.selectRecords(b)
	if err != nil {
		return nil, false, err
	}
	if len(r.kept) == 0 && !last {
		return nil, true, nil
	}
	if b.Transactional() && !b.Control() {
		// Even a bare header opens a transaction, which only its marker closes.
		r.hasBatches[b.ProducerID()] = true
	}

	had, _ := b.DeleteHorizon()
	horizon := had
	// A delete horizon applies to a whole batch, so set it only once the whole batch is cleaned.
	if expiring && had == record.NoTimestamp && b.NextOffset() <= r.End() && r.opts.TombstoneAge >= 0 {
		horizon = r.opts.Now + r.opts.TombstoneAge
	}
	if len(r.kept) == int(b.Count()) && horizon == had {
		return b, false, nil
	}
	r.out, err = r.encoder.AppendSubset(r.out[:0], b, r.kept, horizon)
	if err != nil {
		return nil, false, err
	}
	return r.out, true, nil
}

// selectRecords puts the records of b that are kept in r.kept. It reports whether any of them can
// expire: a tombstone, or a marker whose transaction has no batch left.
func (r *Round) selectRecords(b record.Batch) (expiring bool, _ error) {
	marker, err := b.Marker()
	if err != nil {
		return false, err
	}
	unneededMarker := false
	if marker != record.NoMarker {
		unneededMarker = !r.hasBatches[b.ProducerID()]
		delete(r.hasBatches, b.ProducerID())
	}
	horizon, hasHorizon := b.DeleteHorizon()
	expired := hasHorizon && horizon <= r.opts.Now && r.opts.TombstoneAge >= 0
	aborted := r.isAborted(b)

	r.kept = r.kept[:0]
	for rec, err := range r.decoder.Records(b) {
		if err != nil {
			return false, err
		}
		if rec.Offset < r.End() {
			keyed := rec.Key != nil && !b.Control()
			canExpire := unneededMarker || keyed && rec.Value == nil
			if aborted || canExpire && expired || keyed && r.keys.latest(rec.Key) > rec.Offset {
				continue
			}
			expiring = expiring || canExpire
		}
		r.kept = append(r.kept, rec)
	}
	return expiring, nil
}
