package restore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// LeavesOut reports whether the bucket may hold chosen records that the plan does
// not restore, because they were in no manifest or were archived later.
func (p *Plan) LeavesOut() bool {
	return p.Growth != nil && (p.Growth.Chosen > 0 || p.Growth.Unchecked != "") ||
		slices.ContainsFunc(p.Partitions, func(part PartitionPlan) bool { return part.OnlyCopies != nil })
}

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
	return fmt.Sprintf("the only copy of offsets %d to %d may be in %s, which no manifest named when the plan was made, so they are not restored from there: run tierlog repair, and plan the restore again",
		o.From, o.To-1, keys)
}

// Growth is what a plan's history has gained since the plan was stored: records past
// its end, in its gaps, or in partitions that it lacked. The plan restores none of them.
type Growth struct {
	// Records includes aborted ones. Chosen counts those within the choice's bounds.
	Records int64 `json:"records"`
	Chosen  int64 `json:"chosen"`
	// Unchecked says why they could not be counted.
	Unchecked string `json:"unchecked,omitempty"`
}

// measureGrowth compares a plan that was stored earlier with the archive as it is now.
func (p *Plan) measureGrowth(ctx context.Context, archive *tier.Archive) error {
	growth, err := p.growth(ctx, archive)
	switch {
	case concernsOneTopic(err):
		p.Growth = &Growth{Unchecked: err.Error()}
	case err != nil:
		return fmt.Errorf("comparing the plan of topic %q with the archive: %w", p.Name, err)
	case growth.Records > 0:
		p.Growth = &growth
	}
	return nil
}

func (p *Plan) growth(ctx context.Context, archive *tier.Archive) (Growth, error) {
	var history tier.History
	topic, err := archive.Topic(ctx, p.Topic)
	if err == nil {
		history, err = topic.History(p.TopicID)
	}
	if errors.Is(err, tier.ErrNotArchived) {
		return Growth{}, nil // the old history may be removed once it is restored
	} else if err != nil {
		return Growth{}, err
	}
	partitions, err := mapParallel(ctx, history.Partitions, func(ctx context.Context, n int32) (Growth, error) { return p.partitionGrowth(ctx, archive, n) })
	var total Growth
	for _, growth := range partitions {
		total.Records += growth.Records
		total.Chosen += growth.Chosen
	}
	return total, err
}

func (p *Plan) partitionGrowth(ctx context.Context, archive *tier.Archive, n int32) (growth Growth, err error) {
	s, err := p.open(ctx, archive, n)
	if err != nil {
		return growth, err
	}
	var part PartitionPlan
	if int(n) < len(p.Partitions) {
		if gaps := s.info.Gaps; len(gaps) > 0 {
			p.Partitions[n].lastGapEnd = gaps[len(gaps)-1].To
		}
		part = p.Partitions[n]
	}
	unplanned := part.unplanned(s.info.Superseded)
	growth.Records, err = s.countIn(ctx, unplanned, offsetRange{0, math.MaxInt64})
	if err != nil || growth.Records == 0 {
		return growth, err
	}
	now, err := p.limits(ctx, s)
	if err != nil {
		return growth, err
	}
	growth.Chosen, err = s.countIn(ctx, unplanned, now.offsetRange)
	return growth, err
}

// unplanned returns the offsets at which the history may have records that it lacked
// when the plan was made. superseded are the partition's superseded histories now.
func (part PartitionPlan) unplanned(superseded []tier.SupersededHistory) []offsetRange {
	end := part.ArchiveEnd
	for _, old := range superseded {
		if part.supersededAs(old) {
			end = min(end, old.Fork)
		}
	}
	ranges := []offsetRange{{0, min(part.ArchiveStart, end)}, {end, math.MaxInt64}}
	for _, gap := range part.Gaps {
		ranges = append(ranges, offsetRange{gap.From, min(gap.To, end)})
	}
	return ranges
}

// countIn counts the records of ranges that are within limit, from the manifest
// alone. For an extent that is only partly within, it counts as many as would fit.
func (s *source) countIn(ctx context.Context, ranges []offsetRange, limit offsetRange) (records int64, err error) {
	for _, r := range ranges {
		from, until := max(r.from, limit.from, s.info.Start), min(r.until, limit.until, s.info.End)
		for extent, err := range s.extents(ctx, from, until) {
			if err != nil {
				return 0, err
			}
			records += min(extent.Records, min(extent.End, until)-max(extent.Base, from))
		}
	}
	return records, nil
}

func (p *Plan) growthWarnings() warnings {
	const advice = "to restore them, delete the restored topic and begin again, or restore under another name with --as"
	g, made := p.Growth, p.Made.Format(time.RFC3339)
	switch {
	case g == nil:
		return nil
	case g.Unchecked != "":
		return []string{fmt.Sprintf("%s: cannot check whether more was archived since its plan was made at %s: %s", p.Name, made, g.Unchecked)}
	case g.Chosen == 0:
		return []string{fmt.Sprintf("%s: its plan, made at %s, leaves out %s archived since then, outside the chosen bounds: %s", p.Name, made, human.Count(g.Records, "record"), advice)}
	}
	return []string{fmt.Sprintf("%s: its plan, made at %s, leaves out %s archived since then: %s", p.Name, made, human.Count(g.Chosen, "record"), advice)}
}
