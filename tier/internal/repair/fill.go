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

// fillGaps uploads what the sources have of the partitions' gaps. A dry run goes by their offsets alone.
func (r *repairer) fillGaps(ctx context.Context, results []Result) error {
	withGaps := map[archive.ID]*Result{}
	names := map[archive.ID]bool{}
	for i, result := range results {
		if len(result.Gaps) > 0 {
			withGaps[result.ID], names[archive.ID{Topic: result.ID.Topic, Partition: result.ID.Partition}] = &results[i], true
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
		if result := withGaps[id]; result != nil && r.opts.DryRun {
			result.setGaps(ranges(result.Gaps).without(fillable(result, state)))
		} else if result != nil {
			sources = append(sources, source)
		}
	}
	if len(sources) == 0 {
		return nil
	}
	pass, err := offload.New(r.store, r.fetcher, offload.Options{GapsOnly: true}).Run(ctx, nil, sources)
	for _, filled := range pass.Partitions {
		result := withGaps[filled.ID]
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
