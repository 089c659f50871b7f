package offload

import (
	"errors"
	"fmt"
	"math"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// manifestSummary is the part of a manifest that planning needs. One is kept for each
// partition between passes.
type manifestSummary struct {
	start, end int64
	gaps       []manifest.Gap
	epochs     []manifest.Epoch
	removed    bool
	owner      string
	advancedAt int64
	sequence   int64
	// superseded counts the histories that a fork has replaced.
	superseded int
	// No offset below floor is archived again. Only those below prunedBelow were
	// pruned from this history: the rest belonged to one that it replaced.
	prunedBelow, floor int64
}

func summarize(m *manifest.Manifest) *manifestSummary {
	return &manifestSummary{
		start: m.Start, end: m.End, gaps: m.Gaps, epochs: m.Epochs, removed: m.Removed, owner: m.Owner,
		advancedAt: m.AdvancedAt, sequence: m.Sequence, superseded: len(m.Superseded), prunedBelow: m.PrunedBelow(), floor: m.Floor,
	}
}

// ErrFenced matches the refusal to add records to a partition that another
// writer owns.
var ErrFenced = errors.New("another writer owns this partition's archive")

// CheckOwner refuses a writer that does not hold the manifest's token.
func CheckOwner(owner, token string) error {
	if owner != "" && owner != token {
		return fmt.Errorf("%w: records that only this log directory has can still be read from it, or offloaded to another archive", ErrFenced)
	}
	return nil
}

type action int

const (
	idle      action = iota // nothing is due
	supersede               // move the archive's records from `from` on to a superseded history
	fill                    // upload [from, to), which is part of a gap
	recordGap               // record [from, to) as a gap
	extend                  // upload [from, to), which follows the archive
	compare                 // check whether the replica still has the archived records
)

// step is the next thing to do for a partition.
type step struct {
	action   action
	from, to int64
	// waiting says, with idle, why records are left for later.
	waiting string
}

// plan decides what a replica in the given state should do next. It looks for
// gaps to fill from offset fillFrom on. Records below target are due.
func plan(archived *manifestSummary, state logdir.State, fillFrom, target int64) (step, error) {
	if archived.removed {
		return step{waiting: "this history was removed from the archive"}, nil
	}
	if err := CheckOwner(archived.owner, state.Owner); err != nil {
		return step{}, err
	}
	due := target > archived.end
	if state.HighWatermark < 0 {
		if due {
			return step{waiting: "replication-offset-checkpoint has no high watermark for it that can be trusted yet"}, nil
		}
		return step{}, nil
	}
	if len(state.Epochs) == 0 && len(archived.epochs) > 0 && due && state.HighWatermark > max(archived.end, state.LogStart) {
		return step{}, errors.New("leader-epoch-checkpoint is missing or empty, so this replica cannot be matched with the archive: offload another replica")
	}
	c := manifest.Compare(archived.epochs, EpochsOf(state))
	if !c.Behind && c.Fork < archived.end {
		return step{action: supersede, from: c.Fork}, nil
	}
	shared := int64(math.MaxInt64)
	if c.Behind {
		shared = c.Fork
	}
	committed := min(state.HighWatermark, shared)
	for _, gap := range archived.gaps {
		if from, to := max(gap.From, state.LogStart, fillFrom), min(gap.To, committed); from < to {
			return step{action: fill, from: from, to: to}, nil
		}
	}
	switch to := min(target, committed); {
	case archived.end < state.LogStart && state.LogStart <= shared:
		return step{action: recordGap, from: archived.end, to: state.LogStart}, nil
	case archived.end < to && archived.end >= state.LogStart:
		return step{action: extend, from: archived.end, to: to}, nil
	case due && target > shared:
		return step{waiting: "the archive follows a later leader epoch than this replica knows"}, nil
	case due:
		return step{waiting: fmt.Sprintf("offsets %d to %d are not below the high watermark yet", archived.end, target-1)}, nil
	}
	return step{}, nil
}

// EpochsOf returns a replica's leader epochs in the manifest's form.
func EpochsOf(state logdir.State) []manifest.Epoch {
	epochs := make([]manifest.Epoch, len(state.Epochs))
	for i, e := range state.Epochs {
		epochs[i] = manifest.Epoch{Epoch: e.Epoch, Start: e.StartOffset, Trimmed: i == 0 && e.StartOffset > 0}
	}
	return epochs
}
