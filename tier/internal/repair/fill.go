package repair

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/offload"
)

// fillGaps uploads what the sources have of the partitions' gaps, and notes what else they have. A
// dry run goes by their offsets alone.
func (r *repairer) fillGaps(ctx context.Context, results []Result) error {
	byID := map[archive.ID]*Result{}
	names := map[archive.ID]bool{}
	for i, result := range results {
		if result.Err == nil && !result.Removed {
			byID[result.ID], names[archive.ID{Topic: result.ID.Topic, Partition: result.ID.Partition}] = &results[i], true
		}
	}
	var sources []logdir.Source
	for _, source := range r.opts.Sources {
		var id archive.ID
		id.Topic, id.Partition = source.Name()
		if !names[id] {
			continue
		}
		state, err := source.State(ctx)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return fmt.Errorf("filling the gaps of %s: %w", id, replicaError(err))
		}
		id.TopicID = state.TopicID
		result := byID[id]
		if result == nil {
			continue
		}
		if err := r.compareEnds(ctx, result, state); err != nil {
			return err
		}
		if r.opts.DryRun {
			result.setGaps(ranges(result.Gaps).without(fillable(result, state)))
		} else if len(result.Gaps) > 0 {
			sources = append(sources, source)
		}
	}
	if len(sources) == 0 {
		return nil
	}
	pass, err := offload.New(r.store, r.fetcher, offload.Options{GapsOnly: true}).Run(ctx, nil, sources)
	for _, filled := range pass.Partitions {
		result := byID[filled.ID]
		if result == nil {
			continue // the replica was replaced meanwhile
		}
		if filled.End > 0 {
			result.setGaps(rangesOf(filled.Gaps))
		}
		if filled.Err != nil {
			result.Err = fmt.Errorf("filling its gaps: %w", replicaError(filled.Err))
		}
	}
	return err
}

// compareEnds notes what a replica has before and after the history. With FillStart the first becomes a gap.
func (r *repairer) compareEnds(ctx context.Context, result *Result, state logdir.State) error {
	rolled := Range{state.LogStart, min(offload.RolledEnd(state), state.HighWatermark)}
	result.AfterEnd = union(result.AfterEnd, []Range{rolled.clip(from(result.End))})
	if result.floor > 0 {
		return nil
	}
	earlier := fillable(result, state).within(Range{0, result.Start})
	if !r.opts.FillStart || earlier == nil {
		result.BeforeStart = union(result.BeforeStart, earlier)
		return nil
	}
	start := earlier[0].From
	result.Start, result.Gaps = start, union(result.Gaps, []Range{{start, result.Start}})
	if r.opts.DryRun {
		return nil
	}
	p := r.store.Partition(result.ID)
	head, err := p.Require(ctx, archive.Head{})
	if err != nil {
		return err
	}
	_, err = p.Commit(ctx, head, func(m *manifest.Manifest, _ manifest.PageStore) error {
		if m.Floor > 0 || m.Removed || m.Start <= start {
			return archive.ErrUnchanged
		}
		m.BeginEarlier(start)
		return nil
	})
	return err
}

// replicaError does not wrap, so that damage on the broker is not reported as damage to the archive.
func replicaError(err error) error { return errors.New(err.Error()) }

// fillable returns the committed offsets that a replica has of the partition's history.
func fillable(result *Result, state logdir.State) ranges {
	fork := manifest.Compare(result.epochs, offload.EpochsOf(state)).Fork
	return union([]Range{{state.LogStart, min(state.HighWatermark, fork)}})
}

func (r *Result) setGaps(gaps ranges) {
	r.Filled = union(r.Filled, ranges(r.Gaps).without(gaps))
	r.Gaps, r.NewGaps = gaps, ranges(r.NewGaps).without(r.Filled)
}
