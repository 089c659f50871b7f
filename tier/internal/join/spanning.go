package join

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// spanning finds the outcome of the transactions that span both sides: they are open at the
// archive's end, and began below the local log's start.
type spanning struct {
	mu   sync.Mutex
	last search
	// truncations is a count, so that a search that ran during a truncation is not kept.
	truncations int
}

// Truncated must be called after the local log is truncated and before it grows again, because a marker
// that was found may be gone.
func (r *Reader) Truncated() {
	s := &r.spanning
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = search{}
	s.truncations++
}

// search is how far the local log has been read for markers.
type search struct {
	from, next int64
	sought     []manifest.OpenTxn
	open       []manifest.OpenTxn
	aborted    []record.AbortedTxn
}

// resolve returns the spanning transactions that are still open, and those that are aborted or in doubt.
func (s *spanning) resolve(ctx context.Context, local record.Reader, v view) ([]manifest.OpenTxn, []record.AbortedTxn, error) {
	sought := slices.DeleteFunc(slices.Clone(v.archive.Open), func(t manifest.OpenTxn) bool { return t.First >= v.local.Start })
	if len(sought) == 0 {
		return nil, nil, nil
	}
	end := v.archive.End
	if end < v.local.Start {
		doubts := make([]record.AbortedTxn, len(sought))
		for i, t := range sought {
			doubts[i] = record.AbortedTxn{ProducerID: t.ProducerID, FirstOffset: t.First, LastOffset: end - 1, InDoubt: true}
		}
		return nil, doubts, nil
	}
	s.mu.Lock()
	now, truncations := s.last, s.truncations
	s.mu.Unlock()
	if now.from != end || !slices.Equal(now.sought, sought) || now.next > v.local.HighWatermark {
		now = search{from: end, next: end, sought: sought, open: sought}
	}
	if err := now.advance(ctx, local, v.local.HighWatermark); err != nil {
		return nil, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if truncations == s.truncations {
		s.last = now
	}
	return now.open, now.aborted, nil
}

// advance searches the local log up to limit. It replaces the search's slices and never
// modifies them, because they are shared.
func (s *search) advance(ctx context.Context, local record.Reader, limit int64) error {
	if len(s.open) == 0 || s.next >= limit {
		return nil
	}
	cursor, err := local.Read(ctx, s.next)
	if err != nil {
		return err
	}
	defer cursor.Close()
	txns := record.TxnTracker{Archived: true}
	for _, t := range s.open {
		txns.Begin(record.Txn{ProducerID: t.ProducerID, FirstOffset: t.First})
	}
	for len(s.open) > 0 && s.next < limit {
		batch, err := cursor.Next(ctx)
		if gap, ok := errors.AsType[*record.GapError](err); ok {
			for _, t := range s.open {
				s.end(t, gap.From-1, record.NoMarker)
			}
			return nil
		} else if errors.Is(err, io.EOF) || err == nil && batch.NextOffset() > limit {
			return nil
		} else if err != nil {
			return err
		}
		s.next = batch.NextOffset()
		i := slices.IndexFunc(s.open, func(t manifest.OpenTxn) bool { return t.ProducerID == batch.ProducerID() })
		if i < 0 {
			continue
		}
		ended, err := txns.Apply(batch)
		if err != nil {
			return err
		}
		if ended != nil {
			s.end(s.open[i], batch.LastOffset(), ended.Outcome)
		}
	}
	return nil
}

func (s *search) end(t manifest.OpenTxn, offset int64, marker record.Marker) {
	s.open = slices.DeleteFunc(slices.Clone(s.open), func(o manifest.OpenTxn) bool { return o == t })
	if marker != record.Commit {
		s.aborted = append(slices.Clip(s.aborted),
			record.AbortedTxn{ProducerID: t.ProducerID, FirstOffset: t.First, LastOffset: offset, InDoubt: marker != record.Abort})
	}
}
