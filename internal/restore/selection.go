package restore

import (
	"context"
	"errors"
	"path"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// Selection is the archived topics that are chosen for a restore.
type Selection struct {
	Topics []string
	// Damaged are chosen too, but their list of histories cannot be read.
	Damaged []Skipped
	// Archived names all of the archive's topics, chosen or not.
	Archived []string
}

// Select chooses the archive's topics that match. Damage to the others does not matter.
func Select(ctx context.Context, archive *tier.Archive, matches func(topic string) bool) (Selection, error) {
	var s Selection
	topics, err := archive.Topics(ctx)
	var errs []error
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		errs = joined.Unwrap()
	} else if err != nil {
		errs = []error{err}
	}
	for _, cause := range errs {
		damage, ok := errors.AsType[*record.CorruptError](cause)
		if !ok || path.Base(damage.File) != "topic.json" {
			return Selection{}, err
		}
		name := path.Base(path.Dir(damage.File))
		s.Archived = append(s.Archived, name)
		if matches(name) {
			s.Damaged = append(s.Damaged, Skip(name, cause))
		}
	}
	for _, topic := range topics {
		s.Archived = append(s.Archived, topic.Name)
		if matches(topic.Name) {
			s.Topics = append(s.Topics, topic.Name)
		}
	}
	slices.Sort(s.Archived)
	return s, nil
}
