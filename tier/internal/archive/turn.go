package archive

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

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
