package archive

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Turn is turns/<hash of the work>.json, a lease that elects one of several processes to do that
// work. Reading records never needs it.
type Turn struct {
	Sequence int64 `json:"sequence"`
	// Holder is empty if the turn is free.
	Holder string `json:"holder"`
	// At is the holder's clock at its last write, in Unix milliseconds.
	At int64 `json:"at"`
}

// Candidate is one process that competes for a Turn. tier.PruneTurn describes its rules.
type Candidate struct {
	Store        *Store
	Work, Holder string
	Interval     time.Duration

	seen      Turn
	seenSince time.Time
}

// Run calls prune if this process gets the lease, and returns the holder's name.
func (c *Candidate) Run(ctx context.Context, prune func(context.Context) error) (holder string, err error) {
	if c.Holder == "" || c.Interval <= 0 {
		return "", errors.New("a PruneTurn needs a holder, and an interval above 0")
	}
	holder, err = c.acquire(ctx)
	if err != nil {
		return "", fmt.Errorf("electing the process that prunes: %w", err)
	}
	if holder != c.Holder {
		return holder, nil
	}
	var renewing sync.WaitGroup
	done := make(chan struct{})
	renewing.Go(func() { c.renew(ctx, done) })
	err = prune(ctx)
	close(done)
	renewing.Wait()
	if errors.Is(err, bucket.ErrDenied) {
		err = errors.Join(err, c.release(ctx))
	}
	return holder, err
}

// acquire takes or renews the lease if it may, and returns the holder.
func (c *Candidate) acquire(ctx context.Context) (string, error) {
	mine := Turn{Holder: c.Holder, At: time.Now().UnixMilli()}
	turn, err := c.Store.UpdateTurn(ctx, c.Work, func(stored Turn) (Turn, error) {
		if stored != c.seen {
			c.seen, c.seenSince = stored, time.Now()
		}
		age := max(time.Since(c.seenSince), time.Since(time.UnixMilli(stored.At)))
		written := stored.Holder == mine.Holder && stored.At == mine.At
		heldByOther := stored.Holder != "" && stored.Holder != c.Holder && age/2 < c.Interval
		if written || heldByOther {
			return stored, ErrUnchanged
		}
		return mine, nil
	})
	return turn.Holder, err
}

// renew keeps the lease during a long prune. If that fails, at worst a second process prunes too.
func (c *Candidate) renew(ctx context.Context, done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-time.After(c.Interval / 2):
			_, _ = c.acquire(ctx)
		}
	}
}

func (c *Candidate) release(ctx context.Context) error {
	_, err := c.Store.UpdateTurn(ctx, c.Work, func(stored Turn) (Turn, error) {
		if stored.Holder != c.Holder {
			return stored, ErrUnchanged
		}
		return Turn{}, nil
	})
	return err
}

// UpdateTurn applies change to the Turn for some work, and returns the stored one. A Turn that is
// missing or damaged counts as free.
func (s *Store) UpdateTurn(ctx context.Context, work string, change func(Turn) (Turn, error)) (Turn, error) {
	d := document[Turn]{store: s, key: fmt.Sprintf("turns/%x.json", sha256.Sum256([]byte(work))), decode: decodeTurn}
	return d.update(ctx, func(old Turn) (Turn, error) {
		next, err := change(old)
		next.Sequence = old.Sequence + 1
		return next, err
	})
}

func decodeTurn(data []byte) (*Turn, error) {
	turn, err := manifest.Unseal[Turn](data)
	if err == nil || errors.Is(err, manifest.ErrNewerFormat) {
		return turn, err
	}
	return &Turn{}, nil
}
