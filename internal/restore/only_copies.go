package restore

import (
	"context"
	"fmt"
	"strings"
)

// maxNamedObjects bounds the keys that a plan lists for one partition.
const maxNamedObjects = 5

// OnlyCopies summarizes the .log objects that no manifest names, and that may be the
// only copy of offsets that were asked for. A restore cannot read them.
type OnlyCopies struct {
	Objects int `json:"objects"`
	// Keys are those of the first few.
	Keys []string `json:"keys,omitempty"`
	// [From, To) spans their offsets.
	From int64 `json:"from"`
	To   int64 `json:"to"`
	// Unchecked says why they could not be looked for.
	Unchecked string `json:"unchecked,omitempty"`
}

// findOnlyCopies returns nil if no such object overlaps the asked offsets.
func (s *source) findOnlyCopies(ctx context.Context, asked offsetRange) (*OnlyCopies, error) {
	copies, err := s.OnlyCopies(ctx)
	if concernsOneTopic(err) {
		// The damage may be outside the chosen offsets, so the restore goes on.
		return &OnlyCopies{Unchecked: err.Error()}, nil
	}
	var found *OnlyCopies
	for _, c := range copies {
		endKnown := c.To > c.From
		if c.From >= asked.until || endKnown && c.To <= asked.from {
			continue
		}
		if found == nil {
			found = &OnlyCopies{From: c.From}
		}
		found.Objects++
		found.To = max(found.To, c.To, c.From+1)
		if len(found.Keys) < maxNamedObjects {
			found.Keys = append(found.Keys, c.Key)
		}
	}
	return found, err
}

func (o *OnlyCopies) describe() string {
	if o.Unchecked != "" {
		return fmt.Sprintf("cannot check for records that no manifest names: %s; run tierlog verify", o.Unchecked)
	}
	keys := strings.Join(o.Keys, ", ")
	if more := o.Objects - len(o.Keys); more > 0 {
		keys += fmt.Sprintf(" and %d more", more)
	}
	return fmt.Sprintf("the only copy of offsets %d to %d may be in %s, which no manifest named when the plan was made, so they are not restored from there: keep those objects, and run tierlog verify",
		o.From, o.To-1, keys)
}
