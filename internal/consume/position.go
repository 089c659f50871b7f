package consume

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/timeseek"
)

// Position is where to start: at Time, or else at the offset that Set was given.
// The zero value is the beginning.
type Position struct {
	anchor anchor
	// offset is absolute, or for fromEnd how far back to go.
	offset int64
	Time   time.Time
}

type anchor int

const (
	unspecified anchor = iota
	atBeginning
	atOffset
	fromEnd
)

// Set parses an offset in one of kcat's forms.
func (p *Position) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	digits, backwards := strings.CutPrefix(text, "-")
	n, err := strconv.ParseUint(digits, 10, 63)
	switch {
	case text == "beginning", text == "earliest":
		p.anchor = atBeginning
	case text == "end", text == "latest":
		p.anchor, p.offset = fromEnd, 0
	case err != nil:
		return errors.New("use an offset, beginning, end, or -N for N before the end")
	case backwards:
		p.anchor, p.offset = fromEnd, int64(n)
	default:
		p.anchor, p.offset = atOffset, int64(n)
	}
	return nil
}

// resolve returns the offset that p means in r.
func (p *Position) resolve(ctx context.Context, r record.Reader, isolation record.Isolation) (int64, error) {
	// Read the bounds before the seek, so that --follow misses nothing that arrives meanwhile.
	bounds, err := r.Offsets(ctx)
	if err != nil {
		return 0, err
	}
	switch {
	case !p.Time.IsZero():
		at, found, err := timeseek.Start(ctx, r, bounds, p.Time.UnixMilli())
		if !found {
			return bounds.HighWatermark, err
		}
		return at.Offset, err
	case p.anchor == fromEnd && isolation == record.ReadCommitted:
		return max(bounds.Start, bounds.LastStable-p.offset), nil
	case p.anchor == fromEnd:
		return max(bounds.Start, bounds.HighWatermark-p.offset), nil
	case p.anchor != atOffset:
		return bounds.Start, nil
	case p.offset < bounds.Start || p.offset > bounds.End:
		return 0, fmt.Errorf("%w: --offset %d is not between the start, %d, and the end, %d", record.ErrOutOfRange, p.offset, bounds.Start, bounds.End)
	}
	return p.offset, nil
}

// IsPast reports whether p is an offset that is greater than the given one.
func (p *Position) IsPast(offset int64) bool { return p.anchor == atOffset && p.offset > offset }
