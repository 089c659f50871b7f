package repair

import (
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier/bucket"
)

// Warnings says what is lost, assumed or unknown, and what is left to do.
func (r *Report) Warnings() (warnings []error) {
	for _, p := range r.Partitions {
		if errors.Is(p.Err, bucket.ErrDenied) {
			warnings = append(warnings, fmt.Errorf("%s was not completely repaired: %w; a repair needs the pruner policy", r.name(p), p.Err))
		} else if p.Err != nil {
			warnings = append(warnings, fmt.Errorf("%s was not completely repaired: %w", r.name(p), p.Err))
		}
		for _, line := range r.warningsOf(p) {
			warnings = append(warnings, fmt.Errorf("%s: %s", r.name(p), line))
		}
	}
	for _, what := range r.Unknown {
		warnings = append(warnings, errors.New("it is unknown "+what))
	}
	return warnings
}

func (r *Report) warningsOf(p Partition) (lines []string) {
	add := func(needed bool, format string, args ...any) {
		if needed {
			lines = append(lines, fmt.Sprintf(format, args...))
		}
	}
	fill := "give --log-dir on a broker that still has them"
	if r.withLogDirs {
		fill = "these log directories could not fill it, so try another replica's if the topic still exists"
	}
	add(len(p.Gaps) > 0, "gap %s: the archive has no records at these offsets; %s, or get past it with restore topics --allow-gaps", offsets(p.Gaps), fill)
	add(len(p.SupersededGaps) > 0, "a superseded history has lost offsets %s", offsets(p.SupersededGaps))
	add(p.Emptied, "its manifest is lost and it has no .log, so it is empty now, and it is unknown what it had: offload a broker that still has the partition")
	add(len(p.BeforeStart) > 0, "the broker has offsets %s, before the archive's start: they were lost, never archived, or pruned with no note left; --fill-start archives them", offsets(p.BeforeStart))
	add(len(p.AfterEnd) > 0, "the broker has rolled offsets %s, past the archive's end: run offload", offsets(p.AfterEnd))
	add(len(p.Unconfirmed) > 0, "offsets %s are unconfirmed: they were past the manifest's end, so their upload may never have been committed", offsets(p.Unconfirmed))
	add(len(p.Assumed) > 0, "offsets %s are assumed to be compacted: no object has them, and they follow one that is compacted", offsets(p.Assumed))
	for _, s := range p.Superseded {
		add(true, "other records at offsets %s do not fit the current history, and are kept apart: consume --partition %d --superseded %d reads them", human.Offsets(s.Fork, s.End), p.Partition, s.ID)
	}
	add(p.Changed && p.InDoubt > 0 && len(p.Filled) == 0, "%s in doubt, and hidden from read_committed", human.Count(p.InDoubt, "transaction"))
	add(p.Deferred > 0, "%s past the manifest's end left alone, since a writer has a live lease: run this again later", human.Count(p.Deferred, "object"))
	for _, what := range p.Unknown {
		add(true, "it is unknown %s", what)
	}
	return lines
}
